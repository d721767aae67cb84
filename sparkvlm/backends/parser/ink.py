"""Finds where a page has ink, and paints known words out of it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array
from sparkvlm.images import lettering
from sparkvlm.images.page_text import Box

# An edge needs a contrast of _ABOVE_NOISE times the paper's noise, clipped to the range _CONTRAST (out of 255).
_ABOVE_NOISE, _CONTRAST = 5, (8, 28)
_SPECK = 3  # cells; the smallest letter touches more
_SPARSE = 0.003  # of the cells; about five words


@dataclass(frozen=True)
class Ink:
    cells: Array  # a coarse grid over the page, true where there is an edge

    @classmethod
    def of(cls, page: Image.Image) -> Ink:
        pixels = np.asarray(_reduced(page).reduce(2))
        pixels = np.pad(pixels, [*((0, 2 + length % 2) for length in pixels.shape[:2]), (0, 0)], "edge")
        rows, columns = ((length - 2) // 2 for length in pixels.shape[:2])
        # The cells overlap by half, so that no edge falls between two.
        near = np.stack([pixels[y::2, x::2][:rows, :columns] for y in range(3) for x in range(3)])
        spread = np.ptp(near, axis=0).max(axis=-1)
        return cls(spread >= np.clip(_ABOVE_NOISE * np.percentile(spread, 10), *_CONTRAST))

    @property
    def is_blank(self) -> bool:
        """Whether there is nothing but specks."""
        padded = np.pad(self.cells, 2)
        around = sum(
            np.roll(padded, step, (0, 1)).astype(np.uint8) for step in itertools.product(range(-2, 3), repeat=2)
        )
        return not np.any(padded & (around > _SPECK + 1))

    @property
    def is_sparse(self) -> bool:
        inner = self.cells[Box(0.04, 0.04, 0.96, 0.96).within(self.cells.shape)]  # clear of a scanner's shadows
        return bool(inner.mean() < _SPARSE)

    def is_marked(self, box: Box) -> bool:
        return not Ink(self.cells[box.within(self.cells.shape, margin=2)]).is_blank


def without(page: Image.Image, boxes: Iterable[Box]) -> Image.Image:
    """The page in grey, with those boxes painted over in the colour of its paper."""
    grey = np.array(_reduced(page.convert("L")))
    paper = np.median(grey[::8, ::8])
    for box in boxes:
        grey[box.within(grey.shape)] = paper
    return Image.fromarray(grey)


def has_letters(grey: Image.Image) -> bool:
    """Whether there may be a word, of any size: several strokes side by side, that are higher than a dashed rule."""
    pixels = np.asarray(grey, np.int16)
    marks = np.abs(pixels - int(np.median(pixels[::8, ::8]))) > 60
    # Down the page the strokes must be closer, or a table's rules would count.
    return _has_strokes(marks[::2], grey.width // 8) or _has_strokes(marks.T[::2], grey.height // 24)


def _has_strokes(marks: Array, span: int) -> bool:
    changes = np.diff(marks, axis=1).cumsum(axis=1, dtype=np.int16)
    is_busy = changes[:, span + 1 :] - changes[:, : -span - 1] >= 10
    return bool((is_busy[:-2] & is_busy[1:-1] & is_busy[2:]).any())


def _reduced(page: Image.Image) -> Image.Image:
    return page.reduce(-(-max(page.size) // (lettering.LONGEST_SIDE * 5 // 4)))
