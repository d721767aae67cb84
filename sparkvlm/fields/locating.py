"""Finds a value that someone else gave, a label or a model's answer, among a document's words."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from sparkvlm.fields.candidates import Candidate, candidates_for, converted
from sparkvlm.fields.document import Cell, Document, Part, Span
from sparkvlm.fields.targets import Target
from sparkvlm.fields.vocabulary import letters_and_digits

_NEARLY = 0.88  # of two texts' letters, where OCR has misread a few


def key_of(value: Any) -> Any:
    return letters_and_digits(value) if isinstance(value, str) else value


def parts_of(target: Target, value: Any) -> list[tuple[str, Target, Any]]:
    """The value, or each cell of its line items, with its path and its field. Nulls are left out."""
    parts = [(target.name, target, value)]
    if target.kind == "rows":
        columns, rows = [Target(item) for item in target.field.element.fields], enumerate(value or ())
        parts = [(f"{target.name}[{at}].{c.name}", c, (row or {}).get(c.name)) for at, row in rows for c in columns]
    return [part for part in parts if part[2] is not None]


def located(value: Any, target: Target, document: Document, date_order: str | None) -> Iterator[Candidate]:
    """Each place where the value is printed. Text is compared by its letters and digits."""
    if target.field.kind != "string":
        every = candidates_for(target, document, date_order)
    else:
        spans = (span for cell in document.cells for span in _spelling(key_of(value), cell))
        every = [converted(span, target.field, date_order) for span in spans]
    return (item for item in every if item.value is not None and item.key == key_of(value))


def nearest(text: str, candidates: Sequence[Candidate]) -> list[int]:
    """The candidates that are that text but for a few characters."""
    matcher = difflib.SequenceMatcher(None, "", letters_and_digits(text), autojunk=False)

    def likeness(item: Candidate) -> float:
        matcher.set_seq1(item.key)
        return matcher.ratio() if matcher.real_quick_ratio() >= _NEARLY and matcher.quick_ratio() >= _NEARLY else 0

    ratios = list(map(likeness, candidates))
    best = max([_NEARLY, *ratios])
    return [at for at, ratio in enumerate(ratios) if ratio == best]


def _spelling(wanted: str, cell: Cell) -> Iterator[Span]:
    """The runs of whole words that start in this cell, go on below it, and spell `wanted`."""
    words = list(_words(cell))
    for start in range(len(words) if wanted else 0):
        spelt, parts = "", list[Part]()
        for word in itertools.chain(words[start:], _words_below(cell)):
            spelt += letters_and_digits(word.text)
            if not (spelt and wanted.startswith(spelt)):
                break
            parts.append(parts.pop()._replace(stop=word.stop) if parts and parts[-1].cell is word.cell else word)
            if spelt == wanted:
                yield Span(tuple(parts))
                break


def _words(cell: Cell) -> Iterator[Part]:
    start = 0
    for word in cell.text.replace(":", " ").replace("#", " ").split(" "):
        yield cell.part(start, start + len(word))
        start += len(word) + 1


def _words_below(cell: Cell) -> Iterator[Part]:
    while cell.below:
        yield from _words(cell := cell.below)
