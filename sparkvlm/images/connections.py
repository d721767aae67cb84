"""HTTP connections that use the environment's proxy and CA certificates, and enforce a deadline.

The system's own proxy settings are never looked up: on macOS, that can crash a forked process, such as Spark's worker.
"""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import os
import socket
import ssl
import threading
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import Url

from sparkvlm.core.errors import RowError

_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_this_thread, _environment = threading.local(), threading.Lock()


def proxy_for(url: Url) -> str | None:
    host = (url.host or "").strip("[]")
    with contextlib.suppress(ValueError):
        host = "localhost" if ipaddress.ip_address(host).is_loopback else host
    proxy = urllib.request.getproxies_environment().get(url.scheme or "")
    # With a proxy in the environment, proxy_bypass does not ask the system.
    return None if not proxy or host == "localhost" or urllib.request.proxy_bypass(url.netloc or "") else proxy


@contextlib.contextmanager
def without_system_proxies() -> Iterator[None]:
    """Keep a library to the environment's proxies. It asks the system only if the environment says nothing of them."""
    with _environment:
        if urllib.request.getproxies_environment():
            yield
            return
        os.environ["no_proxy"] = "*"
        try:
            yield
        finally:
            del os.environ["no_proxy"]


def pools(proxy: str | None, is_secure: bool) -> urllib3.PoolManager:
    is_secure = is_secure or (proxy or "").startswith("https:")
    return _pools(proxy, tuple(os.environ.get(name, "") for name in _CA_FILES) if is_secure else None)


def credentials(url: Url, kind: str = "basic_auth") -> dict[str, str]:
    """The header for a URL's user and password."""
    given: dict[str, Any] = {kind: unquote(url.auth or ""), f"{kind}_encoding": "utf-8"}
    return urllib3.make_headers(**given) if url.auth else {}


@contextlib.contextmanager
def cut_off_after(seconds: float) -> Iterator[None]:
    """Limit the total time of one request and its reply. A socket's own timeout restarts with every byte."""
    sockets, is_late = list[socket.socket](), threading.Event()

    def cut() -> None:
        is_late.set()
        for item in sockets:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(item, socket.SHUT_RDWR)  # SSLSocket.shutdown would break the reading thread

    _this_thread.sockets, timer = sockets, threading.Timer(seconds, cut)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if is_late.is_set():  # replaces whatever error the shutdown caused
            raise TimeoutError from None


class _Watched(HTTPConnection):
    def _tunnel(self) -> None:
        self._watch()
        super()._tunnel()  # type: ignore[misc]

    def getresponse(self) -> Any:
        self._watch()
        return super().getresponse()

    def _watch(self) -> None:
        _this_thread.sockets.append(getattr(self.sock, "socket", self.sock))  # TLS inside TLS wraps its socket


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Watched


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = type("_WatchedSecure", (_Watched, HTTPSConnection), {})


@functools.lru_cache(maxsize=8)
def _pools(proxy: str | None, ca_files: tuple[str, ...] | None) -> urllib3.PoolManager:
    context = None if ca_files is None else _context(ca_files)
    settings: dict[str, Any] = {"num_pools": 32, "maxsize": 16, "ssl_context": context}
    manager = urllib3.PoolManager(**settings)
    if proxy:
        try:
            url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
            headers = credentials(url, "proxy_basic_auth")
            address = url._replace(auth=None).url
            manager = urllib3.ProxyManager(address, proxy_headers=headers, proxy_ssl_context=context, **settings)
        except ValueError:
            message = "HTTPS_PROXY or HTTP_PROXY is not an address such as http://proxy:3128. Correct it."
            raise RowError("unreachable", message) from None
    manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
    return manager


def _context(ca_files: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for name, path in zip(_CA_FILES, ca_files, strict=True):
        try:
            if path:
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        except OSError:
            raise RowError("unreachable", f"{name} names {path}, which holds no certificates. Correct it.") from None
    return context
