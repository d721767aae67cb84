"""Puts a table's words into rows and columns, and judges whether those were plain."""

from __future__ import annotations

import bisect
import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import UNSURE, Block
from sparkvlm.layout.lines import FIGURE, Line, Span, block_of, box_around
from sparkvlm.layout.tables import rules_across
from sparkvlm.layout.text import is_right_to_left, paragraph_of

Cells = dict[int, list[Span]]  # by column
_MOST_COLUMNS = 100


def table_of(lines: Sequence[Line], rules: Sequence[Box], vocabulary: Collection[str]) -> Block:
    box = box_around(lines)
    ruled = [False, *(bool(rules_across(box, rules, a.box.middle, b.box.middle)) for a, b in itertools.pairwise(lines))]
    header = _header_lines(lines, ruled)
    cuts = _without_empty_columns(_cuts(lines), lines, header)
    cells = [_cells(line, cuts, at < header, rules) for at, line in enumerate(lines)]
    groups = [
        list(range(header)),
        *([header + at for at in row] for row in _rows(lines[header:], cells[header:], ruled[header:])),
    ]
    grid = [
        [[span for at in group for span in cells[at].get(column, ())] for column in range(len(cuts) + 1)]
        for group in groups
        if group
    ]
    step = -1 if is_right_to_left(" ".join(line.plain for line in lines)) else 1
    rows = [[paragraph_of(cell, vocabulary) if cell else "" for cell in row[::step]] for row in grid]
    text = "\n".join(" ".join(filter(None, row)) for row in rows)
    return block_of("table", text, lines, 1.0 if _is_plain(grid, lines[header:], cuts) else UNSURE, rows=rows)


def _is_figure(span: Span) -> bool:
    return len(span.tokens) <= 2 and bool(FIGURE.fullmatch(span.plain))


def _header_lines(lines: Sequence[Line], ruled: Sequence[bool]) -> int:
    """How many lines the header takes: those above the first rule, or close together above the first figure."""
    figures = next((at for at, line in enumerate(lines) if any(map(_is_figure, line.spans))), 0)
    rule = next((at for at in range(1, min(5, len(lines))) if ruled[at]), 0)
    if rule and sum(_is_figure(span) for line in lines[:rule] for span in line.spans) <= len(lines[rule].spans) / 3:
        return rule
    close = 1
    while close < min(figures, 3) and lines[close].box.top - lines[close - 1].box.bottom < 0.45 * lines[close].size:
        is_partial = len(lines[close].spans) != len(lines[close - 1].spans) and len(lines[close].spans) > 1
        if not (is_partial or len(lines[0].spans) == 1):
            break
        close += 1
    return close


def _cuts(lines: Sequence[Line]) -> list[float]:
    """Cut where more rows have a gap than have print, the clearest place first, and then again on each side."""
    spans = np.array(
        [
            (at, span.box.left, span.box.right)
            for at, line in enumerate(lines)
            if len(line.spans) > 1
            for span in line.spans
        ]
    )
    cuts: list[float] = []
    pending = [spans]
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


def _count(starts: np.ndarray, stops: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How many of the intervals hold each place."""
    return np.searchsorted(np.sort(starts), places) - np.searchsorted(np.sort(stops), places)


def _column(span: Span, cuts: Sequence[float]) -> int:
    return bisect.bisect(cuts, span.box.left + span.box.width / 2)


def _without_empty_columns(cuts: list[float], lines: Sequence[Line], header: int) -> list[float]:
    """A heading at the left of its column, over figures at the right, looks like two columns."""
    rows = [{_column(span, cuts) for span in line.spans} for line in lines]
    above, below = (set().union(*part) for part in (rows[:header], rows[header:]))
    kept, joined = [], False
    for at, cut in enumerate(cuts):
        pair = {at, at + 1}
        joined = not joined and len(pair & above) == len(pair & below) == 1 and not pair & above & below and at > 0
        kept += [] if joined else [cut]
    return kept


def _cells(line: Line, cuts: Sequence[float], is_header: bool, rules: Sequence[Box]) -> Cells:
    cells: Cells = defaultdict(list)
    for span in itertools.chain(*(_split(span, cuts) if len(line.spans) > 1 else [span] for span in line.spans)):
        box = span.box
        if is_header:  # a short rule under a heading shows which columns it is over
            under = [
                r
                for r in rules
                if 0 < r.top - box.middle < 1.2 * span.size and r.left < box.left and box.right < r.right
            ]
            for rule in under[:1]:
                if (
                    sum(rule.is_stacked_with(other.box) for other in line.spans) == 1
                    and rule.left > cuts[0] - 4 * span.size
                    if cuts
                    else False
                ):
                    box = Box(rule.left + 1.5 * span.size, box.top, rule.right - 1.5 * span.size, box.bottom)
                    box = Box.around([box, span.box])
        first, last = bisect.bisect(cuts, box.left + span.size / 4), bisect.bisect(cuts, box.right - span.size / 4)
        if _is_figure(span) and not is_header or last < first:
            first = last = _column(span, cuts)
        for column in range(first, last + 1) if is_header else [first]:
            cells[column].append(span)
    return cells


def _split(span: Span, cuts: Sequence[float]) -> list[Span]:
    """Two cells that nearly touch are parted where a cut falls in a gap that is wider than a space."""
    parts = [[span.tokens[0]]]
    for last, token in itertools.pairwise(span.tokens):
        is_cut = bisect.bisect(cuts, last.box.right - span.size / 4) < bisect.bisect(
            cuts, token.box.left + span.size / 4
        )
        is_wide = token.box.left - last.box.right > 0.45 * span.size and span.style != "code"
        if is_cut and (is_wide or (token is span.tokens[-1] and not token.text[0].islower() and len(span.tokens) <= 3)):
            parts.append([])
        parts[-1].append(token)
    return [Span(part) for part in parts]


def _rows(lines: Sequence[Line], cells: Sequence[Cells], ruled: Sequence[bool]) -> list[list[int]]:
    """The lines of each row. A line that stands half way between two rows is in both."""
    gaps = [np.inf, *((b.box.top - a.box.bottom) / max(a.size, b.size) for a, b in itertools.pairwise(lines))]
    figures = [{column for column, spans in row.items() if _is_figure(spans[0])} for row in cells]
    most = max(map(len, cells), default=0)
    loose = statistics.median([gap for gap, row in zip(gaps[1:], cells[1:], strict=True) if len(row) == most] or [0])
    has_row_rules = sum(ruled[1:]) >= max(1, sum(len(row) == most for row in cells) / 2 - 1)
    rows: list[list[int]] = []
    for at, line in enumerate(lines):
        if 0 < at < len(lines) - 1 and max(gaps[at], gaps[at + 1]) < 0 and figures[at - 1] & figures[at + 1]:
            if not cells[at].keys() & (cells[at - 1].keys() | cells[at + 1].keys()):
                rows[-1].append(at)
                rows.append([at])
                continue
        if not rows or ruled[at]:
            rows.append([at])
            continue
        taken = set().union(*(cells[other].keys() for other in rows[-1]))
        clash = figures[at] & set().union(*(figures[other] for other in rows[-1]))
        is_partial = len(cells[at]) < len(taken) and not figures[at]
        is_closer = gaps[at] < loose - 0.25 and not clash
        starts = [spans[0] for spans in cells[at].values()]
        runs_on = (
            0 not in cells[at]
            or line.size < 0.9 * lines[rows[-1][0]].size
            or all(re.match(r"[a-z(]", span.plain) for span in starts)
        )
        is_wrapped = (
            is_partial
            and gaps[at] < 0.9
            and (runs_on or has_row_rules)
            and line.style != "bold"
            or is_partial
            and gaps[at] < 0.4
            and 0 not in cells[at]
        )
        # The first line of a tall cell may stand above the rest of its row.
        is_beside = gaps[at] < -0.1 and not clash
        if is_beside or is_closer or is_wrapped:
            rows[-1].append(at)
        else:
            rows.append([at])
    return rows


def _is_plain(grid: Sequence[Sequence[Sequence[Span]]], body: Sequence[Line], cuts: Sequence[float]) -> bool:
    cells = [cell for row in grid[1:] for cell in row]
    spans = [span for line in body if len(line.spans) > 1 for span in line.spans]
    crossing = [
        span
        for span in spans
        if bisect.bisect(cuts, span.box.left + span.size / 2) < bisect.bisect(cuts, span.box.right - span.size / 2)
    ]
    is_crowded = any(sum(map(_is_figure, cell)) > 1 for cell in cells)
    is_sparse = sum(map(bool, cells)) < 0.4 * len(cells)
    return bool(cuts) and not (
        is_crowded or is_sparse or len(crossing) > len(body) / 4 or any(map(_is_figure, crossing))
    )
