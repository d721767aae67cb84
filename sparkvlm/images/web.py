"""Fetches http(s) URLs from allowed hosts. No message here ever holds a URL's credentials or query."""

from __future__ import annotations

import fnmatch
import functools
import ipaddress
import re
import socket
import time
from collections.abc import Sequence
from urllib.parse import unquote, urljoin

import urllib3
from urllib3 import exceptions
from urllib3.util import Url

from sparkvlm.core.errors import RowError
from sparkvlm.core.version import __version__
from sparkvlm.images.limits import Limits

_REDIRECTS = 5
_LONGEST_WAIT = 60.0  # a server that asks for more gets no retry in this job
_BACKOFF = 0.5
_PORTS = {"http": 80, "https": 443}


class _Transient(RowError):
    """A fault that a retry may fix."""

    wait: float | None = None


def redact(url: str) -> str:
    """Drop the user, password, query and fragment: signed URLs carry their secret in the query."""
    return re.split(r"[?#]", re.sub(r"(?s)://(?:[^/?#]*|[^/]*:(?!\d+[/?#]).*)@", "://", url, count=1))[0]


def fetch(url: str, hosts: Sequence[str], limits: Limits, timeout: float, retries: int) -> bytes:
    attempt = 0
    while True:
        try:
            return _follow(url, hosts, limits, time.monotonic() + timeout)
        except _Transient as error:
            wait = _BACKOFF * 2**attempt if error.wait is None else error.wait
            if attempt == retries or wait > _LONGEST_WAIT:
                raise RowError(error.kind, f"{redact(url)}: {error.message}") from None
        except RowError as error:
            raise RowError(error.kind, f"{redact(url)}: {error.message}") from None
        time.sleep(wait)
        attempt += 1


def _follow(url: str, hosts: Sequence[str], limits: Limits, deadline: float) -> bytes:
    try:
        for _ in range(_REDIRECTS + 1):
            response = _get(urllib3.util.parse_url(url), hosts, deadline)
            try:
                if not (location := response.get_redirect_location()):
                    _check_status(response)
                    return _body(response, limits, deadline)
            finally:
                if not response.closed:  # what is left unread would spoil the connection for the next row
                    response.close()
                response.release_conn()
            url = urljoin(url, location)
    except RowError:
        raise
    except ValueError:
        raise RowError("bad_source", "The URL is malformed. Correct it.") from None
    except exceptions.SSLError:
        raise RowError("unreachable", "The server's TLS certificate was not accepted. Check the host.") from None
    except (exceptions.HTTPError, OSError) as error:
        slow = isinstance(error, (exceptions.TimeoutError, TimeoutError))
        if slow and not isinstance(error, exceptions.NewConnectionError):
            raise _Transient("timeout", "The server was too slow. Try again, or raise fetchTimeout.") from None
        raise _Transient("unreachable", f"The connection failed ({type(error).__name__}). Try again.") from None
    raise RowError("http_error", f"More than {_REDIRECTS} redirects. Use the final address.")


def _get(url: Url, hosts: Sequence[str], deadline: float) -> urllib3.BaseHTTPResponse:
    if url.scheme not in _PORTS or not url.host:
        raise RowError("not_allowed", "It leads to something other than an http(s) address.")
    host, port = url.host.strip("[]"), url.port or _PORTS[url.scheme]
    headers = {"Host": url.netloc or "", "User-Agent": f"sparkvlm/{__version__}"}
    if url.auth:
        headers.update(urllib3.make_headers(basic_auth=unquote(url.auth), basic_auth_encoding="utf-8"))
    tls = {"server_hostname": host, "assert_hostname": host} if url.scheme == "https" else {}
    *others, last = _addresses(host, port, hosts)

    def ask(address: str) -> urllib3.BaseHTTPResponse:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        # To the very address that was checked: a second look-up could give another.
        pool = _pools().connection_from_host(address, port, url.scheme, tls)
        return pool.urlopen(
            "GET",
            url.request_uri,
            headers=headers,
            retries=False,
            redirect=False,
            timeout=left,
            preload_content=False,
        )

    for address in others:
        try:
            return ask(address)
        except exceptions.NewConnectionError:
            continue
    return ask(last)


def _addresses(host: str, port: int, hosts: Sequence[str]) -> list[str]:
    names = {host, f"{host}:{port}", f"[{host}]", f"[{host}]:{port}"}
    listed = [entry.lower() for entry in hosts]
    by_name = not names.isdisjoint(listed)
    if not by_name and not any(fnmatch.fnmatchcase(name, entry) for name in names for entry in listed if "*" in entry):
        raise RowError("not_allowed", f"The host {host} is not allowed. Add it to allowedHosts (allowed_hosts).")
    found = [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    if not by_name and not all(_is_public(address) or address in listed for address in found):
        raise RowError(
            "not_allowed",
            f"The host {host} has a private address. List it by name in allowedHosts (allowed_hosts).",
        )
    return found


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
    if status in (408, 429) or status >= 500:
        error = _Transient("server_error", f"HTTP {status}: the server is busy or failing. Try again later.")
        try:
            error.wait = urllib3.Retry().get_retry_after(response)
        except exceptions.InvalidHeader:
            error.wait = None
        raise error
    if status != 200:
        raise RowError("http_error", f"HTTP {status}. Check the link.")


def _body(response: urllib3.BaseHTTPResponse, limits: Limits, deadline: float) -> bytes:
    limits.check_bytes(response.length_remaining or 0)
    body = bytearray()
    while piece := response.read1(1 << 20):
        body += piece
        limits.check_bytes(len(body))
        if time.monotonic() > deadline:
            raise TimeoutError
    return bytes(body)


@functools.cache
def _pools() -> urllib3.PoolManager:
    return urllib3.PoolManager(num_pools=32, maxsize=16)
