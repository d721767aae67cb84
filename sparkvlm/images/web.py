"""Fetches http(s) URLs from allowed hosts. No message here ever holds a URL's credentials or query."""

from __future__ import annotations

import fnmatch
import functools
import io
import ipaddress
import logging
import re
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, TypeVar
from urllib.parse import urljoin

import urllib3
from urllib3 import exceptions
from urllib3.util import Url

from sparkvlm.core.errors import RowError
from sparkvlm.core.logs import RetryLog
from sparkvlm.core.version import __version__
from sparkvlm.images import connections, formats
from sparkvlm.images.limits import Limits
from sparkvlm.images.redaction import redact
from sparkvlm.images.video.file import VideoFile, changed

T = TypeVar("T")
_RANGE_BYTES = 2 << 20
_REDIRECTS = 5
_LONGEST_WAIT = 60.0  # seconds; a longer Retry-After fails the row without a retry
_BACKOFF = 0.5
_PORTS = {"http": 80, "https": 443}
_retries = RetryLog(logging.getLogger(__name__), "a fetch from")


class _Transient(RowError):
    """A failed fetch that a retry may fix."""

    wait: float | None = None  # the server's Retry-After, in seconds


def fetch(url: str, hosts: Sequence[str], limits: Limits, timeout: float, retries: int) -> bytes | VideoFile:
    """A video is left on a server that can send it in parts."""
    get = functools.partial(_with_retries, url, hosts, timeout, retries)

    def receive(response: urllib3.BaseHTTPResponse) -> bytes | VideoFile:
        size, head, tag = response.length_remaining or 0, b"", response.headers.get("ETag")
        if size and response.headers.get("Accept-Ranges") == "bytes" and "Content-Encoding" not in response.headers:
            head = response.read(formats.HEAD)
            if size > min(_RANGE_BYTES, limits.bytes) and (container := formats.video_container(head)):
                return VideoFile(container, size, lambda: _in_ranges(get, size, tag), url)
        return _refuse_html(_body(response, limits, head))

    return get({}, receive)


def _in_ranges(get: Callable[..., bytes], size: int, tag: str | None) -> IO[bytes]:
    return io.BufferedReader(_Ranges(get, size, tag), _RANGE_BYTES)


class _Ranges(io.RawIOBase):
    """A file on a server. Each read is a request of its own, with the checks and the retries of any other."""

    def __init__(self, get: Callable[..., bytes], size: int, tag: str | None) -> None:
        self._get, self._size, self._tag, self._at = get, size, tag, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self._size - self._at)) <= 0:
            return 0
        span = f"{self._at}-{self._at + count - 1}"

        def receive(response: urllib3.BaseHTTPResponse) -> bytes:
            if response.status != 206:
                raise _Transient("server_error", "The server offers parts of the video, but sent none. Download it.")
            if [response.headers.get(name) for name in ("Content-Range", "ETag")] != expected:
                raise changed()
            if len(data := response.read(count + 1)) != count:
                raise _Transient("unreachable", "The connection broke off. Try again.")
            return data

        expected = [f"bytes {span}/{self._size}", self._tag]
        buffer[:count] = self._get({"Range": f"bytes={span}"}, receive)
        self._at += count
        return count


def _with_retries(
    url: str,
    hosts: Sequence[str],
    timeout: float,
    retries: int,
    headers: Mapping[str, str],
    receive: Callable[[urllib3.BaseHTTPResponse], T],
) -> T:
    attempt = 0
    while True:
        try:
            return _follow(url, hosts, time.monotonic() + timeout, headers, receive)
        except _Transient as error:
            wait = _BACKOFF * 2**attempt if error.wait is None else error.wait
            if attempt == retries or wait > _LONGEST_WAIT:
                raise RowError(error.kind, f"{redact(url)}: {error.message}") from None
            _retries.retrying(host_of(url), error, wait)
        except RowError as error:
            raise RowError(error.kind, f"{redact(url)}: {error.message}") from None
        time.sleep(wait)
        attempt += 1


def host_of(url: str) -> str:
    """The host and port, for a log. Any other part of a URL can hold a secret."""
    return redact(url).partition("//")[2].partition("/")[0]


def _follow(
    url: str,
    hosts: Sequence[str],
    deadline: float,
    headers: Mapping[str, str],
    receive: Callable[[urllib3.BaseHTTPResponse], T],
) -> T:
    try:
        for _ in range(_REDIRECTS + 1):
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            response = None
            try:
                with connections.cut_off_after(left):
                    response = _get(urllib3.util.parse_url(url), hosts, deadline, headers)
                    if not (location := response.get_redirect_location()):
                        if not (response.status == 206 and "Range" in headers):
                            _check_status(response)
                        return receive(response)
            finally:
                if response:
                    if not response.closed:  # what is left unread would spoil the connection for the next row
                        response.close()
                    response.release_conn()
            url = urljoin(url, location)
    except RowError:
        raise
    except ValueError:
        raise RowError("bad_source", "The URL is malformed. Correct it.") from None
    except exceptions.SSLError:
        remedy = "Check the host, or name your CA's file in SSL_CERT_FILE."
        raise RowError("unreachable", f"The server's TLS certificate was not accepted. {remedy}") from None
    except exceptions.ProxyError as error:
        status = re.search(r"Tunnel connection failed: (\d+)", str(error))
        said = f"answered HTTP {status[1]}" if status else "cannot be reached"
        raise _Transient("unreachable", f"The proxy {said}. Check HTTPS_PROXY and NO_PROXY.") from None
    except (exceptions.HTTPError, OSError) as error:
        slow = isinstance(error, (exceptions.TimeoutError, TimeoutError))
        if slow and not isinstance(error, exceptions.NewConnectionError):
            raise _Transient("timeout", "The server was too slow. Try again, or raise fetchTimeout.") from None
        raise _Transient("unreachable", f"The connection failed ({type(error).__name__}). Try again.") from None
    raise RowError("http_error", f"More than {_REDIRECTS} redirects. Use the final address.")


def _get(url: Url, hosts: Sequence[str], deadline: float, more: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
    if url.scheme not in _PORTS or not url.host:
        raise RowError("not_allowed", "It leads to something other than an http(s) address.")
    host, port = url.host.strip("[]"), url.port or _PORTS[url.scheme]
    headers = {"Host": url.netloc or "", "User-Agent": f"sparkvlm/{__version__}", **connections.credentials(url)}
    headers.update(more)
    by_name, proxy = _is_listed_by_name(host, port, hosts), connections.proxy_for(url)
    pools = connections.pools(proxy, url.scheme == "https")

    def ask(through: Any, target: str) -> urllib3.BaseHTTPResponse:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        settings = {"retries": False, "redirect": False, "timeout": left, "preload_content": False}
        return through.urlopen("GET", target, headers=headers, **settings)

    if proxy:
        if not by_name:
            try:
                _addresses(host, port, hosts, by_name)
            except socket.gaierror:  # behind a proxy, outside names often do not resolve
                if "." not in host.rstrip("."):
                    raise _private(host) from None
        return ask(pools, url._replace(auth=None, fragment=None).url)
    # Connect to the address that was checked, since a second DNS lookup could return another.
    tls = {"server_hostname": host, "assert_hostname": host} if url.scheme == "https" else {}
    *others, last = _addresses(host, port, hosts, by_name)
    for address in others:
        try:
            return ask(pools.connection_from_host(address, port, url.scheme, tls), url.request_uri)
        except exceptions.NewConnectionError:
            continue
    return ask(pools.connection_from_host(last, port, url.scheme, tls), url.request_uri)


def _is_listed_by_name(host: str, port: int, hosts: Sequence[str]) -> bool:
    """True if the host is allowed by name, and False if only by a wildcard. Raises if it is not allowed."""
    names = {host, f"{host}:{port}", f"[{host}]", f"[{host}]:{port}"}
    listed = [entry.lower() for entry in hosts]
    by_name = not names.isdisjoint(listed)
    if not by_name and not any(fnmatch.fnmatchcase(name, entry) for name in names for entry in listed if "*" in entry):
        raise RowError("not_allowed", f"The host {host} is not allowed. Add it to allowedHosts (allowed_hosts).")
    return by_name


def _addresses(host: str, port: int, hosts: Sequence[str], by_name: bool) -> list[str]:
    found = [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    if not by_name and not all(_is_public(address) or address in map(str.lower, hosts) for address in found):
        raise _private(host)
    return found


def _private(host: str) -> RowError:
    return RowError(
        "not_allowed", f"The host {host} has a private address. List it by name in allowedHosts (allowed_hosts)."
    )


def _is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return parsed.is_global and not parsed.is_multicast


def _check_status(response: urllib3.BaseHTTPResponse) -> None:
    status = response.status
    if status in (404, 410):
        raise RowError("http_not_found", f"HTTP {status}: there is no such file. Correct the link.")
    if status in (401, 403):
        raise RowError("access_denied", f"HTTP {status}: access is denied. Renew the link or its credentials.")
    if status == 407:
        raise RowError("access_denied", "HTTP 407: the proxy wants a user and a password. Put them in HTTP_PROXY.")
    if status in (408, 429) or status >= 500:
        error = _Transient("server_error", f"HTTP {status}: the server is busy or failing. Try again later.")
        try:
            error.wait = urllib3.Retry().get_retry_after(response)
        except exceptions.InvalidHeader:
            error.wait = None
        raise error
    if status != 200:
        raise RowError("http_error", f"HTTP {status}. Check the link.")


def _refuse_html(data: bytes) -> bytes:
    """Refuse HTML, since a maintenance or login page can come with the status 200."""
    if formats.is_html(data):
        problem = "The server sent a web page, such as a maintenance or login page. Try again, or correct the link."
        raise RowError("server_error", problem)
    return data


def _body(response: urllib3.BaseHTTPResponse, limits: Limits, head: bytes) -> bytes:
    limits.check_bytes(len(head) + (response.length_remaining or 0))
    body = bytearray(head)
    while piece := response.read1(1 << 20):
        body += piece
        limits.check_bytes(len(body))
    return bytes(body)
