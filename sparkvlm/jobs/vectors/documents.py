"""Tells a document's vector from a photo's. An embedder cannot read, so to it two invoices of one firm are copies."""

from __future__ import annotations

import io
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sparkvlm.core.decoding import Array
from sparkvlm.core.request import Request

_DOCUMENTS = ("a scanned document", "a page of printed text", "an invoice", "a receipt", "a form")
_PHOTOS = ("a photo", "a photo of an object", "a photo of a product", "a drawing")
_WORDS = ("the", "total", "of", "invoice", "date", "and", "amount", "number", "section", "with", "payment", "results")
# Each is between the highest lead of a photo and the lowest of a document, under SigLIP and under DINOv2.
_LEAD_BY_TEXTS, _LEAD_BY_PAGES = 0.02, 0.22


@dataclass(frozen=True)
class DocumentDetector:
    """A vector is a document's if it is more similar, by `lead`, to one of `documents` than to any of `photos`."""

    documents: Array
    photos: Array
    lead: float

    @classmethod
    def of(cls, embed: Callable[[Sequence[Request]], Array], reads_texts: bool) -> DocumentDetector:
        if reads_texts:
            documents, photos = (embed([Request(text) for text in texts]) for texts in (_DOCUMENTS, _PHOTOS))
            return cls(documents, photos, _LEAD_BY_TEXTS)
        prose, invoice, receipt = _page(850, 45, 12, 0), _page(850, 12, 2, 3), _page(420, 32, 2, 1)
        documents = embed([Request(None, [page]) for page in (prose, invoice, receipt)])
        return cls(documents, np.zeros_like(documents), _LEAD_BY_PAGES)

    def __call__(self, vectors: Array) -> Array:
        return (vectors @ self.documents.T).max(axis=1) - (vectors @ self.photos.T).max(axis=1) > self.lead


def _page(width: int, lines: int, words: int, amounts: int) -> bytes:
    """A made-up page, with that many words and amounts on each line."""
    page, rng = Image.new("L", (width, 1100), 255), random.Random(0)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(17)
    for line in range(lines):
        top = 80 + line * min(36, 940 // lines)
        draw.text((60, top), " ".join(rng.choices(_WORDS, k=words)).capitalize(), 0, font)
        for column in range(amounts):
            draw.text((width - 130 - 140 * column, top), f"{rng.random() * 500:.2f}", 0, font)
    page.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
