"""Finds displayed formulas. Their words say little without their layout, so a model reads them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from sparkvlm.layout.lines import BULLET, Line, box_around
from sparkvlm.layout.text import text_of

_RELATION = re.compile(
    r"[=<>\u2190-\u21ff\u2208-\u220d\u220f-\u2211\u221a\u221d\u222b-\u2233\u223c-\u22ff\u2a00-\u2aff]"
)
_MATHS = re.compile(r"[\u0391-\u03f5\u2200-\u22ff\u27c0-\u27ef\u2980-\u2aff\U0001d400-\U0001d7ff^]|\b[A-Za-z]_")
_VARIABLE = re.compile(r"(?<![A-Za-z\d.,'\u2019])[A-Za-wyz](?![A-Za-z.'\u2019])|(?<!\d )\bx\b(?! ?\d)")
_WORD = re.compile(r"[^\W\d_\u0391-\u03f5\U0001d400-\U0001d7ff]{3,}")
_FUNCTIONS = {"sin", "cos", "tan", "log", "exp", "lim", "max", "min", "sup", "inf", "det", "arg", "mod", "var", "cov"}
_VALUE = re.compile(r"[A-Za-z] ?[=<>\u2264\u2265\u2248] ?[-\u2212]?[\d.,]+ ?%?")  # as in "n = 1,204"
_LABEL = re.compile(r"\([A-Z]?[\d.]{1,6}[a-z]?\)")


def _share_of_words(line: Line) -> float:
    words = [
        word for word in _WORD.findall(re.sub(r"[_^](\(.*?\)|\w+)", "", line.plain)) if word.lower() not in _FUNCTIONS
    ]
    return sum(map(len, words)) / sum(len(token.text) for token in line.tokens)


def is_maths(line: Line) -> bool:
    if line.style == "code" or not _RELATION.search(line.plain) or re.search(r"<-|->|[\"@]|://|</", line.plain):
        return False
    has_symbols = _MATHS.search(line.plain) or _VARIABLE.search(line.plain)
    limit = 0.6 if _is_labelled(line) else 0.45 if _MATHS.search(line.plain) else 0.25
    return (
        bool(has_symbols) and _share_of_words(line) < limit and sum(token.style == "code" for token in line.tokens) < 2
    )


def _is_labelled(line: Line) -> bool:
    return len(line.spans) > 1 and any(_LABEL.fullmatch(line.spans[end].plain) for end in (0, -1))


def formulas_in(lines: Sequence[Line], left: float) -> Iterator[range]:
    """Each is a line of mathematics that is set off from the text, with the fractions and limits around it."""
    done = 0

    def is_part(at: int, inner: range) -> bool:
        line, box = lines[at], box_around(lines[inner.start : inner.stop])
        gap = line.box.gap_to(box) / lines[inner.start].size
        is_inset = line.box.left > left + line.size or gap < 0
        return is_inset and line.style != "code" and gap < 0.6 and (_share_of_words(line) < 0.45 or gap < -0.2)

    for at, line in enumerate(lines):
        if (
            at < done
            or not is_maths(line)
            or (BULLET.fullmatch(line.tokens[0].text) and line.plain[0] not in "-\ufffd")
        ):
            continue
        found = range(at, at + 1)
        while found.start > done and len(found) < 40 and is_part(found.start - 1, found):
            found = range(found.start - 1, found.stop)
        while found.stop < len(lines) and len(found) < 40 and is_part(found.stop, found):
            found = range(found.start, found.stop + 1)
        box = box_around(lines[found.start : found.stop])
        before, after = lines[max(0, found.start - 1) : found.start], lines[found.stop : found.stop + 1]
        # The last line of a paragraph, or one in its middle, may be all symbols too.
        is_flush = any(
            abs(other.box.left - box.left) < line.size / 2 and other.box.gap_to(box) < 0.7 * line.size
            for other in (*before, *after)
        )
        if len(found) == 1 and _VALUE.fullmatch(text_of(line)):
            continue  # its words say it all
        if _is_labelled(line) or (not is_flush and (box.left > left + line.size or _MATHS.search(line.plain))):
            done = found.stop
            yield found
