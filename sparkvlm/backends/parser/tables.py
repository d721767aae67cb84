"""Judges each table that the model wrote, and has it read a doubtful one again, cut out and so enlarged."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sparkvlm.backends.parser import doctags
from sparkvlm.core.request import Result
from sparkvlm.images.page_text import Box, Word

TABLE = "<otsl>"
_CELLS = re.compile(r"(<otsl>(?:<loc_\d+>)*)(.*?)(<caption>|<footnote>|</otsl>)", re.DOTALL)
_WORD = re.compile(r"\w+(?:[.,]\d+)*")
_SURE = 0.97  # another reading of a table that is surer than this was more often worse than better
# Of the page, around the table. Each reading may lose a row or a column, but seldom the same one.
_MARGINS = (0.01, 0.02, 0.035)


@dataclass(frozen=True)
class Table:
    element: str
    confidence: float


def checked(
    element: str, page: Result, printed: Sequence[Word], ask: Callable[[Sequence[Box]], Sequence[Result]]
) -> Table:
    """`printed` is the page's own text, if it has any that can be trusted. Without it, readings judge each other."""
    box, (head, cells, _) = doctags.box_of(element), _parts(element)
    expected = _words(" ".join(word.text for word in printed if box and box.holds(word.box)))
    first = Table(element, _overlap(_words(cells), expected) if expected else _likelihood(head, page))
    if first.confidence >= (1 if expected else _SURE) or box is None:
        return first
    readings = [cells]
    for again in ask([box.widened(margin) for margin in _MARGINS]):
        found = [item for item in doctags.elements_in(again.text, again.finish_reason) if item.startswith(TABLE)]
        readings += [_parts(found[0])[1]] if len(found) == 1 and again.finish_reason == "stop" else []
    if len(readings) == 1:
        return first
    words = list(map(_words, readings))
    judges = [[expected] if expected else words[:at] + words[at + 1 :] for at in range(len(words))]
    scores = [
        statistics.fmean(_overlap(own, other) for other in others) for own, others in zip(words, judges, strict=True)
    ]
    best = scores.index(max(scores))
    return Table(element.replace(head + cells, head + readings[best], 1), scores[best])


def _parts(element: str) -> Sequence[str]:
    found = _CELLS.match(element)
    assert found, "the element has been closed"
    return found.groups()


def _words(cells: str) -> Counter[str]:
    return Counter(_WORD.findall(re.sub(r"<\w+>", " ", cells)))


def _overlap(first: Counter[str], second: Counter[str]) -> float:
    return (first & second).total() / max(1, (first | second).total())


def _likelihood(head: str, page: Result) -> float:
    """The mean probability of the tokens of the cells that follow `head`."""
    start = "".join(text for text, _ in page._tokens).find(head) + len(head)
    logprobs, at = [], 0
    for text, logprob in page._tokens:
        if at >= start and text in ("<caption>", "<footnote>", "</otsl>"):
            break
        logprobs += [logprob] * (at >= start)
        at += len(text)
    return math.exp(statistics.fmean(logprobs)) if logprobs else 0.0
