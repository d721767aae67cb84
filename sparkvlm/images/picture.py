"""A picture whose size is known from its header, and whose pixels are decoded only on demand."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.images import formats, lettering
from sparkvlm.images.colour import to_rgb
from sparkvlm.images.limits import Limits
from sparkvlm.images.memory import room_for
from sparkvlm.images.page_text import PageText

Size = tuple[int, int]  # width, height
_ORIENTATION = 0x0112
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_RAW_MODES = {1: ("L", "L"), 3: ("RGB", "BGR"), 4: ("RGBA", "BGRA")}


@dataclass(frozen=True)
class Pixels:
    """Spark's decoded image: grey, BGR or BGRA bytes, top row first."""

    width: int
    height: int
    channels: int
    data: bytes

    @classmethod
    def or_file(
        cls, width: int | None, height: int | None, channels: int | None, data: bytes | None
    ) -> Pixels | bytes | None:
        """Nothing in Spark's struct says whether its bytes are pixels or a file, so go by their number."""
        if (
            data
            and width
            and height
            and width > 0
            and channels in _RAW_MODES
            and len(data) == width * height * channels
        ):
            return cls(int(width), int(height), int(channels), bytes(data))
        return data

    def image(self) -> Image.Image:
        mode, order = _RAW_MODES[self.channels]
        return Image.frombytes(mode, (self.width, self.height), self.data, "raw", order)


@dataclass(frozen=True)
class Picture:
    size: Size  # upright
    digest: bytes  # of the content
    _decode: Callable[[Size | None], Image.Image]
    # For a page of a PDF, given its decoded picture.
    own_text: Callable[[Image.Image], PageText | None] = lambda _: None

    def rgb(self, shrinking_to: Size | None = None) -> Image.Image:
        """Decode. Given the size it is about to be shrunk to, a large JPEG comes back smaller."""
        return self._decode(shrinking_to)

    def reduced(self, longest: int) -> Image.Image:
        """Decode. A JPEG may come back smaller, but no less than two thirds of that long."""
        scale = min(1.0, longest / 3 / max(self.size))
        return self.rgb((max(1, int(self.size[0] * scale)), max(1, int(self.size[1] * scale))))

    @cached_property
    def printed(self) -> lettering.Print | None:
        try:
            image = self.reduced(lettering.LONGEST_SIDE)
        except RowError:  # it is reported when the pixels are needed
            return None
        found = lettering.find_print(image)
        return found and found._replace(height=found.height * self.size[1] / image.height)


def from_file(data: bytes, digest: bytes, name: str, limits: Limits, frame: int) -> Picture:
    def header() -> Image.Image:
        image = formats.open_header(data, name)
        if frame:
            image.seek(frame)
        return image

    with formats.blaming(data):
        first = header()
        _check(first, limits)
        # Pillow turns a TIFF by itself, and would decode a whole PNG just to look for its EXIF.
        skip = name == "TIFF" or (name == "PNG" and b"eXIf" not in data and b"type exif" not in data)
        turn = 1 if skip else _orientation(first)
        size = _turned(first.size, turn)

    def decode(shrinking_to: Size | None) -> Image.Image:
        with formats.blaming(data):
            image = header()
            if shrinking_to:
                # Twice the target, so that the resize that follows still has detail to filter.
                image.draft(None, _turned((2 * shrinking_to[0], 2 * shrinking_to[1]), turn))
            with _room_for(image):
                return _upright(to_rgb(image, image.info.get("icc_profile")), turn)

    return Picture(size, digest, decode, lambda _: PageText.in_png(header()) if name == "PNG" else None)


def from_image(image: Image.Image, limits: Limits) -> Picture:
    with formats.blaming(b""), _room_for(image):
        _check(image, limits)
        # A picture that the caller has already converted keeps its colours.
        rgb = to_rgb(image, image.info.get("icc_profile") if image.format else None)
        rgb = _upright(rgb, _orientation(image))
        # A copy, since the caller may reuse or close theirs before we come to it.
        rgb = rgb.copy() if rgb is image else rgb
        digest = hashlib.sha256(repr(rgb.size).encode() + rgb.tobytes()).digest()
    return Picture(rgb.size, digest, lambda _: rgb)


def harmless_image() -> bytes:
    """A small PNG, to tell a worker that dies on one row from a worker that dies on any."""
    buffer = io.BytesIO()
    Image.new("RGB", (64, 64), "white").save(buffer, "PNG")
    return buffer.getvalue()


def _room_for(image: Image.Image) -> AbstractContextManager[None]:
    return room_for(*image.size, "RGBA" if "transparency" in image.info else image.mode)


def _check(image: Image.Image, limits: Limits) -> None:
    if not (image.width > 0 and image.height > 0):
        raise RowError("empty_image", "The image has no pixels. Replace it.")
    limits.check_pixels(*image.size)


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError):  # viewers, too, show a picture whose EXIF is broken
        return 1
    return value if value in _TO_UPRIGHT else 1


def _turned(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation > 4 else size


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else image
