"""Finds what is drawn on a page from its pixels: blank areas, table rules, bullets and checkboxes."""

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
_RULE = 0.05  # the shortest table rule, as a fraction of the page's width
_THICKEST, _TALLEST_ROW = 0.007, 0.08  # of the page's height; rules between sections are further apart than rows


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


def has_rulings(rest: Image.Image) -> bool:
    """Whether three horizontal rules have the same ends, as in a table. A shaded row gives only two."""
    steps = np.abs(np.diff(np.asarray(rest, np.int16), axis=0)) >= 12
    # Close the gaps where vertical rules cross the horizontal ones.
    steps = np.pad(np.logical_or.reduce([np.roll(steps, step, 1) for step in range(-3, 4)]), ((0, 0), (1, 1)))
    rows, ends = (found.reshape(-1, 2) for found in np.nonzero(np.diff(steps, axis=1)))
    long = ends[:, 1] - ends[:, 0] >= _RULE * rest.width
    rows, ends = rows[long, 0], ends[long]
    for span in np.unique(ends, axis=0):
        alike = rows[np.abs(ends - span).max(axis=1) <= rest.width / 100]
        gaps = np.diff(alike) / rest.height
        gaps = gaps[gaps > _THICKEST]
        if len(gaps) >= 2 and gaps.min() < _TALLEST_ROW:
            return True
    return False


def mark_before(rest: Image.Image, line: Box, size: float) -> str | None:
    """What is drawn just left of a line: a "bullet", a "box" (a checkbox), or None."""
    side, right = size * rest.height, line.left * rest.width - 1
    area = np.asarray(
        rest.crop(
            (int(right - 2 * side), int(line.top * rest.height) - 2, int(right), int(line.bottom * rest.height) + 2)
        )
    )
    if right < 2 * side or area.size < 16:
        return None
    rows, columns = np.nonzero(np.abs(area - np.median(area)) > 60)
    if not len(rows) or not columns.min() or not 0.6 < (np.ptp(rows) + 1) / (np.ptp(columns) + 1) < 1.6:
        return None
    return "bullet" if np.ptp(rows) < 0.45 * side else "box"


def _reduced(page: Image.Image) -> Image.Image:
    return page.reduce(-(-max(page.size) // (lettering.LONGEST_SIDE * 5 // 4)))
