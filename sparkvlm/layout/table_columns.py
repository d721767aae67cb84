"""Finds a table's columns, and which of them each piece of text is in."""

from __future__ import annotations

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.images.page_text import Box
from sparkvlm.layout.lines import Line, Span, box_around

Cells = dict[int, list[Span]]  # by column
_MOST_COLUMNS = 100
_AMOUNT = re.compile(r"\d[.,]\d")  # is never repeated, though the first row is taken for a header


@dataclass(frozen=True)
class TableColumns:
    cuts: Sequence[float]  # between them
    extents: Sequence[tuple[float, float]]  # of the print in each
    is_ruled: bool  # whether a vertical rule parts each from the next

    @classmethod
    def of(cls, lines: Sequence[Line], header: int, uprights: Sequence[Box]) -> TableColumns:
        """The first `header` lines are the header."""
        walls = _walls(lines, uprights)
        cuts = _without_bare_headings(_between_walls(_cuts(lines), walls, lines), walls, lines, header)
        inside: dict[int, list[Box]] = defaultdict(list)
        for box in (span.box for line in lines if len(line.spans) > 1 for span in line.spans):
            if (column := bisect.bisect(cuts, box.left)) == bisect.bisect(cuts, box.right):
                inside[column].append(box)
        extents = [Box.around(inside[column])[::2] for column in sorted(inside)] or [(0.0, 0.0)]
        gaps = [(a[1], b[0]) for a, b in itertools.pairwise(extents)]
        cuts = [next((wall for wall in walls if a <= wall <= b), (a + b) / 2) for a, b in gaps]
        return cls(cuts, [(a, b) for a, b in extents], set(cuts) <= set(walls))

    def __len__(self) -> int:
        return len(self.extents)

    def under(self, box: Box) -> list[int]:
        """The columns that the box lies over, or else the nearest."""
        slack = box.height / 4
        found = [
            at for at, (start, stop) in enumerate(self.extents) if box.left + slack < stop and start < box.right - slack
        ]
        return found or [bisect.bisect(self.cuts, box.left + box.width / 2)]

    def cells(self, line: Line, is_header: bool) -> Cells:
        cells: Cells = defaultdict(list)
        for whole in line.spans:
            may_part = len(line.spans) > 1 or (is_header and len(whole.tokens) == len(self.under(whole.box)))
            for span in self._parts(whole, is_header) if may_part else [whole]:
                columns = self.under(span.box)
                own = columns[-1:] if span.is_figure else columns[:1]
                for column in columns if is_header and not _AMOUNT.search(span.plain) else own:
                    cells[column].append(span)
        return cells

    def spanning(self, line: Line, rules: Sequence[Box]) -> Cells:
        """An upper line of the header. A short rule under a heading shows which columns it is over."""
        cells: Cells = defaultdict(list)
        for span in line.spans:
            box = span.box
            for rule in rules:
                is_under = 0 < rule.top - box.middle < 1.2 * span.size and rule.is_stacked_with(box)
                is_own = is_under and sum(rule.is_stacked_with(other.box) for other in line.spans) == 1
                if is_own and rule.left > self.extents[0][1]:
                    box = box._replace(left=min(box.left, rule.left), right=max(box.right, rule.right))
            for column in self.under(box)[: 1 if _AMOUNT.search(span.plain) else None]:
                cells[column].append(span)
        return cells

    def wraps(self, column: int, upper: Span, lower: Span) -> bool:
        """Whether `lower` can be the next line of `upper`: it is indented, or its first word had no room there."""
        is_last = column == len(self) - 1
        edge = self.extents[column][1] if is_last else self.extents[column + 1][0] - 2 * upper.size
        is_full = upper.box.right + upper.size / 2 + lower.tokens[0].box.width > edge
        is_phrase = len(upper.tokens) > 1 or upper.plain[-1] in "-,"
        is_indented = lower.box.left > upper.box.left + upper.size / 2
        return (is_phrase and is_full) or (is_indented and column == 0)

    def _parts(self, span: Span, is_header: bool) -> Iterator[Span]:
        """Two cells that nearly touch are parted at the likeliest space between their columns."""
        for column in self.under(span.box)[:-1]:
            start, stop = self.extents[column][1] - span.size, self.extents[column + 1][0] + span.size
            spaces = [
                ((b.box.left - a.box.right) / span.size + 0.1 * (not b.text[0].islower()), at + 1)
                for at, (a, b) in enumerate(itertools.pairwise(span.tokens))
                if a.box.right > start - 2 * span.size * is_header and b.box.left < stop
            ]
            width, at = max(spaces, default=(0.0, 0))
            if at and (is_header or width > 0.6 or Span(span.tokens[at:]).is_figure):
                yield Span(span.tokens[:at])
                span = Span(span.tokens[at:])
        yield span


def _cuts(lines: Sequence[Line]) -> list[float]:
    """Cut where more rows have a gap than have print, the clearest place first, and then again on each side."""
    rows = (line for line in lines if len(line.spans) > 1)
    pending = [np.array([(at, span.box.left, span.box.right) for at, row in enumerate(rows) for span in row.spans])]
    cuts: list[float] = []
    while pending and len(cuts) < _MOST_COLUMNS:
        part = pending.pop()
        row, left, right = part.T
        edges = np.unique([left, right])
        places, beside = (edges[1:] + edges[:-1]) / 2, np.flatnonzero(row[1:] == row[:-1])
        crossed, clear = _count(left, right, places), _count(right[beside], left[beside + 1], places)
        allowed = np.flatnonzero((crossed == 0) | (clear > crossed))
        if len(allowed):
            best = max(allowed, key=lambda at: (-crossed[at], clear[at], edges[at + 1] - edges[at]))
            cuts.append(place := float(places[best]))
            pending += (side for side in (part[right < place], part[left > place]) if len(side))
    return sorted(cuts)


def _count(starts: Array, stops: Array, places: Array) -> Array:
    """How many of the intervals hold each place."""
    return np.searchsorted(np.sort(starts), places) - np.searchsorted(np.sort(stops), places)


def _walls(lines: Sequence[Line], uprights: Sequence[Box]) -> list[float]:
    """The places of the vertical rules that run through most of the lines. One may be drawn a cell at a time."""
    box, walls = box_around(lines), list[float]()
    inner = sorted(rule for rule in uprights if box.left < rule.left < box.right and rule.touches(box))
    for rule in inner:
        if not walls or rule.left - walls[-1] > lines[0].size:
            parts = [part for part in inner if 0 <= part.left - rule.left < lines[0].size / 2]
            beside = sum(any(part.top < line.box.middle < part.bottom for part in parts) for line in lines)
            walls += [rule.left] if beside > len(lines) / 2 else []
    return walls


def _between_walls(cuts: Sequence[float], walls: Sequence[float], lines: Sequence[Line]) -> list[float]:
    """What lies between two vertical rules is one column, unless a line has two cells there."""
    if not walls:
        return list(cuts)
    places = ([bisect.bisect(walls, span.box.left + span.box.width / 2) for span in line.spans] for line in lines)
    shared = {a for row in places for a, b in itertools.pairwise(row) if a == b}
    return sorted({*walls, *(cut for cut in cuts if bisect.bisect(walls, cut) in shared)})


def _without_bare_headings(
    cuts: Sequence[float], walls: Sequence[float], lines: Sequence[Line], header: int
) -> list[float]:
    """A heading that is not aligned as its cells are looks like a column of its own. Such columns are joined in pairs.

    If one would be left over, it is not known which belong together, unless it is a first column with no heading.
    """
    above = {
        at
        for line in lines[:header]
        for span in line.spans
        for at in range(bisect.bisect(cuts, span.box.left), bisect.bisect(cuts, span.box.right) + 1)
    }
    body = (span for line in lines[header:] if len(line.spans) > 1 for span in line.spans)
    below = {bisect.bisect(cuts, span.box.right if span.is_figure else span.box.left) for span in body}
    used = sorted(above | below)
    runs = [used[:1]]  # of headings and cells in turn
    for a, b in itertools.pairwise(used):
        if len({a, b} & above) != 1 or len({a, b} & below) != 1 or set(cuts[a:b]) & set(walls):
            runs.append([])
        runs[-1].append(b)
    if used[0] not in above and len(runs[0]) % 2:
        del runs[0][0]
    pairs = (pair for run in runs if len(run) % 2 == 0 for pair in zip(run[::2], run[1::2], strict=True))
    joined = {cut for a, b in pairs for cut in cuts[a:b]}
    return [cut for cut in cuts if cut not in joined]
