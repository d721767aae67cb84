"""Opens whatever a user passes as an image."""

from __future__ import annotations

import math
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Reading
from sparkvlm.images import formats, sources
from sparkvlm.images.documents import Document, Page, Paging
from sparkvlm.images.limits import Limits
from sparkvlm.images.picture import Picture, Pixels, from_image
from sparkvlm.images.video.file import VideoFile
from sparkvlm.images.video.sampling import FrameSampling
from sparkvlm.images.video.video import Video

TAR_OFFSET = "_tar_offset"


@dataclass(frozen=True)
class Reader:
    access: sources.Access = field(default_factory=sources.Access)
    paging: Paging = field(default_factory=Paging)
    limits: Limits = field(default_factory=Limits)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Reader:
        """Build one from the keywords of `Model.generate`. Without `allowed_roots`, no path may be read."""

        def given(**names: str) -> dict[str, Any]:
            return {field: options[name] for field, name in names.items() if name in options}

        Reading(**{name: options[name] for name in Reading.declared() if name in options})
        access = given(roots="allowed_roots", hosts="allowed_hosts", timeout="fetch_timeout", retries="fetch_retries")
        limits = given(bytes="max_image_bytes", pixels="max_image_pixels", pages="max_pages", seconds="render_timeout")
        limits |= given(video_bytes="max_video_bytes", video_seconds="max_video_seconds")
        frames = given(fps="fps", key_frames="key_frames", max_frames="max_frames", min_change="min_frame_change")
        paging = given(mode="pages", range="page_range", resolution="resolution")
        return cls(sources.Access(**access), Paging(**paging, sampling=FrameSampling(**frames)), Limits(**limits))

    def row_pictures(self, images: Sequence[object], most: int) -> list[Picture]:
        pictures: list[Picture] = []
        for source in images:
            if max(len(images), len(pictures)) <= most:
                pictures += self.pictures(source, most)
        if max(len(images), len(pictures)) > most:
            raise _too_many(most)
        return pictures

    def one_page(self, images: Sequence[object]) -> Picture:
        picture, *more = (picture for source in images or [None] for picture in self.pictures(source))
        if more:
            raise RowError("several_pages", f"The row has {1 + len(more)} pages. Set the assembler's pages to 'each'.")
        return picture

    def pictures(self, source: object, most: float = math.inf) -> list[Picture]:
        if isinstance(source, Page):
            return [source.picture(self.limits)]
        if isinstance(source, Pixels):
            source = source.image()
        if isinstance(source, Image.Image):
            return [from_image(source, self.limits)]
        document = self.document(source)
        if len(document.pages) > most:  # before a video's frames are decoded
            raise _too_many(most)
        return document.pictures()

    def document(self, source: object) -> Document | Video:
        if isinstance(file := self.read(source), VideoFile):
            return Video(file, self.paging, self.limits)
        return Document(file, self.paging, self.limits)

    def read(self, source: object) -> bytes | VideoFile:
        """A file's bytes or, for a video, the means to read them."""
        found = source if isinstance(source, VideoFile) else self._fetch(source)
        if isinstance(found, bytes) and (container := formats.video_container(found)):
            self.limits.check_bytes(len(found))
            return VideoFile.in_memory(container, found)
        return found

    def _fetch(self, source: object) -> bytes | VideoFile:
        if isinstance(source, RowError):  # an earlier stage could not get the image
            raise source
        if isinstance(source, Mapping):
            return self._read_struct(source)
        if source is None:
            raise RowError("missing_image", "The image is null. Filter such rows out, or fill the column.")
        if isinstance(source, (str, os.PathLike)):
            return sources.read(os.fspath(source), self.access, self.limits)
        if isinstance(source, (bytes, bytearray, memoryview)):
            return bytes(source)
        raise RowError("bad_source", f"An image is a path, a URL, bytes or a PIL image, not {type(source).__name__}.")

    def _read_struct(self, struct: Mapping[str, Any]) -> bytes | VideoFile:
        """Hugging Face's datasets store an image as its bytes or, where those are null, its path."""
        if not is_image_struct(struct):
            fields = ", ".join(map(str, struct))
            raise RowError("bad_source", f"An image's struct has bytes or path, not {fields}. Pass the image's field.")
        data, path, offset = struct.get("bytes"), struct.get("path"), struct.get(TAR_OFFSET)
        if data is None and isinstance(path, str):
            return sources.read(path, self.access, self.limits, None if offset is None else int(offset))
        return self.read(data)


def _too_many(most: float) -> RowError:
    remedy = "Split it, or raise maxImages (max_images). For a video, lower maxFrames (max_frames)."
    return RowError("too_many_images", f"The row has over {most} images or pages. {remedy}")


def is_image_struct(fields: Container[str]) -> bool:
    return "bytes" in fields or "path" in fields


def origin_in(source: object) -> str | None:
    """A name that is safe to show, if the source has one."""
    path = source.get("path") if isinstance(source, Mapping) else source
    return sources.origin_of(os.fspath(path)) if isinstance(path, (str, os.PathLike)) else None


def sources_in(cell: Any) -> list[object]:
    """The images in a table's cell: bytes, a reference, Spark's or Hugging Face's image struct, or an array of them."""
    if isinstance(cell, (list, np.ndarray)):
        return [source for item in cell for source in sources_in(item)]
    if isinstance(cell, Mapping) and "data" in cell and cell.get("bytes") is None:
        return [Pixels.or_file(*(cell.get(key) for key in ("width", "height", "nChannels", "data")))]
    return [cell]
