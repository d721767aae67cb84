"""Repairs PNG and JPEG files that Pillow refuses but viewers show, because all their pixels are there."""

from __future__ import annotations

import hashlib
import re
import struct
import zlib

from sparkvlm.images import formats
from sparkvlm.images.memory import room_for

_END = b"\xff\xd9"
_COEFFICIENTS = 64  # of a JPEG's block
_MOST_UNPACKED = 1 << 20  # Pillow's limit for a chunk of metadata


def repaired(data: bytes, name: str) -> bytes | None:
    """The repaired file, or None if there is nothing to repair or pixels are missing."""
    found = _png(data) if name == "PNG" else _jpeg(data) if name == "JPEG" else None
    return None if found == data else found


def _png(data: bytes) -> bytes:
    """Drop the optional chunks that are damaged or huge."""
    kept, at = [data[:8]], 8
    while at + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        chunk = data[at : (at := at + 12 + length)]
        is_whole = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big")
        if kind[:1].isupper() or (is_whole and not _is_unreadable(kind, chunk[8:-4])):
            kept.append(chunk)
    return b"".join([*kept, data[at:]])


def _is_unreadable(kind: bytes, body: bytes) -> bool:
    """Whether Pillow may refuse this chunk. Text chunks all count, except EXIF, which affects the picture."""
    title, _, rest = body.partition(b"\0")
    if kind == b"iTXt" or (kind in (b"tEXt", b"zTXt") and title != b"Raw profile type exif"):
        return True
    try:
        return kind in (b"iCCP", b"zTXt") and _unpacked_size(rest[1:]) >= _MOST_UNPACKED
    except zlib.error:
        return True


def _unpacked_size(packed: bytes) -> int:
    return len(zlib.decompressobj().decompress(packed, _MOST_UNPACKED))


def _jpeg(data: bytes) -> bytes | None:
    """Add the missing end marker. Return None if pixels are missing too: two paddings then give two images."""
    data = data.rstrip(b"\0")  # an interrupted download is often padded with zeros
    if _lacks_scans(data):
        return None
    pictures = set()
    for filler in (b"\x00", b"\x55"):
        # The restart markers are for a file that ends exactly where its decoder expects one.
        padding = b"".join(filler * 64 + bytes([0xFF, 0xD0 + number]) for number in range(8))
        image = formats.open_header(data.removesuffix(b"\xff") + padding + filler * 64 + _END, "JPEG")
        with room_for(*image.size, "RGBA"):
            pictures.add(hashlib.sha256(image.tobytes()).digest())
    return data.removesuffix(b"\xff") + _END if len(pictures) == 1 else None


def _lacks_scans(data: bytes) -> bool:
    """Whether a scan is missing: a colour component or, in a progressive file, a refinement pass."""
    frames = list(re.finditer(rb"(?s)\xff[\xc0-\xc2]\0.\x08....(.)", data))
    if not frames:
        return True
    frame, sent = frames[-1], 0
    for scan in re.finditer(rb"(?s)\xff\xda\0.([\x01-\x04])", data[frame.end() :]):
        colours = scan[1][0]
        first, last, bits = data[frame.end() + scan.end() + 2 * colours :][:3].ljust(3, b"\x01")
        sent += colours * (last - first + 1) * (bits & 15 == 0)
    return sent < _COEFFICIENTS * frame[1][0]
