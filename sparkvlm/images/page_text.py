"""A page's words and their boxes. In Spark they are stored in a private chunk of the page's PNG."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from sparkvlm.core.decoding import Array

_CHUNK = b"spTX"  # the letters' cases tell an image editor that it is private, and unsafe to copy
_FORMAT_VERSION = 2  # version 1 has no angles, sizes or `is_on_top`
_VISIBLE = 16  # the least contrast, out of 255


class Box(NamedTuple):
    """A rectangle, in fractions of the page's width and height from its top left corner."""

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
    def width(self) -> float:
        return self.right - self.left

    @property
    def middle(self) -> float:
        """Between the top and the bottom."""
        return (self.top + self.bottom) / 2

    @property
    def area(self) -> float:
        return self.width * self.height

    def widened(self, margin: float) -> Box:
        return _box((self.left - margin, self.top - margin, self.right + margin, self.bottom + margin))

    def grown(self, across: float, down: float) -> Box:
        """Unlike `widened`, it may go past the page's edges."""
        return Box(self.left - across, self.top - down, self.right + across, self.bottom + down)

    def scaled(self, width: float, height: float) -> Box:
        return Box(self.left * width, self.top * height, self.right * width, self.bottom * height)

    def touches(self, other: Box) -> bool:
        return (
            self.left <= other.right
            and other.left <= self.right
            and self.top <= other.bottom
            and other.top <= self.bottom
        )

    def gap_to(self, other: Box) -> float:
        """The height of the space between the two, which is negative if they overlap."""
        return max(other.top - self.bottom, self.top - other.bottom)

    def holds(self, other: Box) -> bool:
        """Whether the centre of `other` lies inside this box."""
        return (
            self.left < (other.left + other.right) / 2 < self.right
            and self.top < other.top + other.height / 2 < self.bottom
        )

    def is_stacked_with(self, other: Box) -> bool:
        return self.left < other.right and other.left < self.right

    def is_level_with(self, other: Box) -> bool:
        return min(self.bottom, other.bottom) - max(self.top, other.top) > min(self.height, other.height) / 2

    def within(self, shape: Sequence[int], margin: int = 0) -> tuple[slice, slice]:
        """The rows and columns that the box covers in an array of that shape."""
        rows, columns = (
            slice(max(0, int(start * length) - margin), max(0, int(stop * length) + 1 + margin))
            for start, stop, length in ((self.top, self.bottom, shape[0]), (self.left, self.right, shape[1]))
        )
        return rows, columns


class Word(NamedTuple):
    text: str
    box: Box
    style: str = ""  # or "bold" or "code"
    confidence: float = 1.0  # below 1 only from OCR, whose words are not stored in the chunk
    angle: int = 0  # the direction of its line, in degrees clockwise from upright: 0 to 359
    size: float = 0.0  # its font's, as a fraction of the page's longer side; 0 if unknown, as from OCR


def marked_columns(pixels: Array, box: Box) -> Array:
    """For each column of pixels in the box, whether it has more than one colour."""
    inset = box.height / 8  # so that the edge of a redaction bar does not count
    area = pixels[box._replace(top=box.top + inset, bottom=box.bottom - inset).within(pixels.shape)]
    return np.ptp(area, axis=0).max(axis=-1) >= _VISIBLE if area.size else np.zeros(0, bool)


def script_mark(size: float, rise: float, base_size: float) -> str:
    """`^` for a superscript, `_` for a subscript, or nothing. `rise` is how far its baseline is above its base's."""
    if not 0 < size < 0.87 * base_size:
        return ""
    return "^" if rise > 0.2 * base_size else "_" if rise < -0.08 * base_size else ""


def joined(parts: Sequence[tuple[str, str]], between: str) -> str:
    """Join letters or words, each with its `script_mark`, so that 10³ becomes 10^3 and not 103."""
    runs = [(mark, between.join(text for text, _ in run)) for mark, run in itertools.groupby(parts, itemgetter(1))]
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
    annotated: bool = False  # whether form fields, notes or partly covered words show text that `words` lack
    is_on_top: bool = False  # whether the words are known to be painted over the pictures, as a slide's are

    @property
    def is_covered_by_pictures(self) -> bool:
        return sum(box.area for box in self.pictures) > 0.6

    def visible_in(self, page: Image.Image) -> PageText:
        """Without the words that are white on white, blacked out, or off the page."""
        pixels = np.asarray(page)

        def is_visible(word: Word) -> bool:
            if word.text == "|":  # it is as tall as its box, so each column has one colour
                area = pixels[word.box.within(pixels.shape)]
                return bool(area.size and np.ptp(area[len(area) // 2], axis=0).max() >= _VISIBLE)
            return bool(marked_columns(pixels, word.box).any())

        return replace(self, words=list(filter(is_visible, self.words)))

    def as_chunk(self) -> PngImagePlugin.PngInfo:
        info = PngImagePlugin.PngInfo()
        words = [(word.text, word.box, word.style, word.angle, word.size) for word in self.words]
        info.add(_CHUNK, json.dumps([_FORMAT_VERSION, words, self.pictures, self.annotated, self.is_on_top]).encode())
        return info

    @classmethod
    def in_png(cls, image: Any) -> PageText | None:
        """The stored text, or None if the chunk is missing, damaged or of another version."""
        try:
            version, words, pictures, *flags = json.loads(next(c[1] for c in image.private_chunks if c[0] == _CHUNK))
            words = [_word(*stored) for stored in words if stored[0] != ""]
            return cls(words, list(map(_box, pictures)), *flags) if version in (1, _FORMAT_VERSION) else None
        except (StopIteration, ValueError, TypeError, LookupError, OverflowError, RecursionError):
            return None


def _word(text: str, box: Sequence[float], style: str, angle: int = 0, size: float = 0.0) -> Word:
    return Word(str(text), _box(box), str(style), angle=int(angle) % 360, size=min(1.0, max(0.0, size)))


def _box(values: Sequence[float]) -> Box:
    return Box(*(min(1.0, max(0.0, value)) for value in values))
