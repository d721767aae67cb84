"""JPEG streams without their quantisation and Huffman tables, as EvaByte reads and writes them."""

from __future__ import annotations

import io

from PIL import Image

_START, _END, _JFIF = b"\xff\xd8", b"\xff\xd9", b"\xff\xe0"
_TABLES_ONLY = 1


def encode(image: Image.Image, quality: int, subsampling: str, streamtype: int, restart_blocks: int) -> bytes:
    buffer = io.BytesIO()
    settings = {"subsampling": subsampling, "streamtype": streamtype, "restart_marker_blocks": restart_blocks}
    # Left alone, Pillow would copy the source's comment into the stream, and so into the prompt.
    image.save(buffer, "JPEG", quality=quality, comment=b"", **settings)
    return buffer.getvalue()


def restore(stream: bytes, quality: int) -> bytes | None:
    """Put the tables back, so that any viewer opens the image. Return None if it does not decode."""
    if not stream.startswith(_START):
        return None
    tables = encode(Image.new("RGB", (16, 16)), quality, "4:2:0", _TABLES_ONLY, 0)[len(_START) : -len(_END)]
    # JFIF wants its own segment first.
    at = 4 + int.from_bytes(stream[4:6], "big") if stream[2:4] == _JFIF else len(_START)
    whole = stream[:at] + tables + stream[at:] + (b"" if stream.endswith(_END) else _END)
    try:
        with Image.open(io.BytesIO(whole), formats=["JPEG"]) as image:
            image.load()
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return whole
