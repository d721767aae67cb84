"""Limits on an input's bytes, pixels, pages and rendering time, and on a video's length."""

from __future__ import annotations

from dataclasses import dataclass

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options

_FRAME_PIXELS = 8192 * 8192  # a decoder holds dozens of frames


@dataclass(frozen=True)
class Limits:
    bytes: int = Options.max_image_bytes
    pixels: int = Options.max_image_pixels
    pages: int = Options.max_pages
    seconds: float = Options.render_timeout
    video_bytes: int = Options.max_video_bytes
    video_seconds: float = Options.max_video_seconds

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

    @property
    def frame_pixels(self) -> int:
        return min(self.pixels, _FRAME_PIXELS)

    def check_frame(self, width: int, height: int) -> None:
        if width * height > _FRAME_PIXELS:
            problem = f"The video is {width} x {height}, over {_FRAME_PIXELS:,} pixels. Scale it down."
            raise RowError("too_many_pixels", problem)
        self.check_pixels(width, height)

    def check_video_bytes(self, size: int) -> None:
        if size > self.video_bytes:
            problem = f"The video is over {self.video_bytes:,} bytes. Raise maxVideoBytes (max_video_bytes)."
            raise RowError("too_many_bytes", problem)

    def check_video_seconds(self, duration: float) -> None:
        if duration > self.video_seconds:
            raise RowError(
                "video_too_long",
                f"The video lasts {duration:,.0f} s, over {self.video_seconds:,g}. "
                "Raise maxVideoSeconds (max_video_seconds).",
            )

    def check_pages(self, count: int) -> None:
        if count > self.pages:
            raise RowError(
                "too_many_pages",
                f"The document has {count} pages to read, over {self.pages}. "
                "Raise maxPages (max_pages), or set a page range.",
            )
