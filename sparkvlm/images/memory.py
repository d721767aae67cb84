"""Keeps decoded images from running a worker out of memory."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from PIL import Image

from sparkvlm.core import hardware
from sparkvlm.core.errors import RowError

_LARGE = 16_000_000  # pixels; smaller images are not checked, since any worker that runs a model can decode them
# Peak bytes per pixel to decode, rotate and convert. Transparency and more than 8 bits take further copies.
_PLAIN_BYTES, _OTHER_BYTES = 9, 14
_STRIP_ROWS = 128
_one_at_a_time = threading.RLock()


@dataclass(frozen=True)
class CompressedImage:
    """RGB pixels, compressed without loss. A decoded page takes 8 MB, and a backend may queue hundreds of pages."""

    size: tuple[int, int]
    _strips: tuple[bytes, ...] = field(repr=False)  # so that a huge image is never copied whole

    @classmethod
    def of(cls, image: Image.Image) -> CompressedImage:
        from imagecodecs import zstd_encode

        width, height = image.size
        boxes = ((0, top, width, min(top + _STRIP_ROWS, height)) for top in range(0, height, _STRIP_ROWS))
        with room_for(width, min(_STRIP_ROWS, height), "RGB"):
            return cls(image.size, tuple(zstd_encode(image.crop(box).tobytes(), 1) for box in boxes))

    def decompress(self) -> Image.Image:
        from imagecodecs import zstd_decode

        with room_for(*self.size, "RGB"):
            image = Image.new("RGB", self.size)
            for index, data in enumerate(map(zstd_decode, self._strips)):
                strip = Image.frombytes("RGB", (image.width, len(data) // (3 * image.width)), data)
                image.paste(strip, (0, index * _STRIP_ROWS))
            return image


@contextlib.contextmanager
def room_for(width: int, height: int, mode: str, more_bytes: int = 0) -> Iterator[None]:
    """Decode large images one at a time, and raise RowError if one does not fit in memory.

    The image must have passed `Limits.check_pixels`, since this lifts Pillow's own pixel limit. `more_bytes` is what
    each pixel takes before it is converted to `mode`.
    """
    if width * height * (1 + more_bytes / _OTHER_BYTES) <= min(_LARGE, Image.MAX_IMAGE_PIXELS or _LARGE):
        yield
        return
    with _one_at_a_time:
        needed = width * height * (more_bytes + (_PLAIN_BYTES if mode in ("1", "L", "RGB") else _OTHER_BYTES))
        free = hardware.worker_memory()
        error = RowError(
            "too_many_pixels",
            f"The image is {width} x {height}, which takes about {needed / 1e9:.1f} GB to decode, and this worker has "
            f"{free / 1e9:.1f} GB free. Shrink it (for a PDF, lower the resolution), or give workers more memory.",
        )
        if needed > free:
            raise error
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        except MemoryError:
            raise error from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit
