"""Detects lines of printed text in an image, without reading them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from PIL import Image

LONGEST_SIDE = 2048  # a larger image is shrunk first
_STRIP = 48  # the width of a vertical strip, in pixels; narrow, so that a page may be a few degrees askew
_CONTRAST = 70  # grey levels between ink and paper, at the least
_HEIGHTS = (4, 64)  # the range of a line's height, in pixels
_STROKES = 6  # changes between ink and paper across a strip, on a line's busiest row
_LEAST_PIECES = 24  # a piece is the part of a line in one strip; this is about thirty words


class Print(NamedTuple):
    height: float  # the median height of a line, in pixels
    length: float  # the total length of the lines, in line heights


def find_print(image: Image.Image) -> Print | None:
    """Measure the printed text, or return None if there is little or none.

    The image is cut into vertical strips. In a strip, text is a few rows of sharp strokes between rows of plain paper.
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
    # A vertical rule or a frame causes two changes even in the rows between lines.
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
