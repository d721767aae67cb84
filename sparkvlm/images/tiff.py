"""Lists a TIFF's pages, and decodes those that Pillow cannot read or would misread."""

from __future__ import annotations

import io
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import RowError
from sparkvlm.images.levels import to_8_bits

_MODES = {"MINISWHITE": "L", "MINISBLACK": "L", "PALETTE": "L", "RGB": "RGB", "SEPARATED": "CMYK", "YCBCR": "YCbCr"}
_JPEG = (6, 7, 33007, 34892)  # compressions whose decoder turns YCbCr into RGB
_PREMULTIPLIED, _ALPHA = 1, 2  # what an extra sample is
_MIN_ASPECT, _MAX_ASPECT = 1.02, 4.2  # of a pixel; below, it is square, and above, the resolution tags are wrong


@dataclass(frozen=True)
class PageLocation:
    """Where in the file a page is: a directory, or one of its sub-directories."""

    index: int
    sub: int | None = None


def page_locations(data: bytes) -> list[PageLocation]:
    """Locate each page. Thumbnails and masks are skipped."""
    file, pages, others = _open(data), [], []
    for index, page in enumerate(file.pages):
        versions = [(page, PageLocation(index))]
        if page.is_reduced:
            versions += [(sub, PageLocation(index, at)) for at, sub in enumerate(page.pages or ())]
        best, location = max(versions, key=lambda pair: (not pair[0].is_reduced, _area(pair[0])))
        pages += [] if best.is_reduced or best.is_mask else [location]
        others.append((_area(best), location))
    # tifffile stops without complaint where the list of pages breaks off.
    if not others or struct.unpack_from(file.tiff.offsetformat, data, file.pages.next_page_offset)[0]:
        raise ValueError("it is truncated")
    return pages or [max(others, key=lambda pair: pair[0])[1]]


class TiffPage:
    def __init__(self, data: bytes, location: PageLocation) -> None:
        page = _open(data).pages[location.index]
        self._page = page = page if location.sub is None else page.pages[location.sub]
        self._length = len(data)
        self.size = int(page.imagewidth), int(page.imagelength)
        self.orientation = int(page.tags.valueof(274, 1))
        self.profile = page.tags.valueof(34675)
        self.is_plain = location.sub is None and page.sampleformat == 1 and np.max(page.bitspersample) <= 8
        self.pixel_bytes = int(page.samplesperpixel) * (8 + getattr(page.dtype, "itemsize", 8))  # while decoding
        if page.imagedepth > 1:
            raise _unsupported("is a volume")

    @property
    def square_size(self) -> tuple[int, int]:
        """The size once its pixels are made square. A fax's pixels are often twice as high as wide."""
        across, down = (_ratio(self._page.tags.valueof(tag)) for tag in (282, 283))
        finest, (width, height) = max(across, down), self.size
        if not _MIN_ASPECT * min(across, down) < finest <= _MAX_ASPECT * min(across, down):
            return self.size
        return round(width * finest / across), round(height * finest / down)

    def decode(self) -> Image.Image:
        page = self._page
        kind = getattr(page.photometric, "name", str(page.photometric))
        if kind not in _MODES:
            raise _unsupported(f"has colours of the kind {kind}")
        mode = "RGB" if kind == "YCBCR" and page.compression in _JPEG else _MODES[kind]
        samples, count = self._samples(), Image.getmodebands(mode)
        bits = page.bitspersample if isinstance(page.bitspersample, int) else 0
        if kind == "PALETTE":
            mode, colours = "RGB", to_8_bits(page.colormap.T)[samples[..., 0].astype(np.intp)]
        else:
            no_data = page.nodata if 42113 in page.tags else None
            colours = to_8_bits(samples[..., :count], bits, no_data, fill=kind not in ("SEPARATED", "YCBCR"))
        image = Image.frombytes(mode, self.size, (255 - colours if kind == "MINISWHITE" else colours).tobytes())
        extra = [(count + at, use) for at, use in enumerate(page.extrasamples) if use in (_PREMULTIPLIED, _ALPHA)]
        if not extra:
            return image
        at, use = extra[0]
        alpha = Image.fromarray(to_8_bits(samples[..., at], bits))
        image = image if mode == "L" else image.convert("RGB")
        with_alpha = Image.merge(image.mode + ("a" if use == _PREMULTIPLIED else "A"), [*image.split(), alpha])
        return with_alpha.convert(f"{image.mode}A")

    def _samples(self) -> Array:
        """The raw samples, as [height, width, samples]."""
        page = self._page
        if any(
            start + count > self._length for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)
        ):
            raise ValueError("it is truncated")
        if page.dtype is None:
            raise _unsupported(f"has samples of {page.bitspersample} bits")
        planes = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]
        return np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)


def _open(data: bytes) -> Any:
    import tifffile

    # In these microscopy formats tifffile would skip or invent directories.
    return tifffile.TiffFile(io.BytesIO(data), is_lsm=False, is_ndpi=False, is_scanimage=False)


def _area(page: Any) -> int:
    return page.imagewidth * page.imagelength


def _ratio(rational: Any) -> float:
    return rational[0] / rational[1] if isinstance(rational, tuple) and rational[1] else 0


def _unsupported(what: str) -> RowError:
    return RowError("unsupported_image", f"The TIFF {what}, which is not supported. Export it as an RGB picture.")
