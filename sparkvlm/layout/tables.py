"""Finds the runs of lines that are tables, from the gaps that they share and the rules around them."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

from sparkvlm.images.page_text import Box
from sparkvlm.layout.formulas import is_maths
from sparkvlm.layout.lines import CHECKBOXES, FIGURE, Line, Span, box_around, is_marker, tokens_in
from sparkvlm.layout.paragraphs import CAPTION, CODE_SIGNS
from sparkvlm.layout.text import LEADER, ends_sentence

_CURRENCIES = set("$\xa3\xa5\u20ac\u20b9")
_MOST_BETWEEN = 7  # lines of one cell, between two rows


def with_cells(lines: Sequence[Line], uprights: Sequence[Box]) -> Iterator[Line]:
    """Join the spans that are not separate cells: a bullet and its item, or the words of a stretched line."""
    for at, line in enumerate(lines):
        starts = [span.box.left for other in lines[max(0, at - 4) : at + 5] for span in other.spans[1:20]]
        cuts = [rule.left for rule in uprights if rule.top < line.box.middle < rule.bottom]
        cells, space = [line.spans[0]], _widest_space(line)
        for span in line.spans[1:]:
            last = cells[-1]
            gap = span.box.left - last.box.right
            is_aligned = sum(abs(start - span.box.left) < 0.15 * line.size for start in starts) >= 3
            is_space = gap < space and (not is_aligned or (gap < space / 2 and len(line.tokens) > 5))
            is_item = len(line.spans) == 2 and is_marker(last.plain) and gap < 4 * line.size
            is_sign = last.plain == ":" or (last.plain in _CURRENCIES and span.is_figure)
            is_cut = any(last.box.right - 2 < place < span.box.left + 2 for place in cuts)
            if (is_space or is_item or is_sign) and not is_cut:
                cells[-1] = Span([*last.tokens, *span.tokens])
            else:
                cells.append(span)
        yield Line(line.tokens, cells)


def _widest_space(line: Line) -> float:
    """If the line is prose, how far justifying it may have stretched a space."""
    gaps = [b.box.left - a.box.right for a, b in itertools.pairwise(line.tokens)]
    is_prose = len(gaps) >= 2 and sum(token.text[0].islower() for token in line.tokens) > len(gaps) / 2
    return 2.5 * statistics.median(gaps) if is_prose and line.style != "code" and max(gaps) < 4 * line.size else 0.0


def rules_across(box: Box, rules: Sequence[Box], top: float, bottom: float) -> list[Box]:
    """Those between two heights that run along most of the box."""
    return [
        rule
        for rule in rules
        if top < rule.top < bottom and min(rule.right, box.right) - max(rule.left, box.left) > 0.7 * box.width
    ]


def tables_in(lines: Sequence[Line], rules: Sequence[Box]) -> Iterator[range]:
    at = done = 0
    while at < len(lines):
        stop = _end(lines, at, rules) if _is_row(lines[at]) else at + 1
        if _is_table(lines[at:stop], rules):
            start = at
            while start > max(done, at - 3) and _is_header(lines[start - 1], lines[start:stop], rules):
                start -= 1
            yield range(start, stop)
            done = stop
        at = stop


def _is_row(line: Line) -> bool:
    are_choices = all(span.tokens[0].text in CHECKBOXES and len(span.tokens) > 1 for span in line.spans)
    return len(line.spans) > 1 and not (are_choices or LEADER.search(line.plain) or CAPTION.match(line.plain))


def _end(lines: Sequence[Line], start: int, rules: Sequence[Box]) -> int:
    """Where the run of rows that begins at `start` ends. Gaps are in font sizes."""
    rows, fullest, stop, widest = [lines[start]], lines[start], start + 1, 0.0
    for at in range(start + 1, len(lines)):
        last, line = lines[at - 1], lines[at]
        gap = (line.box.top - last.box.bottom) / min(last.size, line.size)
        is_ruled = bool(rules_across(fullest.box, rules, last.box.middle, line.box.middle))
        is_header = len(rows) < 4 and not any(map(_has_digits, rows))
        is_far = gap > max(3.5 if len(rows) == 1 or is_ruled or is_header else 1.7, 1.6 * widest)
        if is_far or CAPTION.match(line.plain) or LEADER.search(line.plain):
            break
        if gap < -0.1 and not _clashes(line, fullest):  # a cell is centred beside one of several lines
            stop = at + 1
        elif _is_row(line):
            if not _fits(line, rows, fullest, gap, widest):
                break
            rows.append(line)
            fullest, stop = line if len(line.spans) >= len(fullest.spans) else fullest, at + 1
        else:
            first, crosses = fullest.spans[0].box, _clashes(line, fullest)
            is_sentence = crosses and len(line.tokens) > 5 and ends_sentence(line.plain)
            is_wide = line.box.left < first.right and (is_sentence or line.box.right > fullest.spans[-1].box.left)
            is_apart = gap > max(0.9, 1.3 * widest) and not is_ruled and (len(rows) > 1 or crosses)
            if is_wide or is_apart or at - stop >= _MOST_BETWEEN or line.size > 1.25 * fullest.size:
                break
            is_inset = line.box.left > first.left + 0.3 * line.size or line.plain[0].islower()
            is_closed = rules_across(fullest.box, rules, line.box.middle, line.box.bottom + line.size)
            is_near = gap < (max(0.75, min(1.1, widest)) if line.box.left > first.right else 0.75)
            is_wrapped = is_near and not is_ruled and (is_inset or is_closed)
            is_last_row = is_ruled and is_closed and gap < widest + 0.2
            if stop == at and not crosses and (is_wrapped or is_last_row):
                stop = at + 1
        widest = max(widest, min(gap, 3.5))
    return stop


def _fits(line: Line, rows: Sequence[Line], fullest: Line, gap: float, widest: float) -> bool:
    """Whether a row belongs to the table above it, and is not the header of another."""
    clashes, is_apart = max(_clashes(line, fullest), _clashes(fullest, line)), gap > max(1.2, 1.4 * widest)
    has_body = len(rows) > 1 and 2 * sum(map(_has_digits, rows[-9:])) >= len(rows[-9:])
    is_set_off = line.style == "bold" or gap > widest + 0.15
    is_different = is_apart or clashes > 0 or (is_set_off and len(line.spans) != len(fullest.spans))
    is_new = has_body and len(line.spans) > 2 and not _has_digits(line) and is_different
    return _share_gap(line, fullest) and not is_new and clashes <= (0 if is_apart and _has_digits(rows[-1]) else 1)


def _has_digits(line: Span) -> bool:
    return any(map(str.isdecimal, line.plain))


def _clashes(line: Line, other: Line) -> int:
    """How many of its cells lie over two of the other's."""
    if len(line.spans) * len(other.spans) > 2_500:
        return 0
    return sum(sum(span.box.is_stacked_with(cell.box) for cell in other.spans) > 1 for span in line.spans)


def _share_gap(line: Line, other: Line) -> bool:
    some, others = (
        [(a.box.right, b.box.left) for a, b in itertools.pairwise(item.spans[:50])] for item in (line, other)
    )
    return any(min(a[1], b[1]) - max(a[0], b[0]) > 0.25 * line.size for a in some for b in others)


def _is_header(line: Line, table: Sequence[Line], rules: Sequence[Box]) -> bool:
    """Whether a line just above a table is a heading over some of its columns."""
    first, box = table[0], box_around(table)
    is_inside = line.box.left > min(row.spans[0].box.right for row in table if len(row.spans) > 1)
    is_near = first.box.top - line.box.bottom < 0.7 * line.size and line.box.right < box.right + 3 * line.size
    is_cut_off = rules_across(box, rules, line.box.middle, first.box.middle)
    return is_inside and is_near and not is_cut_off and len(line.tokens) < 8 and not CAPTION.match(line.plain)


def _is_listing(lines: Sequence[Line]) -> bool:
    """Whether it is a program or what one printed. Unless its cells are well apart, its spaces are best kept."""
    if sum(line.spans[0].style == "code" for line in lines) < 0.7 * len(lines):
        return False
    if sum(bool(CODE_SIGNS.search(line.plain) or '"' in line.plain) for line in lines) > len(lines) / 4:
        return True
    spans = [span for line in lines for span in line.spans]
    is_tight = any(len(span.tokens) > 1 and _has_digits(span) for span in spans)
    is_typed = all(line.style == "code" for line in lines)
    return is_typed and (is_tight or sum(span.is_figure for span in spans) < len(lines) - 1)


def _is_table(lines: Sequence[Line], rules: Sequence[Box]) -> bool:
    rows = [line for line in lines if len(line.spans) > 1]
    if len(rows) < 2:
        return False
    box, size, texts = box_around(lines), rows[0].size, [token.text for token in tokens_in(rows)]
    if len(rules_across(box, rules, box.top - 1.5 * size, box.bottom + 1.5 * size)) >= 3:
        return True
    is_formula = any(map(is_maths, lines)) and sum(len(text) > 3 and text.isalpha() for text in texts) < len(rows)
    labels = sum(row.spans[0].plain.endswith(":") or row.spans[1].plain.startswith(":") for row in rows)
    if is_formula or _is_listing(lines) or labels > len(rows) / 2:
        return False
    has_header = len(rows[0].spans) > 2 and not _has_digits(rows[0]) and rows[1].spans[-1].is_figure
    if has_header or sum(len(row.spans) > 2 for row in rows) >= max(2, len(rows) / 4):
        return True
    # Two columns without rules may as well be numbered items, or terms with their definitions.
    is_wordy = statistics.median(len(row.spans[-1].tokens) for row in rows) > 5 or len(lines) > 2.5 * len(rows)
    is_numbered = all(re.fullmatch(r"[\d.]+|\W", row.spans[0].plain) for row in rows)
    is_list = is_numbered and not FIGURE.fullmatch(rows[-1].spans[-1].plain)
    is_headed = rows[0].style == "bold" and rows[1].style != "bold"
    is_long = len(rows) >= 3
    return not is_list and ((is_long and is_headed) or ((is_long or is_headed) and not is_wordy))
