"""Detects a file's format from its content, and turns a decoder's exceptions into row errors."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterator

from PIL import Image, ImageFile

from sparkvlm.core.errors import RowError

# Only these decoders ever see a row's bytes. Some of Pillow's others run outside programs.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,8}avi[fs])",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "JPEG2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "PDF": rb".{0,1000}?%PDF-\d",
}
PAGED_EXTENSIONS = (".pdf", ".tif", ".tiff")
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".gif", ".bmp", ".webp", ".avif", ".heic", ".heif"),
    *(".jp2", ".j2k", ".j2c", ".jpf", ".jpx", *PAGED_EXTENSIONS),
)
VIDEO_EXTENSIONS = (".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".avi")
_OTHER_VIDEO_EXTENSIONS = (".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".wmv", ".flv", ".ogv", ".mxf")
_REPACK = "convert it to MP4, MOV, WebM, MKV or AVI"
# By the names of FFmpeg's demuxers. Only these ever see a row's bytes: some of its others open files and addresses.
_VIDEO_SIGNATURES = {
    # Photos use MP4's container too: HEIF's relatives and Canon's raw files. Early QuickTime files have no `ftyp`.
    "mp4": rb"....(ftyp(?!crx |(....){0,8}(m[is]f[12]|miaf))|moov|mdat)|\0...(wide|free|skip|pnot)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF....AVI ",
}
# How decoders report a valid file that they do not support.
_UNSUPPORTED = re.compile(r"unsupported|not supported|cannot handle|not implemented|no decoding plugin", re.IGNORECASE)
HEAD = 1024
_HTML = re.compile(rb"<(!doctype html|html|head|body|title|script|h1)\b", re.IGNORECASE)
_ENDINGS = {"JPEG": b"\xff\xd9", "JPEG2000": b"\xff\xd9", "PNG": b"IEND", "GIF": b"\0;", "PDF": b"%%EOF"}


def sniff(data: bytes) -> str | None:
    head = data[:HEAD]
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def video_container(data: bytes) -> str | None:
    found = (name for name, start in _VIDEO_SIGNATURES.items() if re.match(start, data[:HEAD], re.DOTALL))
    return None if sniff(data) else next(found, None)


def is_named_as_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_EXTENSIONS) and not is_companion(path)


def why_skipped(path: str, otherwise: str) -> str:
    """What to say of a file that a listing leaves out."""
    is_video = path.lower().endswith(_OTHER_VIDEO_EXTENSIONS)
    return f"a video of a kind that is not read; {_REPACK}" if is_video else otherwise


def is_html(data: bytes) -> bool:
    return not (sniff(data) or video_container(data)) and bool(_HTML.search(data[:HEAD]))


def is_named_as_image(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS) and not is_companion(path)


def is_companion(path: str) -> bool:
    """macOS leaves a "._" companion beside each file that it copies to a foreign disk or an archive."""
    return os.path.basename(path).startswith("._")


def identify(data: bytes) -> str:
    if not data:
        raise RowError("empty_image", "The image has no bytes: its file is empty, or Spark could not decode it.")
    if name := sniff(data):
        return name
    if is_html(data):
        raise RowError(
            "html_page",
            "This is an HTML page, not an image: probably an error or login page. Fetch it again.",
        )
    raise RowError(
        "not_an_image",
        f"This is not an image in a known format. Convert it to one of: {', '.join(_SIGNATURES)}. "
        f"If it is a video, {_REPACK}.",
    )


def open_header(data: bytes, name: str) -> ImageFile.ImageFile:
    """Like `Image.open`, but without Pillow's process-wide pixel limit. The caller applies ours."""
    if name == "HEIF" and name not in Image.OPEN:
        import pi_heif

        pi_heif.register_heif_opener()
    Image.init()
    return Image.OPEN[name][0](io.BytesIO(data), "")


@contextlib.contextmanager
def translate_decode_errors(data: bytes) -> Iterator[None]:
    """Turn whatever a decoder raises on these bytes into the row's error."""
    try:
        yield
    except (RowError, MemoryError, ImportError):  # the last two are the machine's fault
        raise
    except Image.DecompressionBombError as error:
        raise RowError("too_many_pixels", f"The image is too large to decode ({error}). Shrink it.") from error
    except Exception as error:
        name = sniff(data) or "image"
        if "truncated" in str(error).lower() or _is_cut_short(data, name):
            raise RowError("truncated_image", f"The {name} file is truncated. Copy or fetch it again.") from error
        if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(str(error)):
            message = f"The {name} file is of a kind that is not supported ({error}). Convert it to PNG."
            raise RowError("unsupported_image", message) from error
        raise RowError("damaged_image", f"The {name} file is damaged ({error}). Replace it.") from error


def _is_cut_short(data: bytes, name: str) -> bool:
    if name == "WEBP":
        return int.from_bytes(data[4:8], "little") + 8 > len(data)
    return _ENDINGS.get(name, b"") not in data[-HEAD:]
