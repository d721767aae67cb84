"""From a document's page rows to its output rows: its chunks, and an error in the place of each missing page."""

from __future__ import annotations

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.backends.chunker.blocks import joined, sections, words_in
from sparkvlm.backends.chunker.packing import pack
from sparkvlm.backends.chunker.pages import elements_of
from sparkvlm.backends.chunker.running import running_lines
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Result, failure
from sparkvlm.tasks.chunk import ChunkRow

_MOST_CHARACTERS = 50  # for each token, since a word that the model does not know is one token at any length


@dataclass(frozen=True)
class TokenLimit:
    count: Callable[[str], int]  # all the tokens that the model reads for a text, its prefix and special tokens too
    most: int
    with_headings: bool = True

    def fits(self, context: str, text: str) -> bool:
        return len(text) <= _MOST_CHARACTERS * self.most and self.count(context + text) <= self.most

    def leaves_room(self, context: str) -> bool:
        """Whether a chunk that begins so has half of its room left."""
        return self.count(context) <= (self.most + self.count("")) // 2

    def context(self, headings: Sequence[str]) -> str:
        """What is embedded before a chunk's text: its headings, or the innermost of them if they are long."""
        tails = ("\n".join([*headings[at:], ""]) for at in range(len(headings) if self.with_headings else 0))
        return next(filter(self.leaves_room, tails), "")


def chunk_document(key: Sequence[object], rows: Sequence[Mapping[str, Any]], limit: TokenLimit) -> list[Result]:
    """At least one result, whose payload is a `ChunkRow`. `rows` have the fields of `pages.page_columns`."""
    pages = {row.get("page") or 1: row for row in rows}
    if len(pages) < len(rows):
        page = Counter(row.get("page") or 1 for row in rows).most_common(1)[0][0]
        problem = f"Several rows are page {page} of this document. Add a column to the key, or remove the copies."
        return [_failed(RowError("repeated_page", problem), page)]
    pages = dict(sorted(pages.items()))
    faults = list(_faults(pages))
    results, missing = [result for result, _ in faults], sum(count for _, count in faults)
    results += _chunks(key, pages, limit)
    if not results:
        problem = "The parser found no text in this document. Check that it is blank, or parse it with other settings."
        return [_failed(RowError("no_text", problem), None)]
    results.sort(key=lambda result: result.payload.page)
    return [
        replace(result, payload=replace(result.payload, chunk_index=at, missing_pages=missing))
        for at, result in enumerate(results)
    ]


def _failed(error: RowError, page: int | None, page_error_kind: str | None = None) -> Result:
    return replace(failure(error), payload=ChunkRow(page=page, page_error_kind=page_error_kind))


def _faults(pages: Mapping[int, Mapping[str, Any]]) -> Iterator[tuple[Result, int]]:
    """An error for each page that was not read whole and for each gap in the numbers, with its count of pages."""

    def fault(page: int, problem: str, kind: str | None = None) -> Result:
        return _failed(RowError("missing_page", problem), page, kind)

    expected = 1
    for number, row in pages.items():
        if number > expected:
            absent = f"Page {expected} is" if number == expected + 1 else f"Pages {expected} to {number - 1} are"
            yield fault(expected, f"{absent} not in the input. Parse the whole document."), number - expected
        name = f"Page {number}" if row.get("page") else "The document"
        if row.get("error") or row.get("elements") is None:
            kind, why = row.get("error_kind"), row.get("error") or "The parser's output says why."
            yield fault(number, f"{name} was not parsed{f' ({kind})' if kind else ''}. {why}", kind), 1
        elif (reason := row.get("finish_reason")) in ("length", "loop"):
            problem = f"{name} was read only in part: its finish_reason is {reason}. Parse it with other settings."
            yield fault(number, problem), 1
        expected = number + 1


def _chunks(key: Sequence[object], pages: Mapping[int, Mapping[str, Any]], limit: TokenLimit) -> Iterator[Result]:
    read = {number: elements_of(row, number) for number, row in pages.items() if row.get("elements")}
    running = running_lines(list(filter(None, read.values())))
    blocks = joined((number, [item for item in page if item not in running]) for number, page in read.items())
    words, seen = words_in(blocks), Counter[str]()
    for section in sections(blocks, limit.leaves_room):
        context = limit.context(section.headings)
        for text, places in pack(section.blocks, functools.partial(limit.fits, context), words):
            content, numbers = json.dumps([key, section.headings, text]), sorted({place.page for place in places})
            seen[content] += 1
            confidences = [sure for number in numbers if isinstance(sure := pages[number].get("confidence"), float)]
            chunk = ChunkRow(
                page=numbers[0],
                chunk_id=hashlib.sha256(f"{content}{seen[content]}".encode()).hexdigest()[:32],
                text=text,
                headings=section.headings,
                pages=numbers,
                boxes=[place._asdict() for place in places if None not in place],
                tokens=limit.count(context + text),
                confidence=min(confidences, default=None),
            )
            yield Result(text=context + text, finish_reason="stop", payload=chunk)
