"""Finds lines of print in a picture, without reading them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PIL import Image

LONGEST_SIDE = 2048  # a larger picture is looked at reduced
_STRIP = 48  # pixels across; so narrow that a page may be a few degrees askew
_CONTRAST = 70  # grey levels between ink and paper, at the least
_HEIGHTS = (4, 64)
_STROKES = 6  # changes between ink and paper across a strip, on a line's busiest row
_LEAST_PIECES = 24  # of lines, each a strip wide: about thirty words


class Print(NamedTuple):
    height: float  # of its usual line, in pixels
    length: float  # of all its lines, in those heights


def find_print(image: Image.Image) -> Print | None:
    """None if the picture has few lines of print, or none.

    A piece of a line is a few rows of sharp strokes, between rows of plain paper.
    """
    factor = -(-max(image.size) // LONGEST_SIDE)
    grey = np.asarray(image.convert("L").reduce(factor))
    rows, strips = len(grey), grey.shape[1] // _STRIP
    if not strips:
        return None
    cells = grey[:, : strips * _STRIP].reshape(rows, strips, _STRIP).swapaxes(0, 1).reshape(-1, _STRIP)
    low, high = cells.min(axis=1), cells.max(axis=1)
    spread = high - low
    strokes = np.count_nonzero(np.diff(cells > (low + spread // 2)[:, None]), axis=1)
    # A ruling or a frame crosses the paper between lines in two changes.
    inked = (spread >= _CONTRAST // 2) & (strokes > 2)
    inked[::rows] = inked[-1] = False
    starts, stops = (np.flatnonzero(np.diff(inked)) + 1).reshape(-1, 2).T
    if not len(starts):
        return None
    sharpest, busiest = (np.maximum.reduceat(values * inked, starts) for values in (spread, strokes))
    # Foliage and fur have strokes too, but no plain rows beside them.
    plain = np.minimum.reduce([spread[np.clip(starts - step, 0, None)] for step in (1, 2, 3, 4, 5, 6)])
    plain = np.maximum(plain, np.minimum.reduce([spread.take(stops + step, mode="clip") for step in range(6)]))
    heights = stops - starts
    is_print = (sharpest >= _CONTRAST) & (busiest >= _STROKES) & (plain < sharpest // 5)
    heights = heights[is_print & (_HEIGHTS[0] <= heights) & (heights <= _HEIGHTS[1])]
    if len(heights) < _LEAST_PIECES:
        return None
    height = float(np.median(heights))
    return Print(height * factor, len(heights) * _STRIP / height)
