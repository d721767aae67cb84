"""From a reference (a path, a URI, a URL, a data URI, base64) to a file's bytes, where that is allowed."""

from __future__ import annotations

import base64
import binascii
import functools
import os
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

from sparkvlm.core.errors import RowError
from sparkvlm.images import formats, web
from sparkvlm.images.limits import Limits

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    """What may be read. `roots` of None allows every local path: the program chose it, not a table."""

    roots: Sequence[str] | None = ()
    hosts: Sequence[str] = ()
    timeout: float = 30.0
    retries: int = 2

    def __post_init__(self) -> None:
        if isinstance(self.roots, str) or isinstance(self.hosts, str):
            raise ValueError("Allowed roots and hosts are lists. Put brackets around the one you passed.")
        if self.timeout <= 0 or self.retries < 0:
            raise ValueError("The fetch timeout must be above 0, and the retries 0 or more.")
        if any("/" in host for host in self.hosts):
            raise ValueError(
                "An allowed host is a name such as images.example.com or *.example.com, with no scheme or path."
            )


def origin_of(reference: str) -> str:
    """A name for the reference that is safe to show."""
    if _inline(reference[:2048], whole=False) is not None:
        return "(inline image)"
    return (web.redact(reference.strip()) if is_uri(reference.strip()) else reference)[:4096]


def is_uri(reference: str) -> bool:
    return bool(_SCHEME.match(reference)) and not reference.lower().startswith("file:")


def read(reference: str, access: Access, limits: Limits) -> bytes:
    if not reference.strip():
        raise RowError("missing_image", "The image's path or URL is empty. Filter such rows out, or fill the column.")
    if (data := _inline(reference, whole=True)) is not None:
        limits.check_bytes(len(data))
        return data
    if re.match(r"\s*https?://", reference, re.IGNORECASE):
        return web.fetch(reference.strip(), access.hosts, limits, access.timeout, access.retries)
    origin = origin_of(reference)
    try:
        if is_uri(reference):
            return _read_object(reference, access, limits)
        return _read_local(reference, access, limits)
    except RowError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise RowError(
            "file_not_found", f"{origin}: there is no such file on this machine. Correct the path."
        ) from None
    except OSError as error:
        if isinstance(error, PermissionError) or re.search("ACCESS_DENIED|403|Forbidden", str(error)):
            raise RowError("access_denied", f"{origin}: access is denied. Check permissions and credentials.") from None
        reason = error.strerror or type(error).__name__
        raise RowError("read_failed", f"{origin}: reading failed ({reason}). Try again.") from None
    except ValueError:
        raise RowError("bad_source", f"{origin[:200]!r} is not a usable path or URI. Correct it.") from None


def _inline(reference: str, whole: bool) -> bytes | None:
    """Decode a data URI, or bare base64. The latter can look like a path, so it must decode to an image."""
    if header := re.match(r"\s*data:[^,]{0,200},", reference, re.IGNORECASE):
        body = unquote_to_bytes(reference[header.end() :].encode(errors="replace"))
        if not whole or not header[0].lower().endswith(";base64,"):
            return body
        text = body.decode(errors="replace")
    else:
        head = re.match(r"[A-Za-z0-9+/_-]{24,64}", reference.lstrip())
        if not head or not formats.sniff(_base64(head[0][: len(head[0]) // 4 * 4])):
            return None
        text = reference if whole else ""
    try:
        return _base64("".join(text.split()))
    except (binascii.Error, ValueError):
        raise RowError("bad_source", "The inline image is not valid base64. Encode it again.") from None


def _base64(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def local_path(reference: str) -> str:
    """Spark writes `file:` and `dbfs:` before paths, with or without percent-encoding."""
    if reference.startswith("dbfs:/"):
        return "/dbfs/" + reference.removeprefix("dbfs:").lstrip("/")
    if not reference.lower().startswith("file:/"):
        return reference
    path = "/" + re.sub(r"^//localhost/", "", reference[len("file:") :]).lstrip("/")
    return path if os.path.exists(path) else unquote(path)


def _read_local(reference: str, access: Access, limits: Limits) -> bytes:
    path = Path(local_path(reference))
    if access.roots is not None:
        roots = [Path(local_path(root)).resolve() for root in access.roots if not is_uri(root)]
        # Links are followed first, so that one cannot lead out of a root.
        tried = [Path(os.path.realpath(root / path)) for root in roots]
        inside = [found for found in tried if any(found.is_relative_to(root) for root in roots)]
        if not inside:
            raise _outside(reference)
        path = next((found for found in inside if os.path.exists(found)), inside[0])
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise RowError("bad_source", f"{reference} is not a file. Name an image file.")
    limits.check_bytes(status.st_size)
    return path.read_bytes()


def _read_object(reference: str, access: Access, limits: Limits) -> bytes:
    for root in filter(is_uri, access.roots or ()):
        prefix = uri_prefix(root)
        rest = reference.removeprefix(prefix)
        if rest != reference and ".." not in rest.split("/"):
            # The store is opened from the root, so that a row cannot choose an endpoint or credentials.
            store, base = open_store(root)
            with store.open_input_file(f"{base.rstrip('/')}/{rest}") as file:
                limits.check_bytes(file.size())
                return file.read()
    raise _outside(origin_of(reference))


def uri_prefix(root: str) -> str:
    """How the references under an object-store root begin: the root, less its options."""
    return root.partition("?")[0].rstrip("/") + "/"


@functools.lru_cache(maxsize=16)
def open_store(root: str) -> tuple[Any, str]:
    from pyarrow import fs

    return fs.FileSystem.from_uri(re.sub(r"^s3[an]://", "s3://", root))


def _outside(origin: str) -> RowError:
    return RowError(
        "not_allowed",
        f"{origin} is outside the allowed roots. Add its folder to allowedRoots (allowed_roots).",
    )
