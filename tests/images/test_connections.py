"""https, proxies and deadlines. Every server is on loopback, and no name is looked up."""

import base64
import contextlib
import os
import select
import socket
import ssl
import time
import urllib.request

import pytest
import trustme

import sparkvlm
from tests.images.test_sources import JPEG, LOOPBACK, read, refusal
from tests.mock_server import MODEL, chat_server
from tests.support import one, serving

NAME = "images.example.test"
ONCE = {"retries": 0}


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    look_up = socket.getaddrinfo

    def only_loopback(host, *args, **more):
        if host not in ("127.0.0.1", "inside.example.test"):
            raise socket.gaierror
        return look_up("127.0.0.1", *args, **more)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def secure(tmp_path):
    """A server's URL, and the file of the private CA that signed for it."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", NAME).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(lambda _: (200, {}, JPEG), context) as (url, _):
        yield url, str(tmp_path / "ca.pem")


def tunnel_to(url):
    def respond(request):
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as far:
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: request.connection, request.connection: far}
            while (ready := select.select(list(other), [], [], 5)[0]) and (data := ready[0].recv(1 << 16)):
                other[ready[0]].sendall(data)

    return respond


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_ca_is_trusted_once_it_is_named(secure, variable, monkeypatch):
    url, ca = secure
    assert "SSL_CERT_FILE" in refusal(url, **LOOPBACK).message
    monkeypatch.setenv(variable, ca)
    assert read(url, **LOOPBACK) == JPEG
    wrong_name = refusal(url.replace("127.0.0.1", "inside.example.test"), hosts=["inside.example.test"])
    assert "certificate" in wrong_name.message
    monkeypatch.setenv(variable, f"{ca}.absent")
    assert f"{variable} names" in refusal(url, **LOOPBACK).message


def test_https_goes_through_the_proxy_for_allowed_hosts_only(secure, monkeypatch):
    url, ca = secure
    monkeypatch.setenv("SSL_CERT_FILE", ca)
    with serving(tunnel_to(url)) as (proxy, seen):
        monkeypatch.setenv("HTTPS_PROXY", proxy.replace("//", "//me:p%40ss@"))
        for host, hosts in (NAME, ["other.test"]), ("inside.example.test", ["*"]), ("intranet", ["*"]):
            assert refusal(f"https://{host}/a.jpg", hosts=hosts).kind == "not_allowed"
        assert read(url, **LOOPBACK) == JPEG and not seen
        assert read(f"https://{NAME}/a.jpg", hosts=[NAME]) == read(f"https://{NAME}/", hosts=["*.test"]) == JPEG
        assert (seen[0].command, seen[0].path) == ("CONNECT", f"{NAME}:443")
        assert seen[0].headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
        assert "certificate" in refusal("https://other.test/", hosts=["other.test"]).message
        monkeypatch.setenv("NO_PROXY", "localhost,.example.test")
        seen.clear()
        assert refusal(f"https://{NAME}/a.jpg", hosts=[NAME], **ONCE).kind == "unreachable" and not seen


def test_http_goes_through_its_proxy_and_redirects_are_checked(monkeypatch):
    def respond(request):
        return (302, {"Location": "http://other.test/"}, b"") if "away" in request.path else (200, {}, JPEG)

    with serving(respond) as (proxy, seen):
        monkeypatch.setenv("http_proxy", proxy.removeprefix("http://"))
        assert read(f"http://me:secret@{NAME}/a.jpg?size=2", hosts=[NAME]) == JPEG
        assert refusal(f"http://{NAME}/away", hosts=[NAME]).kind == "not_allowed"
    assert [request.path for request in seen] == [f"http://{NAME}/a.jpg?size=2", f"http://{NAME}/away"]


def test_the_systems_proxy_settings_are_never_looked_up(monkeypatch):
    """On macOS, urllib asks the system unless the environment names a proxy, and that can crash a forked worker."""
    import openai

    def as_on_macos(*_):
        assert urllib.request.getproxies_environment(), "the system was asked"
        return urllib.request.getproxies_environment()

    httpx = openai.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]
    for name in "urllib.request.getproxies", "urllib.request.proxy_bypass", f"{httpx}._utils.getproxies":
        monkeypatch.setattr(name, as_on_macos)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serving(lambda _: (200, {}, JPEG)) as (url, _), chat_server(lambda _: "A cat") as mock:
        assert read(url, **LOOPBACK) == JPEG
        assert one(sparkvlm.connect(mock.url, MODEL), sparkvlm.Request("What?")).text == "A cat"
    assert not urllib.request.getproxies_environment()


def test_a_proxys_fault_is_named_without_its_password(monkeypatch):
    with serving(lambda _: (407, {}, b"")) as (proxy, _):
        for address, said in (proxy, "proxy answered HTTP 407"), ("socks5://127.0.0.1:1", "not an address"):
            monkeypatch.setenv("HTTPS_PROXY", address.replace("//", "//me:hunter2@"))
            message = refusal(f"https://{NAME}/", hosts=[NAME], **ONCE).message
            assert said in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("start", "proxied"),
    [
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", False),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", False),
        (b"HTTP/1.0 200 OK\r\n\r\n", False),
        (b"HTTP/1.1 200 OK\r\nX-Slow: ", True),
    ],
    ids=["headers", "a chunk's size", "a body of no stated length", "a proxy's headers"],
)
def test_the_deadline_covers_whatever_drips(start, proxied, monkeypatch):
    drips = []

    def respond(request):
        request.wfile.write(start)
        with contextlib.suppress(OSError):
            while len(drips) < 200:
                drips.append(request.wfile.write(b"0"))
                time.sleep(0.05)

    with serving(respond) as (url, _):
        monkeypatch.setenv("HTTPS_PROXY", url)
        error = refusal(f"https://{NAME}/" if proxied else url, hosts=[NAME, "127.0.0.1"], timeout=0.3, **ONCE)
        assert (error.kind, len(drips) < 200) == ("timeout", True)
