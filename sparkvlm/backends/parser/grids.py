"""Detects a table in a page's text layer, from how the words line up."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from sparkvlm.backends.parser.layout import Line, is_marker
from sparkvlm.images.page_text import Box

_CELL_WORDS = 4
_MIN_GUTTER = 0.3  # line heights; a little more than a space


def has_table(lines: Sequence[Line], aspect: float) -> bool:
    rows: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: line.box.top + line.box.bottom):
        if rows and rows[-1][0].box.is_level_with(line.box):
            rows[-1].append(line)
        else:
            rows.append([line])
    threes = (rows[at : at + 3] for at in range(len(rows) - 2))
    return (
        _has_cells(rows)
        or any(itertools.starmap(_are_short_and_stacked, itertools.pairwise(rows)))
        or any(_share_gutters(three, aspect) for three in threes)
    )


def _has_cells(rows: Sequence[Sequence[Line]]) -> bool:
    """Whether short pieces of text stand beside others, on several rows. Columns of prose have long ones."""
    cells = [[line.box for line in row if len(line.words) <= _CELL_WORDS and len(row) > 1] for row in rows]
    for at, boxes in enumerate(cells):
        # Rows may lie between, where a cell's text takes several lines.
        below = [others for others in cells[at + 1 : at + 7] if others]
        counts = [sum(any(map(box.is_stacked_with, others)) for box in boxes) for others in below]
        adjacent = len(below) > 1 and cells[at + 1] and cells[at + 2]
        if any(count >= 3 for count in counts) or sum(count >= (1 if adjacent else 2) for count in counts) >= 2:
            return True
    return False


def _are_short_and_stacked(upper: Sequence[Line], lower: Sequence[Line]) -> bool:
    """Whether two close rows look like a table: only short pieces, one above another, and digits in the lower row."""
    lines = [*upper, *lower]
    if len(lines) < 3 or any(len(line.words) > _CELL_WORDS for line in lines):
        return False
    near = lower[0].box.top - upper[0].box.bottom < 2 * upper[0].size
    stacked = any(a.box.is_stacked_with(b.box) for a in upper for b in lower)
    return near and stacked and any(character.isdecimal() for line in lower for character in line.text)


def _share_gutters(rows: Sequence[Sequence[Line]], aspect: float) -> bool:
    """Whether most gaps between words run straight down through the rows, as in a table with tight cells."""
    boxes = [sorted(word.box for line in row for word in line.words if not is_marker(word)) for row in rows]
    if min(map(len, boxes)) < 3:
        return False
    every, gutters = sorted(itertools.chain(*boxes)), 0
    right, least = every[0].right, _MIN_GUTTER * rows[0][0].size / aspect
    for box in every[1:]:
        gutters += box.left - right >= least and all(_spans(row, right) for row in boxes)
        right = max(right, box.right)
    return gutters >= 2 and 2 * gutters >= max(map(len, boxes))


def _spans(row: Sequence[Box], place: float) -> bool:
    return row[0].left < place < row[-1].right
