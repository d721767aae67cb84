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
_SURE = 0.97  # a second reading of a table that is surer than this was more often worse than better
_MARGIN = 0.02  # of the page


@dataclass(frozen=True)
class Table:
    element: str
    confidence: float


def checked(element: str, page: Result, printed: Sequence[Word], ask: Callable[[Box], Result]) -> Table:
    """`printed` is the page's own text, if it has any that can be trusted."""
    box, (head, cells, _) = doctags.box_of(element), _parts(element)
    inside = [word for word in printed if box and box.holds(word.box)]
    first = Table(element, _confidence(head, cells, page, inside))
    if first.confidence >= _SURE or box is None:
        return first
    again = ask(box.widened(_MARGIN))
    found = [item for item in doctags.elements_in(again.text, again.finish_reason) if item.startswith(TABLE)]
    if len(found) != 1 or again.finish_reason != "stop":
        return first
    own_head, own_cells, _ = _parts(found[0])
    second = Table(element.replace(head + cells, head + own_cells, 1), _confidence(own_head, own_cells, again, inside))
    return max(first, second, key=lambda table: table.confidence)


def _parts(element: str) -> Sequence[str]:
    found = _CELLS.match(element)
    assert found, "the element has been closed"
    return found.groups()


def _confidence(head: str, cells: str, result: Result, printed: Sequence[Word]) -> float:
    """The share of words that the table and the page's own text have in common; without that, the model's own."""
    expected = Counter(_WORD.findall(" ".join(word.text for word in printed)))
    if expected:
        found = Counter(_WORD.findall(re.sub(r"<\w+>", " ", cells)))
        return (found & expected).total() / (found | expected).total()
    start = "".join(text for text, _ in result._tokens).find(head) + len(head)
    logprobs, at = [], 0
    for text, logprob in result._tokens:
        if at >= start and text in ("<caption>", "<footnote>", "</otsl>"):
            break
        logprobs += [logprob] * (at >= start)
        at += len(text)
    return math.exp(statistics.fmean(logprobs)) if logprobs else 0.0
