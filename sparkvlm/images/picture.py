"""A picture whose size is known from its header, and whose pixels are decoded only on demand."""

from __future__ import annotations

import hashlib
import io
import json
import struct
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import numpy as np
from PIL import Image, PngImagePlugin

from sparkvlm.core.errors import RowError
from sparkvlm.images import formats, lettering
from sparkvlm.images.colour import to_rgb
from sparkvlm.images.levels import to_8_bits
from sparkvlm.images.limits import Limits
from sparkvlm.images.memory import room_for
from sparkvlm.images.page_text import PageText
from sparkvlm.images.repair import repaired
from sparkvlm.images.tiff import PageLocation, TiffPage

T = TypeVar("T")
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
_PNG_HEADER = 33  # bytes: the signature and the first chunk
_FRAME_CHUNK = b"spFR"  # private, and unsafe for an image editor to copy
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
        """Spark's image struct holds either raw pixels or an encoded file. Only the data's length tells which."""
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
class Frame:
    """Where in its video a picture comes from."""

    seconds: float  # when a player shows it
    duration: float  # of the whole clip, in seconds
    number: int  # from 1, among the frames that were kept of its clip

    def as_png(self, image: Image.Image) -> bytes:
        """The frame as Spark stores it: a PNG that has these fields in a private chunk."""
        from imagecodecs import PNG, png_encode

        # With one filter and no search for matches, it is over twice as fast as Pillow, and no larger.
        png = png_encode(np.asarray(image), level=1, strategy=zlib.Z_RLE, filter=PNG.FILTER.UP)
        buffer = io.BytesIO()
        PngImagePlugin.putchunk(buffer, _FRAME_CHUNK, json.dumps(astuple(self)).encode())
        return b"".join([png[:_PNG_HEADER], buffer.getvalue(), png[_PNG_HEADER:]])

    @classmethod
    def in_png(cls, image: Any) -> Frame | None:
        try:
            seconds, duration, number = json.loads(next(c[1] for c in image.private_chunks if c[0] == _FRAME_CHUNK))
            frame = cls(float(seconds), float(duration), int(number))
        except (StopIteration, ValueError, TypeError, OverflowError, RecursionError):
            return None
        return frame if 0 <= frame.seconds < 1e9 and 0 <= frame.duration < 1e9 else None


@dataclass(frozen=True)
class Picture:
    size: Size  # after EXIF rotation
    _digest: bytes | Callable[[], bytes]  # a function, if it is costly to compute
    _decode: Callable[[Size | None], Image.Image]
    # Given the decoded image, returns a PDF page's visible text. For any other picture it returns None.
    own_text: Callable[[Image.Image], PageText | None] = lambda _: None
    frame: Frame | None = None

    @cached_property
    def digest(self) -> bytes:
        """Identifies the content, for the feature and prefix caches and for seeded sampling."""
        return self._digest() if callable(self._digest) else self._digest

    def rgb(self, shrinking_to: Size | None = None) -> Image.Image:
        """Decode. If the caller will shrink it to `shrinking_to`, a large JPEG may be decoded at a reduced size."""
        return self._decode(shrinking_to)

    def reduced(self, longest: int) -> Image.Image:
        """Decode. A large JPEG may come back smaller, but with a longer side of at least two thirds of `longest`."""
        scale = min(1.0, longest / 3 / max(self.size))
        return self.rgb((max(1, int(self.size[0] * scale)), max(1, int(self.size[1] * scale))))

    def keeping_pixels(self) -> Picture:
        """A copy that decodes each size once, and holds the pixels for as long as it lives."""
        return replace(self, _decode=cache(self._decode))

    @cached_property
    def printed(self) -> lettering.Print | None:
        try:
            image = self.reduced(lettering.LONGEST_SIDE)
        except RowError:  # it is reported when the pixels are needed
            return None
        found = lettering.find_print(image)
        return found and found._replace(height=found.height * self.size[1] / image.height)


def from_file(data: bytes, digest: bytes, name: str, limits: Limits) -> Picture:
    def opened(use: Callable[[Image.Image], T]) -> T:
        with formats.translate_decode_errors(data):
            try:
                return use(formats.open_header(data, name))
            except (OSError, SyntaxError, ValueError, struct.error) as error:
                if isinstance(error, RowError) or (whole := repaired(data, name)) is None:
                    raise
                return use(formats.open_header(whole, name))

    def measured(image: Image.Image) -> tuple[Size, int]:
        _check(image.size, limits)
        # Pillow would decode a whole PNG just to look for its EXIF.
        skip = name == "PNG" and b"eXIf" not in data and b"type exif" not in data
        return image.size, 1 if skip else _orientation(image)

    size, turn = opened(measured)

    def decode(shrinking_to: Size | None, image: Image.Image) -> Image.Image:
        if shrinking_to:
            # Twice the target, so that the resize that follows still has detail to filter.
            image.draft(None, _oriented_size((2 * shrinking_to[0], 2 * shrinking_to[1]), turn))
        with _room_for(image):
            return _upright(to_rgb(_rescaled_if_dark(image, data), image.info.get("icc_profile")), turn)

    def own_text(_: Image.Image) -> PageText | None:
        return opened(PageText.in_png) if name == "PNG" else None

    def decoded(shrinking_to: Size | None) -> Image.Image:
        return opened(partial(decode, shrinking_to))

    frame = opened(Frame.in_png) if name == "PNG" and _FRAME_CHUNK in data[: formats.HEAD] else None
    identity = (lambda: pixel_digest(decoded(None))) if frame else digest
    return Picture(_oriented_size(size, turn), identity, decoded, own_text, frame)


def from_tiff(data: bytes, digest: bytes, limits: Limits, location: PageLocation) -> Picture:
    with formats.translate_decode_errors(data):
        page = TiffPage(data, location)
        _check(page.size, limits)
        _check(page.square_size, limits)
        size = _oriented_size(page.square_size, page.orientation if page.orientation in _TO_UPRIGHT else 1)

    def by_pillow() -> Image.Image | None:
        """Pillow reads old compressions and colour spaces that tifffile cannot, and applies the orientation."""
        try:
            image = formats.open_header(data, "TIFF")
            image.seek(location.index)
            _check(image.size, limits)
            return to_rgb(image, page.profile)
        except (OSError, SyntaxError, ValueError, KeyError):
            return None

    def decode(_: Size | None) -> Image.Image:
        with formats.translate_decode_errors(data), room_for(*size, "RGB"):
            if not page.is_plain or (image := by_pillow()) is None:
                with room_for(*page.size, "RGBA", page.pixel_bytes):
                    image = _upright(to_rgb(page.decode(), page.profile), page.orientation)
            return image if image.size == size else image.resize(size, Image.Resampling.BICUBIC)

    return Picture(size, digest, decode)


def from_image(image: Image.Image, limits: Limits) -> Picture:
    with formats.translate_decode_errors(b""), _room_for(image):
        _check(image.size, limits)
        # A picture that the caller has already converted keeps its colours.
        rgb = to_rgb(image, image.info.get("icc_profile") if image.format else None)
        rgb = _upright(rgb, _orientation(image))
        # A copy, since the caller may reuse or close theirs before it is used.
        rgb = rgb.copy() if rgb is image else rgb
        digest = pixel_digest(rgb)
    return Picture(rgb.size, digest, lambda _: rgb)


def pixel_digest(image: Image.Image) -> bytes:
    return hashlib.sha256(repr(image.size).encode() + image.tobytes()).digest()


def harmless_image() -> bytes:
    """A small PNG, to tell a worker that dies on one row from a worker that dies on any."""
    buffer = io.BytesIO()
    Image.new("RGB", (64, 64), "white").save(buffer, "PNG")
    return buffer.getvalue()


def _room_for(image: Image.Image) -> AbstractContextManager[None]:
    return room_for(*image.size, "RGBA" if "transparency" in image.info else image.mode)


def _rescaled_if_dark(image: Image.Image, data: bytes) -> Image.Image:
    """Pillow keeps only the high byte of a colour PNG's 16 bits, which is next to nothing if they hold 12."""
    if image.format != "PNG" or data[24:26] != b"\x10\x02" or "transparency" in image.info:
        return image
    if np.asarray(image).max() >= 64:
        return image
    import imagecodecs

    return Image.fromarray(to_8_bits(imagecodecs.png_decode(data)))


def _check(size: Size, limits: Limits) -> None:
    if min(size) <= 0:
        raise RowError("empty_image", "The image has no pixels. Replace it.")
    limits.check_pixels(*size)


def _orientation(image: Image.Image) -> int:
    try:
        value = image.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError, struct.error):  # viewers, too, show a picture whose EXIF is broken
        return 1
    return value if value in _TO_UPRIGHT else 1


def _oriented_size(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation > 4 else size


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else image
