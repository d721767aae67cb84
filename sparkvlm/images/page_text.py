"""A PDF page's own text. It travels with the page's picture, in a chunk of the PNG that other programs ignore."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from sparkvlm.core.decoding import Array

_CHUNK = b"spTX"  # by its letters' cases, a private one that an editor must drop
_FORMAT_VERSION = 1
_VISIBLE = 16  # of 255 levels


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

    def is_level_with(self, other: Box) -> bool:
        return min(self.bottom, other.bottom) - max(self.top, other.top) > min(self.height, other.height) / 2

    def script_after(self, base: Box) -> str:
        """`^` for a superscript, `_` for a subscript, or nothing."""
        if self.height >= 0.87 * base.height:
            return ""
        if base.top < self.bottom < base.bottom - 0.25 * base.height:
            return "^"
        return "_" if self.top < base.bottom < self.bottom - 0.03 * base.height else ""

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


def marked_columns(pixels: Array, box: Box) -> Array:
    """For each column of pixels in the box, whether it has more than one colour."""
    inset = box.height / 8  # clear of the edge of a bar that covers it
    area = pixels[box._replace(top=box.top + inset, bottom=box.bottom - inset).within(pixels.shape)]
    return np.ptp(area, axis=0).max(axis=-1) >= _VISIBLE if area.size else np.zeros(0, bool)


def joined(parts: Sequence[tuple[str, Box]], between: str) -> str:
    """With scripts marked, or ten to the third would read as a hundred and three."""
    marks, base = [], parts[0][1]
    for _, box in parts:
        marks.append(box.script_after(base))
        base = base if marks[-1] else box
    groups = itertools.groupby(zip(marks, parts, strict=True), lambda pair: pair[0])
    runs = [(mark, between.join(text for _, (text, _) in run)) for mark, run in groups]
    whole = ""
    for (mark, text), (_, following) in zip(runs, [*runs[1:], ("", "")], strict=True):
        if mark and any(map(str.isalnum, text)):
            is_plain = re.fullmatch(r"[-\u2212]?\w+\W?", text) and not (between + following)[:1].isalnum()
            whole += mark + (text if is_plain else f"({text})")
        else:
            whole += (whole and between) + text
    return whole


@dataclass(frozen=True)
class PageText:
    words: Sequence[Word]  # in the order that the file draws them
    pictures: Sequence[Box] = ()
    annotated: bool = False  # whether form fields, stamps or notes add text that `words` lack

    def visible_in(self, page: Image.Image) -> PageText:
        """Without the words that are white on white, blacked out, or off the page."""
        pixels = np.asarray(page)
        return replace(self, words=[word for word in self.words if marked_columns(pixels, word.box).any()])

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
