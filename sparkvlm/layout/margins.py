"""Finds what is on a page but no part of its text: running headers and footers, line numbers and watermarks."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Sequence

from sparkvlm.images.page_text import Box
from sparkvlm.layout.lines import FIGURE, Line, Span, box_around, is_marker
from sparkvlm.layout.marks import Marks
from sparkvlm.layout.text import LEADER, ends_sentence

_PAGE_NUMBER = re.compile(
    r"[-\u2013 ]*([^\W\d]{1,8}[.:]? ?)?(\d{1,4}|[ivx]{1,5})( ?(/|[^\W\d]{2,3}) ?\d{1,4})?[-\u2013 ]*"
)
_BARE_NUMBER = re.compile(r"[-\u2013 ]*(\d{1,4}|[ivx]{1,5})[-\u2013 ]*")
_AMOUNT = re.compile(r"\d[.,]\d\d\W{0,2}$")
# As fractions of the page's height: how far a header or a footer reaches, without and with a page number.
_TOP, _BOTTOM, _NUMBERED = 0.085, 0.11, 0.2


def running_lines(lines: Sequence[Line], height: float, size: float, at_top: bool) -> list[Line]:
    """Those of the page's lines that are its header, or its footer: small print near the edge, set off by a gap."""
    inward, count = list(lines if at_top else reversed(lines))[: 5 if at_top else 9], 0
    gaps = [b.box.gap_to(a.box) for a, b in itertools.pairwise(inward)]
    for at, (line, inner) in enumerate(itertools.pairwise(inward)):
        depth = (line.box.bottom if at_top else height - line.box.top) / height
        is_numbered = _is_numbered(line) and not any(map(_is_numbered, inward[:at]))
        is_bare = is_numbered and _BARE_NUMBER.fullmatch(line.plain)
        is_tiny = line.size < 0.55 * size and len(line.tokens) < 5
        reach = _NUMBERED if (is_numbered or is_tiny) and at == count else _TOP if at_top else _BOTTOM
        if depth > reach or not (is_bare or _may_run(line, size, at_top)):
            break
        is_ordinary = at > count and min(line.size, inward[at - 1].size) > 0.93 * size
        if is_ordinary and not is_numbered and (at_top or depth > _TOP):
            break  # several lines of ordinary print are a paragraph or an address
        is_row = len(line.spans) == len(inner.spans) > 1 and any(gaps[at] < 1.3 * gap for gap in gaps[at + 1 : at + 2])
        if gaps[at] > (0.9 if is_numbered or depth < 0.06 else 1.4) * min(size, line.size) and not is_row:
            count = at + 1
            if at_top and is_numbered:
                break
    return inward[:count][:: 1 if at_top else -1]


def kind_of_logo(box: Box) -> str | None:
    """What the words of a picture are, if it lies in the top or the bottom margin. `box` is in fractions."""
    return "page_header" if box.bottom < _TOP else "page_footer" if box.top > 1 - _BOTTOM else None


def _is_numbered(line: Line) -> bool:
    ends = (line.spans[0], line.spans[-1])
    if len(line.spans) == 1:
        return bool(
            _BARE_NUMBER.fullmatch(line.plain) or re.fullmatch(r"(?i)(page|seite|p[a\xe1]gina)\W*\d+.{0,9}", line.plain)
        )
    # A section's number stands close to its heading, and a page's far from the running title.
    gaps = (line.spans[1].box.left - ends[0].box.right, ends[1].box.left - line.spans[-2].box.right)
    return len(line.spans) <= 3 and any(
        _BARE_NUMBER.fullmatch(end.plain) and gap > 1.6 * line.size for end, gap in zip(ends, gaps, strict=True)
    )


def _may_run(line: Line, size: float, at_top: bool) -> bool:
    is_spread = any(b.box.left - a.box.right > 8 * line.size for a, b in itertools.pairwise(line.spans))
    is_heading = line.size > (1.45 if is_spread else 1.2) * size or (
        at_top and line.style == "bold" and line.size > 0.95 * size and not is_spread
    )
    is_note = line.tokens[0].size < 0.87 * line.size or (is_marker(line.tokens[0].text) and not _is_numbered(line))
    is_prose = line.size > 0.95 * size and len(line.spans) == 1 and ends_sentence(line.plain)
    is_data = _AMOUNT.search(line.plain) or sum(bool(FIGURE.fullmatch(span.plain)) for span in line.spans) > 2
    return not (is_heading or (is_note and not at_top) or is_prose or is_data or LEADER.search(line.plain))


def watermarks(spans: Sequence[Span], marks: Marks, size: float) -> list[Span]:
    """Large, pale words that lie over or among lines of ordinary print."""

    def is_watermark(span: Span) -> bool:
        small = [other.box for other in spans if other.size < span.size / 2.5 and other.box.is_level_with(span.box)]
        is_among = any(box.left < span.box.left for box in small) and any(box.right > span.box.right for box in small)
        is_over = any(box.is_stacked_with(span.box) for box in small)
        return (is_over or is_among) and marks.is_pale(span.box, small)

    large = [span for span in spans if span.size > 2.5 * size and sum(map(str.isalpha, span.plain)) > 1]
    return list(filter(is_watermark, large[:20]))


def line_numbers(spans: Sequence[Span]) -> list[Span]:
    """A column of evenly rising numbers in the margin, beside lines that run on from one to the next."""
    numbers = [span for span in spans if re.fullmatch(r"\d{1,4}", span.plain)]
    rest = [span for span in spans if len(span.tokens) > 3]
    if len(numbers) < 4 or len(rest) < 4:
        return []
    text, found = box_around(rest), []
    for side in ([s for s in numbers if s.box.right < text.left], [s for s in numbers if s.box.left > text.right]):
        side = sorted(side, key=lambda span: span.box.top)
        steps = [int(b.plain) - int(a.plain) for a, b in itertools.pairwise(side)]
        if len(steps) >= 3 and (step := statistics.mode(steps)) in (1, 5, 10) and steps.count(step) >= 0.7 * len(steps):
            beside = [span for span in rest if side[0].box.top < span.box.middle < side[-1].box.bottom]
            running_on = sum(span.plain[0].islower() and len(span.tokens) > 5 for span in beside)
            # A list's items run on too, but only from lines that have no number.
            level = sum(
                any(span.box.is_level_with(number.box) for number in side) for span in beside if span.plain[0].islower()
            )
            found += (
                side if running_on >= 0.25 * len(beside) and level >= 0.25 * min(len(side), len(beside)) > 0 else []
            )
    return found
