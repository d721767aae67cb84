"""Groups a column's lines into paragraphs, headings, list items, captions, footnotes and code."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import UNSURE, Block
from sparkvlm.layout.lines import (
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
    r"(Fig(ure|ura|\.)?|Tab(le|leau|elle|la|ela|ella|\.)|Abb(ildung|\.)|Listing|Chart|Exhibit|FIG(URE|\.)|TABLE|"
    r"[\u56f3\u56fe\u8868])"
    r" ?([A-Z]?\d+([.-]\d+)*|[IVX]+)([.:]( |$)|$| [^a-z(])"
)
CODE_SIGNS = re.compile(r"[={}#]|;$|\w\(|<-|//|^[>$] |\[\d*,?\]")
SECTION_NUMBER = re.compile(r"(\d{1,2}|[A-Z](?=\.\d))((?:\.\d{1,2})*)\.? +\S")
_FIELD = re.compile(r"[A-Z][^:,]{1,24}: ")
Sized = tuple[Block, float]  # with its font size
_NARROWEST = 10  # in font sizes, for lines of prose; narrower ones are an address or a list


@dataclass(frozen=True)
class Body:
    """What is usual on the page."""

    size: float
    style: str
    height: float  # the page's
    vocabulary: Collection[str]


def paragraphs_in(lines: Sequence[Line], column: Box, body: Body) -> Iterator[Sized]:
    pitch = _pitch(lines)
    groups: list[list[Line]] = []
    for line in lines:
        if groups and _continues(groups[-1], line, pitch, column, body):
            groups[-1].append(line)
        else:
            groups.append([line])
    indents: list[float] = []  # of the list items that are open
    for at, group in enumerate(groups):
        start = _start(group[0])
        is_item = _marker(group[0]) is not None
        indents = [indent for indent in indents if indent < start - 0.7 * group[0].size]
        neighbours = [*groups[max(0, at - 1) : at], *groups[at + 1 : at + 2]]
        is_stacked = any(_are_stacked(group, other) for other in neighbours)
        block = _block(group, len(indents), body, is_stacked)
        yield (
            replace(block, confidence=UNSURE) if _is_jumbled(group) else block,
            statistics.median(line.size for line in group),
        )
        indents += [start] if is_item else []


def _pitch(lines: Sequence[Line]) -> float:
    """The usual step between lines, in font sizes. Only sentences that run on can show that it is a wide one."""
    pairs = [(a, b) for a, b in itertools.pairwise(lines) if _is_same_size(a, b)]
    steps = [
        ((b.box.middle - a.box.middle) / a.size, _runs_on(a, b) or bool(UNSPACED.match(b.plain))) for a, b in pairs
    ]
    likely = sorted(step for step, runs_on in steps if 0.8 < step < (2.8 if runs_on else 1.6))
    return likely[len(likely) // 4] if likely else 1.2


def _is_jumbled(lines: Sequence[Line]) -> bool:
    """Whether words stand side by side at different heights, as those of two separate blocks would."""
    wordy = [line for line in lines if len(re.findall(r"[^\W\d_]{4,}", line.plain)) > 1]
    return any(a.box.gap_to(b.box) < -0.3 * a.size for a, b in itertools.pairwise(wordy))


def _are_stacked(some: Sequence[Line], others: Sequence[Line]) -> bool:
    """Whether two groups are in the same font with no space between them, as the lines of an address are."""
    a, b = (some[-1], others[0]) if some[0].box.top < others[0].box.top else (others[-1], some[0])
    return a.style == b.style and _is_same_size(a, b) and b.box.top - a.box.bottom < 0.45 * a.size


def _start(line: Span) -> float:
    """Where the line begins, rising with its indent in either direction of writing."""
    return -line.box.right if is_right_to_left(line.plain) else line.box.left


def _marker(line: Line) -> Token | None:
    """The line's bullet, number or checkbox. A dash before a digit is a minus sign."""
    first, *rest = line.tokens[:: -1 if is_right_to_left(line.plain) else 1]
    if any(token.text in CHECKBOXES for token in rest):
        return None  # each box stays beside its own words
    is_minus = first.text in "-\u2013" and rest and rest[0].text[0].isdecimal()
    is_initial = re.fullmatch(r"[A-Z]\.", first.text) and rest and rest[0].box.left - first.box.right < 0.5 * line.size
    return (
        first if rest and is_marker(first.text) and not (is_minus or is_initial or LEADER.search(line.plain)) else None
    )


def _is_same_size(a: Line, b: Line) -> bool:
    return abs(a.size - b.size) < (0.07 if a.tokens[-1].is_exact else 0.22) * max(a.size, b.size)


def _is_code(line: Line, body: Body) -> bool:
    """On a typewritten page, the font says nothing."""
    return line.style == "code" and body.style != "typewriter" and not LEADER.search(line.plain)


def _continues(group: Sequence[Line], line: Line, pitch: float, column: Box, body: Body) -> bool:
    """Whether the line belongs to the paragraph above it. `pitch` is the usual step, in font sizes."""
    first, last = group[0], group[-1]
    size = statistics.median(item.size for item in (*group[-4:], line))
    step = (line.box.middle - last.box.middle) / size
    if step < 0.75 and not _marker(line):
        return True  # a part of an inline fraction, or the like
    if _is_code(first, body):
        return _is_code(line, body) and step < 2.5 * pitch
    steps = [(b.box.middle - a.box.middle) / size for a, b in itertools.pairwise(group[-4:])]
    is_title = last.size > 1.15 * body.size or last.style == "bold"
    is_centred = abs(line.box.left + line.box.right - last.box.left - last.box.right) < size
    is_centred = is_centred and abs(line.box.left - last.box.left) > size / 2
    may_be_spaced = _runs_on(last, line) or (is_centred and last.size > 1.15 * body.size)
    widest = max(*steps, min(pitch, 1.2)) if steps else 1.9 if may_be_spaced else max(pitch, 1.25)
    if step > (1.22 if line.tokens[0].is_exact else 1.3) * widest or not last.box.is_stacked_with(line.box):
        return False
    if _begins_block(group, line, body) or _looks_different(group, line):
        return False
    if is_centred:
        is_long = len(last.tokens) > 5 and last.box.width > 0.8 * line.box.width
        return not ends_sentence(last.plain) and (is_title or is_long or _runs_on(last, line))
    return _keeps_indent(group, line) and _is_full(group, line, column, body)


def _runs_on(last: Line, line: Line) -> bool:
    is_broken_word = bool(re.search(r"[^\W\d]-$", last.plain))
    is_lower = bool(re.match(r"[^\W\d]+\W*( |$)", line.plain)) and line.plain[0].islower()
    return is_broken_word or (is_lower and (last.plain[-1] in ":;" or not ends_sentence(last.plain)))


def _begins_block(group: Sequence[Line], line: Line, body: Body) -> bool:
    """A dash or a number may also start a line in the middle of a sentence."""
    last = group[-1]
    has_ended = ends_sentence(last.plain)
    if marker := _marker(line):
        is_ambiguous = marker.text in "-\u2013\u2014" or NUMBER.fullmatch(marker.text)
        if has_ended or _marker(group[0]) or not is_ambiguous:
            return True
    is_listing = _is_code(line, body) and (has_ended or abs(line.box.left - last.box.left) > line.size / 2)
    are_fields = _FIELD.match(line.plain) and _FIELD.match(last.plain)
    has_boxes = any(token.text in CHECKBOXES for token in line.tokens)
    is_entry = LEADER.search(last.plain) or LEADER.fullmatch(line.plain) or has_boxes
    return bool(_has_gap(line) or is_listing or are_fields or is_entry or (has_ended and CAPTION.match(line.plain)))


def _looks_different(group: Sequence[Line], line: Line) -> bool:
    last = group[-1]
    if _runs_on(last, line):
        return abs(line.size - last.size) > 0.3 * last.size
    may_be_heading = len(group) == 1 or ends_sentence(last.plain) or all(item.style == "bold" for item in group)
    return not _is_same_size(last, line) or (may_be_heading and (last.style == "bold") != (line.style == "bold"))


def _keeps_indent(group: Sequence[Line], line: Line) -> bool:
    """Only a paragraph's first line may start further in or out than the rest."""
    first, last = group[0], group[-1]
    indent, is_open = (_start(line) - _start(last)) / last.size, not ends_sentence(last.plain)
    if abs(indent) < 0.7 or (_runs_on(last, line) and not (indent < 0 and _marker(first))):
        return True
    if indent < 0:
        return not _marker(first) and (len(group) == 1 or (is_open and _start(last) <= _start(first) + last.size))
    is_under_word = any(abs(token.box.left - line.box.left) < last.size / 4 for token in first.tokens[1:4])
    return len(group) == 1 and (is_open or is_under_word or _marker(first) is not None)


def _is_full(group: Sequence[Line], line: Line, column: Box, body: Body) -> bool:
    """If this line's first word would have fitted on the previous line, the paragraph ended there."""
    last, box = group[-1], box_around([*group[-4:], line])
    right_to_left, runs_on = is_right_to_left(last.plain), _runs_on(last, line)
    is_large = last.size > 1.15 * body.size and not any(map(str.isdecimal, line.plain))
    is_short = len(last.tokens) < 5 and not UNSPACED.search(last.plain) and last.box.width < 0.8 * column.width
    is_narrow = box.width < _NARROWEST * last.size or is_short or (len(group) == 1 and box.width < 0.5 * column.width)
    is_prose = runs_on or (len(group) > 2 and all(itertools.starmap(_runs_on, itertools.pairwise(group[-3:]))))
    if is_narrow and not is_prose and not is_large:
        return False
    word = line.tokens[-1 if right_to_left else 0]
    spare = last.box.left - box.left if right_to_left else box.right - last.box.right
    slack = 6 if runs_on else 1.5 if ends_sentence(last.plain) else 3
    return spare < (last.size if UNSPACED.match(word.text) else word.box.width) + slack * last.size


def _has_gap(line: Line) -> bool:
    return any(b.box.left - a.box.right > 2 * line.size for a, b in itertools.pairwise(line.spans))


def _block(lines: Sequence[Line], depth: int, body: Body, is_stacked: bool) -> Block:
    first = lines[0]
    if _is_code(first, body):
        return block_of("code", code_of(lines), lines)
    text = LEADER.sub(" ...", paragraph_of(lines, body.vocabulary)).strip()
    marker = _marker(first)
    if CAPTION.match(text) and not LEADER.search(first.plain):
        return block_of("caption", text, lines)
    if (not marker or NUMBER.fullmatch(marker.text)) and not is_stacked and _is_heading(lines, text, body):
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
