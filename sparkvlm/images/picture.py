"""A picture whose size is known from its header, and whose pixels are decoded only on demand."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from sparkvlm._errors import RowError
from sparkvlm.images.colour import to_rgb

Size = tuple[int, int]  # width, height
_ORIENTATION = 0x0112
_RAW_MODES = {1: ("L", "L"), 3: ("RGB", "BGR"), 4: ("RGBA", "BGRA")}


@dataclass(frozen=True)
class Pixels:
    """Spark's decoded image: grey, BGR or BGRA bytes, top row first."""

    width: int
    height: int
    channels: int
    data: bytes


@dataclass(frozen=True)
class Picture:
    size: Size  # upright
    digest: bytes  # of the content
    _open: Callable[[], Image.Image]

    def rgb(self, shrinking_to: Size | None = None) -> Image.Image:
        """Decode. Given the size it is about to be shrunk to, a large JPEG comes back smaller."""
        try:
            image = self._open()
            if shrinking_to:
                # Twice the target, so that the resize that follows still has detail to filter.
                width, height = (2 * side for side in shrinking_to)
                image.draft(None, (width, height) if image.size == self.size else (height, width))
            # A picture that the caller has already converted keeps its colours.
            profile = image.info.get("icc_profile") if image.format else None
            image.load()
            if _orientation(image) != 1:
                image = ImageOps.exif_transpose(image)
            return to_rgb(image, profile)
        except Exception as error:  # decoders raise all sorts on damaged files
            raise _undecodable(error) from error


def open_picture(source: object) -> Picture:
    if isinstance(source, (str, os.PathLike)):
        try:
            source = Path(source).read_bytes()
        except OSError as error:
            raise RowError("not_found", f"Cannot read the image: {error}.") from error
    if source is None:
        raise RowError("missing_image", "The image is null. Filter such rows out, or fill the column.")
    if isinstance(source, Pixels):
        mode, order = _RAW_MODES[source.channels]
        source = Image.frombytes(mode, (source.width, source.height), source.data, "raw", order)
    try:
        if isinstance(source, Image.Image):
            given = source
            content = (
                repr((given.mode, given.size, given.info, given.getpalette())).encode() + given.tobytes()
            )
            return _picture(content, lambda: given)
        if isinstance(source, (bytes, bytearray, memoryview)):
            data = bytes(source)
            if not data:
                raise RowError(
                    "empty_image", "The image has no bytes: its file is empty or was not decodable."
                )
            return _picture(data, lambda: Image.open(io.BytesIO(data)))
    except RowError:
        raise
    except Exception as error:
        raise _undecodable(error) from error
    raise RowError("not_an_image", f"An image is a path, bytes or a PIL image, not {type(source).__name__}.")


def _picture(content: bytes, opener: Callable[[], Image.Image]) -> Picture:
    image = opener()
    size = image.size[::-1] if _orientation(image) > 4 else image.size
    return Picture(size, hashlib.sha256(content).digest(), opener)


def _orientation(image: Image.Image) -> int:
    value = image.getexif().get(_ORIENTATION)
    return value if value in range(1, 9) else 1


def _undecodable(error: Exception) -> RowError:
    reason = "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
    return RowError("damaged_image", f"The image cannot be decoded ({reason}). Replace the file.")
