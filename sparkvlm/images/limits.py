"""Limits on an input's bytes, pixels, pages and rendering time."""

from __future__ import annotations

from dataclasses import dataclass

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options


@dataclass(frozen=True)
class Limits:
    bytes: int = Options.max_image_bytes
    pixels: int = Options.max_image_pixels
    pages: int = Options.max_pages
    seconds: float = Options.render_timeout

    def check_bytes(self, size: int) -> None:
        if size > self.bytes:
            raise self.too_many_bytes()

    def too_many_bytes(self) -> RowError:
        return RowError(
            "too_many_bytes", f"The file is over {self.bytes:,} bytes. Raise maxImageBytes (max_image_bytes)."
        )

    def check_pixels(self, width: int, height: int) -> None:
        if width * height > self.pixels:
            raise RowError(
                "too_many_pixels",
                f"The image is {width} x {height}, over {self.pixels:,} pixels. "
                "Raise maxImagePixels (max_image_pixels), or for a PDF lower the resolution.",
            )

    def check_pages(self, count: int) -> None:
        if count > self.pages:
            raise RowError(
                "too_many_pages",
                f"The document has {count} pages to read, over {self.pages}. "
                "Raise maxPages (max_pages), or set a page range.",
            )
