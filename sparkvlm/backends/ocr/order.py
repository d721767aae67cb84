"""Puts a page's lines into reading order, by cutting it at its gaps again and again (the XY cut)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from sparkvlm.core.decoding import Array

_PROSE = 12  # the least usual length of a column's lines, in line heights; shorter ones are a table's cells
_SECTION_GAP = 2  # in line heights; columns end at a gap this high that runs across all of them


def rows_in_order(boxes: Array) -> list[list[int]]:
    """From each line's left, top, right and bottom on the upright page, the lines of each row of text."""
    rows, pending = [], [list(range(len(boxes)))] if len(boxes) else []
    while pending:
        lines = pending.pop()
        parts = _columns(boxes, lines)
        parts = parts if len(parts) > 1 else _bands(boxes, lines)
        if len(parts) > 1:
            pending += reversed(parts)
        else:
            rows += _rows(boxes, lines)
    return rows


def _columns(boxes: Array, lines: list[int]) -> list[list[int]]:
    """Cut only between two columns of prose, so that a table or a receipt is read across."""
    parts = _split(boxes, lines, 0)
    prose = [at for at, part in enumerate(parts) if _is_prose(boxes[part])]
    cuts = [0, *prose[1:], len(parts)]
    return [list(itertools.chain(*parts[start:stop])) for start, stop in itertools.pairwise(cuts)]


def _is_prose(boxes: Array) -> bool:
    widths, heights = boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]
    is_long = (widths >= _PROSE * heights) & (widths >= 0.8 * widths.max())
    return is_long.sum() >= max(3, len(boxes) / 4)


def _bands(boxes: Array, lines: list[int]) -> list[list[int]]:
    """Cut across at every gap, but keep together the bands that one gutter runs through."""
    bands: list[list[int]] = []
    height = np.median(boxes[lines, 3] - boxes[lines, 1])
    for part in _split(boxes, lines, 1):
        is_near = bands and boxes[part, 1].min() - boxes[bands[-1], 3].max() < _SECTION_GAP * height
        if is_near and len(_split(boxes, bands[-1] + part, 0)) > 1:
            bands[-1] = bands[-1] + part
        else:
            bands.append(part)
    return bands


def _split(boxes: Array, lines: Sequence[int], axis: int) -> list[list[int]]:
    """At the gaps along x (axis 0) or y. Boxes have margins, so neighbours may overlap a little."""
    parts: list[list[int]] = []
    reach = -np.inf
    for at in sorted(lines, key=lambda at: boxes[at, axis]):
        margin = 0.25 * (boxes[at, 3] - boxes[at, 1])
        if boxes[at, axis] + margin > reach:
            parts.append([])
        parts[-1].append(at)
        reach = max(reach, boxes[at, axis + 2] - margin)
    return parts


def _rows(boxes: Array, lines: list[int]) -> list[list[int]]:
    middles, heights = (boxes[:, 1] + boxes[:, 3]) / 2, boxes[:, 3] - boxes[:, 1]
    rows: list[list[int]] = []
    for at in sorted(lines, key=middles.__getitem__):
        if rows and middles[at] - middles[first := rows[-1][0]] < min(heights[at], heights[first]) / 2:
            rows[-1].append(at)
        else:
            rows.append([at])
    return [sorted(row, key=lambda at: boxes[at, 0]) for row in rows]
