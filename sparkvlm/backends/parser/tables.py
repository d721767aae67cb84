"""Judges each table that the model wrote, and has it read a doubtful one again, cut out and so enlarged."""

from __future__ import annotations

import itertools
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sparkvlm.backends.parser import doctags
from sparkvlm.core.request import Result
from sparkvlm.images.page_text import Box, Word

TABLE = "<otsl>"
_CELLS = re.compile(r"(<otsl>(?:<loc_\d+>)*)(.*?)(<caption>|<footnote>|</otsl>)", re.DOTALL)
_WORD = re.compile(r"(?:(?<!\w)[-(](?=\d))?\w+(?:[.,]\d+)*")
_SURE = 0.97  # another reading of a table that is surer than this was more often worse than better
# Of the page, around the table. Each reading may lose a row or a column, but seldom the same one.
MARGINS = (0.01, 0.02, 0.035)


@dataclass(frozen=True)
class CheckedTable:
    element: str
    confidence: float


def checked(
    element: str, page: Result, printed: Sequence[Word], ask: Callable[[Sequence[Box]], Sequence[Result]]
) -> CheckedTable:
    """`printed` is the page's own text, if it has any that can be trusted. Without it, the readings are compared."""
    box, (head, cells, _) = doctags.box_of(element), _parts(element)
    printed = [word for word in printed if box and box.holds(word.box)]
    first = CheckedTable(element, agreement(cells, printed) if printed else _likelihood(head, page))
    if first.confidence >= (1 if printed else _SURE) or box is None:
        return first
    readings = [cells, *(_parts(item)[1] for item in tables_in(ask([box.widened(margin) for margin in MARGINS])))]
    if len(readings) == 1:
        return first
    words = list(map(_words, readings))
    scores = [
        agreement(readings[at], printed)
        if printed
        else statistics.fmean(_overlap(own, other) for other in words[:at] + words[at + 1 :])
        for at, own in enumerate(words)
    ]
    best = scores.index(max(scores))
    return CheckedTable(element.replace(head + cells, head + readings[best], 1), scores[best])


def tables_in(readings: Sequence[Result]) -> Iterator[str]:
    """The element of each reading that ended by itself, and has just one table."""
    for reading in readings:
        found = [item for item in doctags.elements_in(reading.text, reading.finish_reason) if item.startswith(TABLE)]
        yield from found if len(found) == 1 and reading.finish_reason == "stop" else ()


def has_same_words(element: str, printed: Sequence[Word]) -> bool:
    """Whether the table loses no word and adds none. It may repeat a heading that spans several cells."""
    written, own = _words(_parts(element)[1]), _words(" ".join(word.text for word in printed))
    return own <= written and all(word in own and not word[-1].isdecimal() for word in written - own)


def _parts(element: str) -> Sequence[str]:
    found = _CELLS.match(element)
    assert found, "the element has been closed"
    return found.groups()


def _words(cells: str) -> Counter[str]:
    return Counter(_WORD.findall(re.sub(r"</?\w+>", " ", cells).replace("\u2212", "-")))


def agreement(cells: str, printed: Sequence[Word]) -> float:
    """The share of words in common, times the share of figures that are printed right of their left neighbour."""
    places = defaultdict(list)
    for word in printed:
        for part in _words(word.text):
            places[part].append(word.box)
    rows = (
        [next(iter(words)) for words in map(_words, re.split(r"<\w+>", row)) if words] for row in cells.split("<nl>")
    )
    placed = [
        any(a.left < b.left and abs(a.top - b.top) < 0.9 * a.height for a in places[left] for b in places[right])
        for row in rows
        for left, right in itertools.pairwise(row)
        if right[-1].isdecimal() and places[left] and places[right]
    ]
    return _overlap(_words(cells), _words(" ".join(word.text for word in printed))) * statistics.fmean(placed or [1])


def _overlap(first: Counter[str], second: Counter[str]) -> float:
    return (first & second).total() / max(1, (first | second).total())


def _likelihood(head: str, page: Result) -> float:
    """The mean probability of the tokens of the cells that follow `head`."""
    start = "".join(text for text, _ in page.payload).find(head) + len(head)
    logprobs, at = [], 0
    for text, logprob in page.payload:
        if at >= start and text in ("<caption>", "<footnote>", "</otsl>"):
            break
        logprobs += [logprob] * (at >= start)
        at += len(text)
    return math.exp(statistics.fmean(logprobs)) if logprobs else 0.0
