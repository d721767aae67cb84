"""From a reference (a path, a URI, a URL, a data URI, base64) to a file's bytes, where that is allowed."""

from __future__ import annotations

import base64
import binascii
import contextlib
import functools
import io
import os
import re
import stat
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, Any
from urllib.parse import quote, unquote, unquote_to_bytes

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Reading
from sparkvlm.images import archives, formats, web
from sparkvlm.images.limits import Limits
from sparkvlm.images.redaction import redact
from sparkvlm.images.video.file import VideoFile

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
_REFUSED = re.compile(
    r"AWS Error ACCESS_DENIED|PERMISSION_DENIED|(HTTP status|http_status_code=|Azure Error:) ?403\b|403 Forbidden"
)
_STORE_BUFFER = 256 << 10
_SMALL_OBJECT = 16 << 20  # bytes; a smaller one is not worth a request that asks whether it is a video
_INDEXES_LOCK = threading.Lock()  # or each fetching thread would list the same archive
WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")
INLINE = "(inline image)"
_WEB = re.compile(r"\s*https?://", re.IGNORECASE)


@dataclass(frozen=True)
class Access:
    """What may be read. `roots=None` allows every local path, for paths that come from the program and not a table."""

    roots: Sequence[str] | None = ()
    hosts: Sequence[str] = ()
    timeout: float = Reading.fetch_timeout
    retries: int = Reading.fetch_retries

    def __post_init__(self) -> None:
        if isinstance(self.roots, str) or isinstance(self.hosts, str):
            raise ValueError("Allowed roots and hosts are lists. Put brackets around the one you passed.")
        if any("/" in host for host in self.hosts):
            raise ValueError(
                "An allowed host is a name such as images.example.com or *.example.com, with no scheme or path."
            )


def origin_of(reference: str) -> str:
    """A name for the reference that is safe to show."""
    if is_inline(reference):
        return INLINE
    return redact(reference.strip() if is_uri(reference.strip()) else reference)[:4096]


def is_inline(reference: str) -> bool:
    return _inline(reference[:2048], whole=False) is not None


def is_web(reference: str) -> bool:
    return bool(_WEB.match(reference))


def is_uri(reference: str) -> bool:
    return bool(_SCHEME.match(reference)) and not reference.lower().startswith("file:")


def read(reference: str, access: Access, limits: Limits, tar_offset: int | None = None) -> bytes | VideoFile:
    """A video is left where it is, if it can be read from there a part at a time."""
    if not reference.strip():
        raise RowError("missing_image", "The image's path or URL is empty. Filter such rows out, or fill the column.")
    if (data := _inline(reference, whole=True)) is not None:
        limits.check_bytes(len(data))
        return data
    if is_web(reference):
        return web.fetch(reference.strip(), access.hosts, limits, access.timeout, access.retries)
    with _translate_read_errors(reference):
        for archive, name in archives.ways_to_split(reference):
            # A store can hold both `a.zip` and `a.zip/b.jpg`.
            if _is_file(archive, access) and not (is_uri(reference) and _is_file(reference, access)):
                return _read_member(archive, name, tar_offset, access, limits)
        if is_uri(reference):
            return _read_object(reference, access, limits)
        return _read_local(reference, access, limits)


@contextlib.contextmanager
def _translate_read_errors(reference: str) -> Iterator[None]:
    origin = origin_of(reference)
    try:
        yield
    except RowError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise RowError(
            "file_not_found", f"{origin}: there is no such file on this machine. Correct the path."
        ) from None
    except OSError as error:
        # pyarrow has no class for a store's refusal, and its message also quotes the object's name.
        said = re.sub(r"'[^']*'", "", str(error)) if is_uri(reference) else ""
        if isinstance(error, PermissionError) or _REFUSED.search(said):
            raise RowError("access_denied", f"{origin}: access is denied. Check permissions and credentials.") from None
        reason = error.strerror or type(error).__name__
        raise RowError("read_failed", f"{origin}: reading failed ({reason}). Try again.") from None
    except ValueError:
        raise RowError("bad_source", f"{origin[:200]!r} is not a usable path or URI. Correct it.") from None


def _inline(reference: str, whole: bool) -> bytes | None:
    """Decode a data URI or bare base64, or return None. Bare base64 can look like a path, so it must hold an image."""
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
        path = "/" + reference.removeprefix("dbfs:").lstrip("/")
        return path if path.startswith("/Volumes/") else f"/dbfs{path}"
    if not reference.lower().startswith("file:/"):
        return reference
    path = "/" + re.sub(r"^//localhost/", "", reference[len("file:") :]).lstrip("/")
    if os.name == "nt" and WINDOWS_ROOT.match(path[1:]):
        path = path[1:]
    return path if os.path.exists(path) else unquote(path)


def file_uri(path: PurePath) -> str:
    """An absolute path as Spark writes it: `file:/a/b` or `file:/C:/a/b`, without percent-encoding."""
    return "file:/" + path.as_posix().removeprefix("/")


def drives_of(paths: Iterable[str]) -> list[str]:
    """The roots that hold these absolute paths. That is `/`, but Windows has one for each drive and share."""
    return sorted({os.path.splitdrive(path)[0] + os.sep for path in (os.path.abspath(os.sep), *paths)})


def path_under(folder: Path, reference: str) -> Path:
    """Resolve a path against `folder`. Backslashes are separators, unless a file has one in its name."""
    path = local_path(reference)
    found = folder / (path.replace("\\", "/") if "\\" in path and not os.path.lexists(folder / path) else path)
    return found if path.isascii() or os.path.lexists(found) else _in_stored_form(found)


def _in_stored_form(path: Path) -> Path:
    """The path with each name in the Unicode normal form that is on disk, or as it is if there is no such file."""
    stored = Path()
    for name in path.parts:
        forms = (
            stored / form for form in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        )
        if (found := next(filter(os.path.lexists, forms), None)) is None:
            return path
        stored = found
    return stored


def version_of(reference: str, access: Access) -> str | None:
    """A file's size and modification time. Empty for a URL or an inline image, and None if the file is not found."""
    try:
        if is_web(reference) or is_inline(reference):
            return ""
        if not is_uri(reference):
            status = _allowed_path(reference, access).stat()
            return file_version(status.st_size, status.st_mtime_ns)
        store, path = _allowed_object(reference, access)
        info = store.get_file_info(path)
        return file_version(info.size, info.mtime_ns) if info.is_file else None
    except (OSError, ValueError):  # reading the row will say why
        return None


def file_version(size: int, time_ns: int | None) -> str:
    return f"{size}@{time_ns}"


def _allowed_path(reference: str, access: Access) -> Path:
    if os.name != "nt" and WINDOWS_ROOT.match(reference):
        remedy = "Write it relative to its list or table, or as this machine mounts it."
        raise RowError("file_not_found", f"{origin_of(reference)} is a path on a Windows machine. {remedy}")
    if access.roots is None:
        return path_under(Path(), reference)
    roots = [Path(local_path(root)).resolve() for root in access.roots if not is_uri(root)]
    # Links are followed first, so that one cannot lead out of a root.
    tried = [Path(os.path.realpath(path_under(root, reference))) for root in roots]
    inside = [found for found in tried if any(found.is_relative_to(root) for root in roots)]
    if not inside:
        raise _outside(origin_of(reference))
    return next((found for found in inside if os.path.exists(found)), inside[0])


def _read_local(reference: str, access: Access, limits: Limits) -> bytes | VideoFile:
    path = _allowed_path(reference, access)
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise RowError("bad_source", f"{reference} is not a file. Name an image file.")
    with path.open("rb", buffering=0) as file:
        if video := _video(reference, access, file, status.st_size):
            return video
        limits.check_bytes(status.st_size)
        return file.read()


def _video(reference: str, access: Access, file: IO[bytes], size: int) -> VideoFile | None:
    @contextlib.contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with _translate_read_errors(reference), open_file(reference, access) as stream:
            yield stream

    container = formats.video_container(file.read(formats.HEAD))
    file.seek(0)
    return VideoFile(container, size, opened, reference) if container else None


def _allowed_object(reference: str, access: Access) -> tuple[Any, str]:
    for root in filter(is_uri, access.roots or ()):
        rest = reference.removeprefix(uri_prefix(root))
        if rest != reference and ".." not in rest.split("/"):
            # The store is opened from the root, so that a row cannot choose an endpoint or credentials.
            store, base = open_store(root)
            return store, f"{base.rstrip('/')}/{rest}"
    raise _outside(origin_of(reference))


def _read_object(reference: str, access: Access, limits: Limits) -> bytes | VideoFile:
    store, path = _allowed_object(reference, access)
    with store.open_input_file(path) as file:
        may_stream = formats.is_named_as_video(path) or file.size() > min(_SMALL_OBJECT, limits.bytes)
        if may_stream and (video := _video(reference, access, file, file.size())):
            return video
        limits.check_bytes(file.size())
        return file.read()


def open_file(reference: str, access: Access) -> IO[bytes]:
    if not is_uri(reference):
        return _allowed_path(reference, access).open("rb")
    store, path = _allowed_object(reference, access)
    return io.BufferedReader(store.open_input_file(path), _STORE_BUFFER)


def _is_file(reference: str, access: Access) -> bool:
    try:
        if not is_uri(reference):
            return _allowed_path(reference, access).is_file()
        store, path = _allowed_object(reference, access)
    except RowError:  # reading it as a plain file will say why
        return False
    return store.get_file_info(path).is_file


def _read_member(archive: str, name: str, offset: int | None, access: Access, limits: Limits) -> bytes:
    if offset is not None:
        with open_file(archive, access) as file:
            if (data := archives.read_at(origin_of(archive), file, name, offset, limits)) is not None:
                return data
    with _INDEXES_LOCK:
        index, lock = _index(archive, version_of(archive, access), access.roots and tuple(access.roots))
    if name not in index:
        raise FileNotFoundError
    with lock:
        return archives.read(index[name], limits)


@functools.lru_cache(maxsize=16)
def _index(
    archive: str, version: str | None, roots: Sequence[str] | None
) -> tuple[dict[str, archives.Member], threading.Lock]:
    """An archive's members by name, and a lock for reading them, since they share one open file."""
    found = archives.members(origin_of(archive), open_file(archive, Access(roots)))
    return {member.name: member for member in found}, threading.Lock()


def parent_uri(root: str) -> str:
    address, options = _split_options(root)
    return address.rpartition("/")[0] + options


def uri_prefix(root: str) -> str:
    """The prefix of every reference under an object-store root: the root without its query options."""
    return _split_options(root)[0].rstrip("/") + "/"


def _split_options(root: str) -> tuple[str, str]:
    """Split a URI into its address and its `?name=value` options. Any other `?` is part of the path."""
    found = re.search(r"\?[\w.-]+=", root)
    return (root[: found.start()], root[found.start() :]) if found else (root, "")


@functools.lru_cache(maxsize=16)
def open_store(root: str) -> tuple[Any, str]:
    from pyarrow import fs

    address, options = _split_options(re.sub(r"^s3[an]://", "s3://", root))
    return fs.FileSystem.from_uri(quote(address, safe="%/:@!$&'()*+,;=") + options)


def _outside(origin: str) -> RowError:
    return RowError(
        "not_allowed",
        f"{origin} is outside the allowed roots. Add its folder to allowedRoots (allowed_roots).",
    )
