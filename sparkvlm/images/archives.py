"""Lists and reads the files in a tar or zip archive, without unpacking it. A file's path is `ARCHIVE/NAME`."""

from __future__ import annotations

import bz2
import contextlib
import functools
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from sparkvlm.core.errors import RowError
from sparkvlm.images.limits import Limits

_COMPRESSED: dict[str, Any] = {".tar.gz": gzip, ".tgz": gzip, ".tar.bz2": bz2, ".tar.xz": lzma}
SUFFIXES = (".tar", ".zip", *_COMPRESSED)
_INSIDE = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})/", re.IGNORECASE)
_ARCHIVE_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, gzip.BadGzipFile),
    *(EOFError, NotImplementedError, UnicodeDecodeError),
)
_ENCRYPTED, _UTF8 = 0x1, 0x800  # a zip entry's flags
_UNIX = 3  # a zip entry's create_system
_NAME_ENCODING: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace"}


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    read: Callable[[], bytes]  # works only while the archive is open
    offset: int | None = None  # of its header in a tar, which has no index to find it by
    checksum: int | None = None


def is_archive(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def is_compressed(path: str) -> bool:
    """Whether it is a compressed tar, which can be read only from its start."""
    return path.lower().endswith(tuple(_COMPRESSED))


def ways_to_split(reference: str) -> Iterator[tuple[str, str]]:
    """Each way to read the reference as (an archive's path, a name inside it)."""
    return ((reference[: found.end() - 1], reference[found.end() :]) for found in _INSIDE.finditer(reference))


def members(path: str, file: IO[bytes]) -> list[Member]:
    """The archive's files, in order. A name may occur twice; unpacking keeps the later one."""
    with _translate_archive_errors(path):
        return list(_in_zip(file) if path.lower().endswith(".zip") else _in_tar(path, _tar_stream(path, file)))


def read_at(path: str, file: IO[bytes], name: str, offset: int, limits: Limits) -> bytes | None:
    """Read a tar's file by the offset of its header. Return None if that file is not there."""
    try:
        (stream := _tar_stream(path, file)).seek(offset)
        tar = tarfile.TarFile(fileobj=stream, **_NAME_ENCODING)
    except _ARCHIVE_ERRORS:
        return None
    info = tar.next()
    return read(_tar_member(tar, info), limits) if info and info.isfile() and _relative(info.name) == name else None


def read(member: Member, limits: Limits) -> bytes:
    limits.check_bytes(member.size)
    with _translate_archive_errors(member.name):
        return member.read()


@contextlib.contextmanager
def _translate_archive_errors(name: str) -> Iterator[None]:
    try:
        yield
    except _ARCHIVE_ERRORS as error:
        raise _damaged(name, str(error)) from None


def _damaged(name: str, cause: str) -> RowError:
    return RowError("damaged_image", f"{name} is damaged or cut short ({cause}). Copy or fetch the archive again.")


def _relative(name: str) -> str:
    return re.sub(r"^(\.?/)+", "", name)


def _tar_stream(path: str, file: IO[bytes]) -> IO[bytes]:
    file.seek(0)
    return next((codec.open(file) for suffix, codec in _COMPRESSED.items() if path.lower().endswith(suffix)), file)


def _in_tar(path: str, stream: IO[bytes]) -> Iterator[Member]:
    """List a tar's files. tarfile alone stops silently at a bad or missing header, and between concatenated tars."""
    while True:
        tar = tarfile.TarFile(fileobj=stream, **_NAME_ENCODING)
        yield from (_tar_member(tar, info) for info in tar.getmembers() if not (info.isdir() or info.isdev()))
        stream.seek(tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise _damaged(path, f"no header or end mark at byte {tar.offset:,}")
        while (block := stream.read(tarfile.BLOCKSIZE)) and not any(block):
            pass
        if not block:
            return
        stream.seek(stream.tell() - len(block))


def _tar_member(tar: tarfile.TarFile, info: tarfile.TarInfo) -> Member:
    """tar stores a file that has several names once, and the others as links to it."""

    def opened() -> Any:
        with contextlib.suppress(KeyError, RecursionError):
            return tar.extractfile(info)

    def content() -> bytes:
        if (file := opened()) is None:
            raise RowError("bad_source", f"{info.name} is a link to no file of its archive. Pack it with tar -h.")
        return file.read()

    size = info.size if info.isfile() else file.raw.size if (file := opened()) else 0
    return Member(_relative(info.name), size, content, offset=info.offset)


def _in_zip(file: IO[bytes]) -> Iterator[Member]:
    archive = zipfile.ZipFile(file)
    for info in archive.infolist():
        name = info.filename
        if info.create_system == _UNIX and not info.flag_bits & _UTF8:  # macOS writes UTF-8 without saying so
            name = info.orig_filename.encode("cp437").decode(**_NAME_ENCODING)
        if not (name := _relative(name.replace("\\", "/"))).endswith("/") and name:
            yield Member(name, info.file_size, functools.partial(_unzipped, archive, info), checksum=info.CRC)


def _unzipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    # zipfile does not bound the output of other methods, so a false size in a header could bypass the byte limit.
    if info.flag_bits & _ENCRYPTED or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        how = "with a password" if info.flag_bits & _ENCRYPTED else "by a method other than deflate"
        raise RowError("unsupported_image", f"{info.filename} was zipped {how}. Zip it again with the usual settings.")
    with archive.open(info) as file:
        return file.read(info.file_size)
