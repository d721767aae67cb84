"""Groups a column's lines into paragraphs, headings, list items, captions, footnotes and code."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import Block
from sparkvlm.layout.lines import (
    BULLET,
    CHECKBOXES,
    NUMBER,
    Line,
    Span,
    Token,
    block_of,
    box_around,
    is_marker,
    tokens_in,
)
from sparkvlm.layout.text import LEADER, UNSPACED, code_of, ends_sentence, is_right_to_left, paragraph_of

CAPTION = re.compile(
    r"(Fig(ure|ura|\.)?|Tab(le|leau|elle|la|ela|ella|\.)|Abb(ildung|\.)|Listing|Chart|Exhibit|FIG(URE|\.)|TABLE|[\u56f3\u56fe\u8868])"
    r" ?([A-Z]?\d+([.-]\d+)*|[IVX]+)([.:]( |$)|$| [^a-z(])"
)
CODE_SIGNS = re.compile(r"[={}#]|;$|\w\(|<-|//|^[>$] |\[\d*,?\]")
SECTION_NUMBER = re.compile(r"(\d{1,2}|[A-Z](?=\.\d))((?:\.\d{1,2})*)\.? +\S")
_NARROWEST = 10  # in font sizes, for lines of prose; narrower ones are an address or a list


@dataclass(frozen=True)
class Body:
    """What is usual on the page."""

    size: float
    style: str
    height: float  # the page's
    vocabulary: Collection[str]


def paragraphs_in(lines: Sequence[Line], column: Box, body: Body) -> Iterator[tuple[Block, float]]:
    """Each block, and its font size."""
    steps = [(b.box.middle - a.box.middle) / a.size for a, b in itertools.pairwise(lines) if _is_same_size(a, b)]
    steps = sorted(step for step in steps if 0.8 < step < 2.6)
    pitch = steps[len(steps) // 4] if len(steps) > 2 else min([1.5, *steps])
    groups: list[list[Line]] = []
    for line in lines:
        if groups and _continues(groups[-1], line, pitch, column, body):
            groups[-1].append(line)
        else:
            groups.append([line])
    indents: list[float] = []  # of the list items that are open
    for group in groups:
        start = _start(group[0])
        is_item = _marker(group[0]) is not None
        indents = [indent for indent in indents if indent < start - 0.7 * group[0].size]
        yield _block(group, len(indents), body), statistics.median(line.size for line in group)
        indents += [start] if is_item else []


def _start(line: Span) -> float:
    """Where the line begins, rising with its indent in either direction of writing."""
    return -line.box.right if is_right_to_left(line.plain) else line.box.left


def _marker(line: Line) -> Token | None:
    """The line's bullet, number or checkbox. A dash before a digit is a minus sign."""
    first, *rest = line.tokens[:: -1 if is_right_to_left(line.plain) else 1]
    is_minus = first.text in "-\u2013" and rest and rest[0].text[0].isdecimal()
    is_initial = re.fullmatch(r"[A-Z]\.", first.text) and rest and rest[0].box.left - first.box.right < 0.5 * line.size
    return (
        first if rest and is_marker(first.text) and not (is_minus or is_initial or LEADER.search(line.plain)) else None
    )


def _is_same_size(a: Line, b: Line) -> bool:
    return abs(a.size - b.size) < (0.07 if a.tokens[-1].is_exact else 0.22) * max(a.size, b.size)


def _is_code(line: Line, body: Body) -> bool:
    """On a typewritten page, the font says nothing."""
    return line.style == "code" and body.style != "typewriter"


def _continues(group: Sequence[Line], line: Line, pitch: float, column: Box, body: Body) -> bool:
    first, last, size = group[0], group[-1], group[-1].size
    step = (line.box.middle - last.box.middle) / size
    if step < 0.75 and not _marker(line):
        return True  # a part of an inline fraction, or the like
    if _is_code(first, body) and _is_code(line, body):
        return step < 2.5 * pitch
    is_open = not ends_sentence(last.plain)
    runs_on = is_open and line.plain[0].islower()
    own_pitch = (last.box.middle - group[-2].box.middle) / size if len(group) > 1 else max(pitch, 1.25)
    if step > max(1.22 * max(own_pitch, min(pitch, 1.2)), 2.4 if runs_on and len(group) == 1 else 0) or _is_code(
        first, body
    ):
        return False
    if not _is_same_size(last, line) and not (runs_on and abs(line.size - size) < 0.3 * size):
        return False
    if (last.style == "bold") != (line.style == "bold") and not runs_on and (len(group) == 1 or not is_open):
        return False
    if (marker := _marker(line)) and (
        not is_open
        or _marker(first)
        or marker.text not in "-\u2013\u2014"
        and BULLET.fullmatch(marker.text)
        or marker.text in CHECKBOXES
    ):
        return False
    if _has_gap(line) or LEADER.search(last.plain) or (CAPTION.match(line.plain) and not is_open):
        return False
    box = box_around([*group[-4:], line])
    indent = (_start(line) - _start(last)) / size
    is_centred = abs(line.box.left + line.box.right - last.box.left - last.box.right) < size and abs(indent) > 0.5
    if is_centred and (last.size > 1.15 * body.size or last.style == "bold"):
        return is_open
    hangs = len(group) == 1 and (
        is_open or _marker(first) or any(abs(token.box.left - line.box.left) < size / 4 for token in first.tokens[1:4])
    )
    if (
        not is_centred
        and not runs_on
        and (indent > 0.7 and not hangs or indent < -0.7 and (len(group) > 1 and not is_open or _marker(first)))
    ):
        return False
    # If this line's first word would have fitted on the previous line, the paragraph ended there.
    right_to_left = is_right_to_left(last.plain)
    word = line.tokens[-1 if right_to_left else 0]
    if (
        len(group) == 1
        and not runs_on
        and not is_centred
        and size < 1.15 * body.size
        and box.width < 0.6 * column.width
    ):
        return False
    spare = (
        box.width - last.box.width
        if is_centred
        else last.box.left - box.left
        if right_to_left
        else box.right - last.box.right
    )
    needed = size if UNSPACED.match(word.text) else word.box.width
    is_wide = box.width > _NARROWEST * size or runs_on or last.size > 1.15 * body.size
    return is_wide and spare < needed + (6 if runs_on else 3 if is_open else 1.5) * size


def _has_gap(line: Line) -> bool:
    return any(b.box.left - a.box.right > 2 * line.size for a, b in itertools.pairwise(line.spans))


def _block(lines: Sequence[Line], depth: int, body: Body) -> Block:
    first = lines[0]
    if _is_code(first, body):
        return block_of("code", code_of(lines), lines)
    text = LEADER.sub(" ...", paragraph_of(lines, body.vocabulary))
    marker = _marker(first)
    if CAPTION.match(text) and not LEADER.search(first.plain):
        return block_of("caption", text, lines)
    if (not marker or NUMBER.fullmatch(marker.text)) and _is_heading(lines, text, body):
        return block_of("section_header", text, lines, level=1)
    is_low = first.box.top > 0.65 * body.height and first.size < 0.93 * body.size
    if is_low and (
        first.tokens[0].size < 0.87 * first.size or re.match(r"[\u2217\u2020\u2021]|\d{1,2}[A-Z][a-z]", text)
    ):
        return block_of("footnote", text, lines)
    if marker and (rest := text.removeprefix(marker.text).strip()):
        printed = marker.text if NUMBER.fullmatch(marker.text) else ""
        return block_of(CHECKBOXES.get(marker.text, "list_item"), rest, lines, level=depth, marker=printed)
    return block_of("text", text, lines)


def _is_heading(lines: Sequence[Line], text: str, body: Body) -> bool:
    first = lines[0]
    is_exact = first.tokens[0].is_exact
    is_bold = all(line.style == "bold" for line in lines) and body.style != "bold" and first.size > 0.88 * body.size
    is_large = first.size > (1.14 if is_exact else 1.25) * body.size
    letters = sum(map(str.isalpha, text))
    is_field = re.search(r": .*\d|\d[.,]\d\d\W{0,2}$", text) and not SECTION_NUMBER.match(text)
    is_row = _has_gap(first) and not SECTION_NUMBER.match(text)
    is_short = len(lines) <= 3 and len(text) < 160 and len(tokens_in(lines)) < 25
    return (
        (is_bold or is_large)
        and is_short
        and letters >= max(2, 0.3 * len(text))
        and text[-1] not in ".,;"
        and not (is_field or is_row or LEADER.search(first.plain))
    )
