"""Compares an array of structs with its label row by row, since one wrong cell makes the whole array wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sparkvlm.review.comparing import is_right, items_in


@dataclass
class LineItems:
    """Counts over all the labelled documents. `right` counts the lines in which every cell is right."""

    labelled: int = 0
    answered: int = 0
    right: int = 0
    right_by_column: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, pairs: Sequence[tuple[Any, Any]], date_order: str | None, loose: bool) -> LineItems | None:
        """From each document's answer and label, or None if they are not arrays of structs."""
        if not all(value is None or isinstance(value, list) for value, _ in pairs):
            return None
        documents = [(value or [], items_in(label)) for value, label in pairs]
        lines = [line for document in documents for side in document for line in side if line is not None]
        if not lines or not all(isinstance(line, dict) for line in lines):
            return None
        columns, found = list(dict.fromkeys(name for line in lines for name in line)), cls()
        cells = Counter[str]()
        for answers, labels in documents:
            found.labelled, found.answered = found.labelled + len(labels), found.answered + len(answers)
            for right in _paired(answers, labels, columns, date_order, loose):
                found.right += len(right) == len(columns)
                cells.update(right)
        found.right_by_column = {name: cells[name] for name in columns}
        return found

    def __str__(self) -> str:
        columns = ", ".join(f"{name} {count}" for name, count in self.right_by_column.items())
        return (
            f"line by line: {self.right} of {self.labelled} right, with {self.answered} answered; by column: {columns}"
        )


def _paired(
    answers: list[Any], labels: list[Any], columns: list[str], date_order: str | None, loose: bool
) -> list[list[str]]:
    """The right columns of each pair of lines. The lines that agree most are paired first, in whatever order."""
    agreeing = {
        (at, to): [name for name in columns if is_right(answer.get(name), label.get(name), date_order, loose)]
        for at, answer in enumerate(answers)
        for to, label in enumerate(labels)
        if answer and label
    }
    pairs, used_answers, used_labels = [], set(), set()
    for (at, to), right in sorted(agreeing.items(), key=lambda item: -len(item[1])):
        if at not in used_answers and to not in used_labels:
            used_answers.add(at)
            used_labels.add(to)
            pairs.append(right)
    return pairs
