"""A PDF page's own text. It travels with the page's picture, in a chunk of the PNG that other programs ignore."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

_CHUNK = b"spTX"  # by its letters' cases, a private one that an editor must drop
_FORMAT_VERSION = 1
_VISIBLE = 16  # grey levels


class Box(NamedTuple):
    """In shares of the page's width and height, from its top left corner."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, boxes: Sequence[Box]) -> Box:
        left, top, right, bottom = zip(*boxes, strict=True)
        return cls(min(left), min(top), max(right), max(bottom))

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return (self.right - self.left) * self.height

    def widened(self, margin: float) -> Box:
        return _box((self.left - margin, self.top - margin, self.right + margin, self.bottom + margin))

    def holds(self, other: Box) -> bool:
        """Its middle, at least."""
        return (
            self.left < (other.left + other.right) / 2 < self.right
            and self.top < other.top + other.height / 2 < self.bottom
        )

    def is_stacked_with(self, other: Box) -> bool:
        return self.left < other.right and other.left < self.right

    def is_raised_after(self, before: Box) -> bool:
        """Whether it is a superscript. Unmarked, ten to the third would read as a hundred and three."""
        return self.height < 0.85 * before.height and before.top < self.bottom < before.bottom - 0.25 * before.height

    def within(self, shape: Sequence[int], margin: int = 0) -> tuple[slice, slice]:
        """Its rows and columns in an array of that shape."""
        rows, columns = (
            slice(max(0, int(start * length) - margin), max(0, int(stop * length) + 1 + margin))
            for start, stop, length in ((self.top, self.bottom, shape[0]), (self.left, self.right, shape[1]))
        )
        return rows, columns


class Word(NamedTuple):
    text: str
    box: Box
    style: str = ""  # or "bold" or "code"


@dataclass(frozen=True)
class PageText:
    words: Sequence[Word]  # in the order that the file draws them
    pictures: Sequence[Box] = ()
    annotated: bool = False  # whether form fields, stamps or notes add text that `words` lack

    def visible_in(self, page: Image.Image) -> PageText:
        """Without the words that are white on white, blacked out, or off the page."""
        grey = np.asarray(page.convert("L"))

        def shows(box: Box) -> bool:
            inset = box.height / 8  # clear of the edge of a bar that covers it
            area = grey[box._replace(top=box.top + inset, bottom=box.bottom - inset).within(grey.shape)]
            return bool(area.size and np.ptp(area) >= _VISIBLE)

        return replace(self, words=[word for word in self.words if shows(word.box)])

    def as_chunk(self) -> PngImagePlugin.PngInfo:
        info = PngImagePlugin.PngInfo()
        info.add(_CHUNK, json.dumps([_FORMAT_VERSION, self.words, self.pictures, self.annotated]).encode())
        return info

    @classmethod
    def in_png(cls, image: Any) -> PageText | None:
        """None too if the chunk is of another version, or damaged. The page is then read like a scan."""
        try:
            version, words, pictures, annotated = json.loads(next(c[1] for c in image.private_chunks if c[0] == _CHUNK))
            words = [Word(str(text), _box(box), str(style)) for text, box, style in words if text != ""]
            return cls(words, list(map(_box, pictures)), annotated) if version == _FORMAT_VERSION else None
        except (StopIteration, ValueError, TypeError, RecursionError):
            return None


def _box(values: Sequence[float]) -> Box:
    return Box(*(min(1.0, max(0.0, value)) for value in values))
