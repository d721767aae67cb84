"""Opens whatever a user passes as an image."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.images import sources
from sparkvlm.images.documents import Document, Paging
from sparkvlm.images.limits import Limits
from sparkvlm.images.picture import Picture, Pixels, from_image


@dataclass(frozen=True)
class Reader:
    access: sources.Access = field(default_factory=sources.Access)
    paging: Paging = field(default_factory=Paging)
    limits: Limits = field(default_factory=Limits)

    def pictures(self, source: object) -> list[Picture]:
        if isinstance(source, Pixels):
            source = source.image()
        if isinstance(source, Image.Image):
            return [from_image(source, self.limits)]
        document = self.document(source)
        return [document.picture(page) for page in document.pages]

    def document(self, source: object) -> Document:
        return Document(self.read(source), self.paging, self.limits)

    def read(self, source: object) -> bytes:
        if isinstance(source, RowError):  # an earlier stage could not get the image
            raise source
        if source is None:
            raise RowError("missing_image", "The image is null. Filter such rows out, or fill the column.")
        if isinstance(source, (str, os.PathLike)):
            return sources.read(os.fspath(source), self.access, self.limits)
        if isinstance(source, (bytes, bytearray, memoryview)):
            return bytes(source)
        raise RowError("bad_source", f"An image is a path, a URL, bytes or a PIL image, not {type(source).__name__}.")
