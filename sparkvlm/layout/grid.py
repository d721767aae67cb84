"""Puts a table's words into rows and columns, and judges whether those were plain."""

from __future__ import annotations

import itertools
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import UNSURE, Block
from sparkvlm.layout.lines import Line, Span, block_of, box_around
from sparkvlm.layout.table_columns import Cells, TableColumns
from sparkvlm.layout.tables import rules_across
from sparkvlm.layout.text import is_right_to_left, paragraph_of

_YEAR = re.compile(r"(19|20)\d\d")
_CLOSER = 0.2  # in font sizes; a gap between lines must be this much smaller than another to mean anything


class _TallCell(NamedTuple):
    column: int
    top: float
    bottom: float
    lines: Sequence[int]
    spans: list[Span]
    rules: Sequence[Box]  # between the rows that it spans


def table_of(
    lines: Sequence[Line], rules: Sequence[Box], uprights: Sequence[Box], vocabulary: Collection[str]
) -> Block:
    box = box_around(lines)
    ruled = [False, *(bool(rules_across(box, rules, a.box.middle, b.box.middle)) for a, b in itertools.pairwise(lines))]
    header = _header_lines(lines, ruled)
    columns = TableColumns.of(lines, header, uprights)
    cells = [
        columns.spanning(line, rules) if at < header - 1 else columns.cells(line, at < header)
        for at, line in enumerate(lines)
    ]
    tall = _tall_cells(lines, cells, header, rules) if columns.is_ruled else []
    for cell in tall:
        for at in cell.lines:
            del cells[at][cell.column]
    body = [at for at in range(header, len(lines)) if cells[at]]
    parts = [rule.top for cell in tall for rule in cell.rules]
    for a, b in itertools.pairwise(body):
        ruled[b] = any(ruled[a + 1 : b + 1]) or any(lines[a].box.middle < y < lines[b].box.middle for y in parts)
    rows = _rows([lines[at] for at in body], [cells[at] for at in body], [ruled[at] for at in body], columns)
    groups = [list(range(header)), *([body[at] for at in row] for row in rows)]
    grid = [[[span for at in group for span in cells[at].get(n, ())] for n in range(len(columns))] for group in groups]
    _fill_tall_cells(grid[1:], [ruled[group[0]] for group in groups[1:]])
    for cell, (row, group) in itertools.product(tall, zip(grid[1:], groups[1:], strict=True)):
        if any(cell.top < lines[at].box.middle < cell.bottom for at in group):
            row[cell.column] = sorted({*row[cell.column], *cell.spans}, key=lambda span: (span.box.top, span.box.left))
    step = -1 if is_right_to_left(" ".join(line.plain for line in lines)) else 1
    texts = [[paragraph_of(cell, vocabulary) if cell else "" for cell in row[::step]] for row in grid]
    text = "\n".join(" ".join(filter(None, row)) for row in texts)
    is_plain = _is_plain(grid, columns) and (2 * sum(ruled) >= len(grid) or not _is_staggered(lines, grid))
    return block_of("table", text, lines, 1.0 if is_plain else UNSURE, rows=texts)


def _header_lines(lines: Sequence[Line], ruled: Sequence[bool]) -> int:
    """How many lines the header takes: those above the first rule, or close together above the first figure."""
    rule = next((at for at in range(1, min(5, len(lines))) if ruled[at]), 0)
    digits = sum(any(map(str.isdecimal, span.plain)) for line in lines[:rule] for span in line.spans)
    is_one_row = all(len(line.spans) == 1 and line.box.left > lines[0].spans[0].box.right for line in lines[1:rule])
    if rule and (is_one_row or (digits <= len(lines[rule].spans) / 3 and rule <= len(lines) / 2)):
        return rule
    count = 1
    for last, line in itertools.pairwise(lines[: min(3, len(lines) - 1)]):
        is_over_two = any(sum(a.box.is_stacked_with(b.box) for b in line.spans) > 1 for a in last.spans[:50])
        is_partial = len(last.spans) == 1 or is_over_two or len(last.spans) > len(line.spans) > 1
        if (
            not is_partial
            or any(span.is_figure and not _YEAR.fullmatch(span.plain) for span in line.spans)
            or line.box.top - last.box.bottom > (0.7 if len(last.spans) == 1 else 0.45) * line.size
        ):
            break
        count += 1
    return count


def _tall_cells(lines: Sequence[Line], cells: Sequence[Cells], header: int, rules: Sequence[Box]) -> list[_TallCell]:
    """Those of a ruled table that hold one paragraph, while rules part the cells beside them into several rows."""
    box, size, found = box_around(lines), lines[0].size, []
    rules = [rule for rule in rules if rule.touches(box.grown(0, 3 * size))]
    boxed: dict[tuple[int, float, float], list[int]] = defaultdict(list)
    for at in range(header, len(lines)):
        for column, (span, *_) in cells[at].items():
            own = [rule.top for rule in rules if rule.left < span.box.left and span.box.right < rule.right]
            above, below = [y for y in own if y < span.box.middle], [y for y in own if y > span.box.middle]
            if above and below:
                boxed[column, max(above), min(below)].append(at)
    for (column, top, bottom), inside in boxed.items():
        spans = [span for at in inside for span in cells[at][column]]
        beside = [span for row in cells[header:] for n in row if n != column for span in row[n]]
        inner = [
            rule
            for rule in rules
            if top + size < rule.top < bottom - size
            and any(rule.left < span.box.left - size / 10 and rule.is_stacked_with(span.box) for span in beside)
        ]
        # Where a rule is only under a sum, the cell beside it has a line for each of the items.
        is_one = len(spans) == 1 or (
            not any(span.is_figure for span in spans)
            and all(a.box.gap_to(b.box) < 0.4 * size for a, b in itertools.pairwise(spans))
            and len(spans) <= len({round(rule.top / size) for rule in inner}) + 1
        )
        if inner and is_one:
            found.append(_TallCell(column, top, bottom, inside, spans, inner))
    taken = {(at, cell.column) for cell in found for at in cell.lines}
    rows = [lines[at].box.middle for at in range(header, len(lines)) if any((at, n) not in taken for n in cells[at])]
    return [cell for cell in found if any(cell.top < middle < cell.bottom for middle in rows)]


def _centred(cells: Sequence[Cells], gaps: Sequence[float], ruled: Sequence[bool]) -> Iterator[range]:
    """The rows in which a cell has as many lines above the other cells as below them. Wider gaps set them apart."""
    apart = [math.inf if is_ruled or not at else gaps[at] for at, is_ruled in enumerate(ruled)] + [math.inf]
    for at, row in enumerate(cells):
        for reach in range(1, min(5, at + 1, len(cells) - at)):
            first, last = cells[at - reach], cells[at + reach]
            is_partial = all(len(end) < len(row) or not end.keys() & row.keys() for end in (first, last))
            if not is_partial or first.keys() != last.keys():
                break
            if max(apart[at - reach + 1 : at + reach + 1]) + _CLOSER < min(apart[at - reach], apart[at + reach + 1]):
                yield range(at - reach, at + reach + 1)


def _rows(
    lines: Sequence[Line], cells: Sequence[Cells], ruled: Sequence[bool], columns: TableColumns
) -> list[list[int]]:
    """The lines of each row. Gaps are in font sizes."""
    gaps = [0.0, *((b.box.top - a.box.bottom) / max(a.size, b.size) for a, b in itertools.pairwise(lines))]
    figures = [{column for column, spans in row.items() if spans[0].is_figure} for row in cells]
    most = max(map(len, cells), default=0)
    full = [at for at, row in enumerate(cells) if len(row) == most]
    usual_gap = statistics.median([gaps[at] for at in full if at] or [0])
    has_row_rules = sum(ruled[1:]) >= max(1, len(full) / 2 - 1)
    centred = [row for row in _centred(cells, gaps, ruled) if not figures[row[0]] & figures[row[-1]]]
    inner = {at for row in centred for at in row[1:]}
    starts = {row[0] for row in centred} - inner

    def continues(row: Sequence[int], at: int) -> bool:
        line, gap = lines[at], gaps[at]
        if figures[at] & set().union(*(figures[other] for other in row[-8:])):
            return False
        if at in starts:
            return False
        # On a photo, OCR's boxes may be so tall that all the rows overlap.
        overlap = min(-0.1, usual_gap - _CLOSER) if cells[at].keys() == cells[row[-1]].keys() else -0.1
        if at in inner or gap < (overlap if cells[at].keys() & cells[row[-1]].keys() else 0.05):
            return True  # a cell is centred beside one of several lines
        if has_row_rules and sum(ruled) > 1 and gap < 0.5 and any(figures) and not figures[row[-1]] and len(row) == 1:
            return True  # the first line of a tall cell stands above the rest of its row
        is_partial = len(cells[at]) < max(len(cells[other]) for other in row[-8:])
        if figures[at] and not (is_partial and len(cells[at]) == 1 and 0 not in cells[at] and len(line.plain) > 9):
            return False
        is_lower = all(re.match(r"[a-z(]", spans[0].plain) for spans in cells[at].values())
        is_smaller = line.size < (0.9 if line.tokens[0].is_exact else 0.8) * lines[row[0]].size
        runs_on = 0 not in cells[at] or is_lower or line.size < 0.9 * lines[row[0]].size or has_row_rules
        if gap > usual_gap - _CLOSER and not has_row_rules and (0 in cells[at] or len(cells[at]) > 1):
            # It is spaced as a row is, so it is one unless the cells above it had no room for more.
            above = {column: spans[-1] for other in row[-8:] for column, spans in cells[other].items()}
            wraps = all(n in above and columns.wraps(n, above[n], spans[0]) for n, spans in cells[at].items())
            runs_on = is_smaller or (runs_on and wraps)
        is_new_style = line.style == "bold" and lines[row[0]].style != "bold" and 0 in cells[at]
        is_near = gap < (1.1 if len(cells[at]) == 1 or is_lower else 0.6)
        is_wrapped = (is_partial or (is_lower and has_row_rules)) and is_near and runs_on and not is_new_style
        return is_wrapped or (gap < usual_gap - 0.25 and (is_partial or not any(figures)))

    rows: list[list[int]] = []
    for at in range(len(lines)):
        if rows and not ruled[at] and continues(rows[-1], at):
            rows[-1].append(at)
        else:
            rows.append([at])
    return rows


def _fill_tall_cells(grid: Sequence[list[list[Span]]], ruled: Sequence[bool]) -> None:
    """A cell that stands half way between two rows spans both. A figure is repeated only if a rule bears that out."""
    middles = [statistics.median(span.box.middle for cell in row for span in cell) for row in grid]
    for at, (upper, lower) in enumerate(itertools.pairwise(grid)):
        step = middles[at + 1] - middles[at]
        single = {n: (a + b)[0] for n, (a, b) in enumerate(zip(upper, lower, strict=True)) if len(a + b) == 1}
        tall = {n: span for n, span in single.items() if abs(span.box.middle - middles[at] - step / 2) < step / 5}
        is_closed = ruled[at] and all(ruled[at + 2 : at + 3])
        if not ruled[at + 1] and (is_closed or not any(span.is_figure for span in tall.values())):
            for column, span in tall.items():
                upper[column] = lower[column] = [span]


def _is_staggered(lines: Sequence[Line], grid: Sequence[Sequence[Sequence[Span]]]) -> bool:
    """Whether cells of several lines stand at different heights, so that only rules could show where a row ends."""
    wrapped = {column for row in grid[1:] for column, cell in enumerate(row) if len(cell) > 1}
    return len(wrapped) > 1 and sum(b.box.top < a.box.bottom - 0.1 * a.size for a, b in itertools.pairwise(lines)) > 1


def _is_plain(grid: Sequence[Sequence[Sequence[Span]]], columns: TableColumns) -> bool:
    cells = [cell for row in grid[1:] for cell in row]
    shared = [span for row in grid[1:] if sum(map(bool, row)) > 1 for cell in row for span in cell]
    crossing = [span for span in shared if len(columns.under(span.box)) > 1]
    is_crowded = any(sum(span.is_figure for span in cell) > 1 for cell in cells)
    is_sparse = sum(map(bool, cells)) < 0.4 * len(cells) and not columns.is_ruled
    is_ragged = len(crossing) > len(grid) / 4 or any(span.is_figure for span in crossing)
    # A heading with nothing under it may belong to the cells beside it, if those have none.
    filled = [(bool(heading), any(rest)) for heading, *rest in zip(*grid, strict=True)]
    is_shifted = any({a, b} == {(True, False), (False, True)} for a, b in itertools.pairwise(filled))
    return len(columns) > 1 and not (is_crowded or is_sparse or is_ragged or (is_shifted and not columns.is_ruled))
