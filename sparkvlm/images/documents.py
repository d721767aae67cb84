"""Opens a file as numbered pages. A PDF or a TIFF may have many; any other image has one."""

from __future__ import annotations

import hashlib
import io
import math
import re
from dataclasses import dataclass, field

from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Reading
from sparkvlm.images import formats, tiff
from sparkvlm.images.limits import Limits
from sparkvlm.images.memory import CompressedImage, room_for
from sparkvlm.images.page_text import PageText
from sparkvlm.images.pdf import Pdf
from sparkvlm.images.picture import Frame, Picture, from_file, from_tiff, pixel_digest
from sparkvlm.images.video.sampling import FrameSampling

_POINTS_PER_INCH = 72


@dataclass(frozen=True)
class Paging:
    mode: str = Reading.pages
    range: str | None = Reading.page_range
    resolution: int = Reading.resolution
    sampling: FrameSampling = field(default_factory=FrameSampling)
    keeps_text: bool = True  # whether a rendered page has its text layer, which takes longer to read than to draw

    def __post_init__(self) -> None:
        self._spans()

    def select(self, count: int) -> list[int]:
        spans = self._spans()
        pages = [page for page in range(1, count + 1) if any(a <= page <= b for a, b in spans)]
        if not pages:
            raise RowError("no_pages", f"None of the {count} page(s) is in the range {self.range}. Widen it.")
        if len(pages) > 1 and self.mode == "single":
            raise RowError(
                "several_pages",
                f"The document has {len(pages)} pages. Set pages to 'each' or 'together', or set a page range.",
            )
        return pages

    def _spans(self) -> list[tuple[int, float]]:
        spans = []
        for part in (self.range or "1-").replace(" ", "").split(","):
            found = re.fullmatch(r"([1-9]\d*)(-(\d*))?", part)
            last = (int(found[3]) if found[3] else math.inf if found[2] else int(found[1])) if found else 0
            if not found or last < int(found[1]):
                raise ValueError(f"A page range counts from 1 and looks like '1-3,7,10-'; got {self.range!r}.")
            spans.append((int(found[1]), last))
        return spans


@dataclass(frozen=True)
class Page:
    """A rendered page of a PDF or of a multi-page TIFF, or a frame of a video."""

    image: CompressedImage
    number: int  # from 1
    text: PageText | None = None  # its visible words; None if it has no text layer that can be read
    frame: Frame | None = None

    def picture(self, limits: Limits) -> Picture:
        limits.check_pixels(*self.image.size)
        image = self.image
        return Picture(image.size, self._digest, lambda _: image.decompress(), lambda _: self.text, self.frame)

    def _digest(self) -> bytes:
        """The digest of the page's PNG. It seeds sampling, so it must be the same with and without Spark."""
        if self.frame:
            return pixel_digest(self.image.decompress())
        with room_for(*self.image.size, "RGB"):
            return hashlib.sha256(_png(self.image.decompress(), self.text)).digest() + b"0"


class Document:
    def __init__(self, data: bytes, paging: Paging, limits: Limits) -> None:
        limits.check_bytes(len(data))
        self._data, self._paging, self._limits = data, paging, limits
        self._digest = hashlib.sha256(data).digest()
        self._pdf = Pdf(data, self._digest, limits.seconds)
        self._format = formats.identify(data)
        with formats.translate_decode_errors(data):
            self._frames = tiff.page_locations(data) if self._format == "TIFF" else []
        if self._format == "PDF":
            self.pages = paging.select(self._pdf.page_count())
        else:
            # A page range applies only to documents. A photo in the same input is always read.
            self.pages = paging.select(len(self._frames)) if len(self._frames) > 1 else [1]
        limits.check_pages(len(self.pages))

    @property
    def needs_rendering(self) -> bool:
        return self._format == "PDF" or len(self._frames) > 1

    def picture(self, page: int) -> Picture:
        digest = self._digest + str(page - 1).encode()
        if self._format == "TIFF":
            return from_tiff(self._data, digest, self._limits, self._frames[page - 1])
        if self._format != "PDF":
            return from_file(self._data, digest, self._format, self._limits)
        scale = self._paging.resolution / _POINTS_PER_INCH
        width, height = (math.ceil(side * scale) for side in self._pdf.page_size(page))
        self._limits.check_pixels(width, height)

        def render(_: object) -> Image.Image:
            with room_for(width, height, "RGB"):
                return self._pdf.render(page, scale)

        def own_text(image: Image.Image) -> PageText | None:
            text = self._pdf.text(page)
            return text and text.visible_in(image)

        digest = self._digest + f"{page}@{scale}".encode()
        return Picture((width, height), digest, render, own_text)

    def pictures(self) -> list[Picture]:
        return [self.picture(page) for page in self.pages]

    def page(self, number: int) -> Page:
        image, text = self._render(number)
        return Page(CompressedImage.of(image), number, text)

    def encoded(self, number: int) -> bytes:
        """The page as Spark stores it: a PNG with the words in a private chunk."""
        return _png(*self._render(number))

    def _render(self, number: int) -> tuple[Image.Image, PageText | None]:
        picture = self.picture(number)
        image = picture.rgb()
        return image, picture.own_text(image) if self._paging.keeps_text else None


def _png(image: Image.Image, text: PageText | None) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, icc_profile=None, pnginfo=text and text.as_chunk())
    return buffer.getvalue()
