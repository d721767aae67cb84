"""How many answers are right, and how that changes with their confidence."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparkvlm.questions.words import folded
from sparkvlm.review.answers import Answer
from sparkvlm.review.comparing import NULL, is_right, shown, unmatched_items
from sparkvlm.review.line_items import LineItems

_Z = 1.959964  # for 95%
_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_SHOWN = 5


class Cut(NamedTuple):
    """The rows with at least that confidence: their share of all rows, and the share of them that is right."""

    confidence: float
    coverage: float
    accuracy: float


@dataclass(frozen=True)
class Mark:
    """One answer compared with its label."""

    right: bool
    confidence: float
    confusions: Sequence[tuple[str, str]]

    @classmethod
    def of(cls, answer: Answer | None, label: Any, date_order: str | None, loose: bool = False) -> Mark:
        """`answer` is None for a row that failed, which counts as wrong."""
        if answer is None:
            return cls(False, 0.0, [(shown(label), "(error)")])
        is_choice = isinstance(label, str) and not answer.has_tags and label != NULL and label in (answer.scores or ())
        right = label == answer.value if is_choice else is_right(answer.value, label, date_order, loose)
        pairs = [] if right else [(_spelt(label, answer), shown(answer.value))]
        if not right and isinstance(answer.value, list) and label != NULL:
            missed, extra = unmatched_items(answer.value, label, date_order, loose)
            pairs = [(_spelt(item, answer), "(missed)") for item in missed]
            pairs += [("(extra)", shown(item)) for item in extra]
        return cls(right, answer.confidence or 0.0, pairs)


def _spelt(label: Any, answer: Answer) -> str:
    """The label as its choice is spelt, so that "Cat " and "cat" count as one confusion."""
    text, choices = shown(label).strip(), answer.scores or ()
    return text if text in choices else next((one for one in choices if folded(one) == folded(text)), text)


@dataclass(frozen=True)
class Score:
    """The accuracy of one question or field. `confusions` counts wrong (label, answer) pairs, the commonest first."""

    rows: int
    right: int
    confusions: dict[tuple[str, str], int]
    curve: list[Cut]  # one for each confidence that occurs, the highest first
    line_items: LineItems | None = None  # for an array of structs

    @classmethod
    def of(cls, marks: Iterable[Mark], line_items: LineItems | None = None) -> Score:
        marks = sorted(marks, key=lambda mark: -mark.confidence)
        curve, rows, right = [], 0, 0
        for confidence, group in itertools.groupby(marks, lambda mark: mark.confidence):
            tied = [mark.right for mark in group]
            rows, right = rows + len(tied), right + sum(tied)
            curve.append(Cut(confidence, rows / len(marks), right / rows))
        confusions = Counter(pair for mark in marks for pair in mark.confusions)
        return cls(rows, right, dict(confusions.most_common()), curve, line_items)

    @property
    def accuracy(self) -> float:
        return self.right / self.rows

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of the accuracy."""
        return wilson_interval(self.right, self.rows)

    def above(self, confidence: float) -> Cut | None:
        """The rows with at least that confidence, or None if there are none."""
        cuts = [cut for cut in self.curve if cut.confidence >= confidence]
        return cuts[-1]._replace(confidence=confidence) if cuts else None

    @property
    def _headline(self) -> str:
        low, high = self.interval
        return f"{self.right} of {self.rows} right, {self.accuracy:.0%} (95% interval {low:.0%} to {high:.0%})"

    @property
    def _details(self) -> list[str]:
        cuts = filter(None, map(self.above, _THRESHOLDS))
        confusions = itertools.islice(self.confusions.items(), _SHOWN)
        return [
            *([str(self.line_items)] if self.line_items else []),
            *(f"above {cut.confidence:g}: {cut.coverage:.0%} of rows, {cut.accuracy:.0%} right" for cut in cuts),
            *(f"{label[:60]} -> {answer[:60]}: {count}" for (label, answer), count in confusions),
        ]


@dataclass(frozen=True)
class Evaluation:
    """`scores` are by question or field. `unmatched` has the keys of the labels that no row has."""

    scores: dict[str, Score]
    unmatched: list[str]
    unlabelled: int  # how many rows of the output have no label
    unused_columns: list[str]  # label columns that check no answer
    unknown_labels: list[str]  # labels that are none of their question's choices
    changed: list[str]  # the keys of the labels that were left out, since their image has changed

    @property
    def accuracy(self) -> float:
        """Over all questions and fields."""
        return sum(item.right for item in self.scores.values()) / sum(item.rows for item in self.scores.values())

    @property
    def _notes(self) -> list[str]:
        keys, changed = (", ".join(of[:_SHOWN]) + ", ..." * (len(of) > _SHOWN) for of in (self.unmatched, self.changed))
        unknown = ", ".join(self.unknown_labels[:_SHOWN])
        notes = {
            f"{len(self.unmatched)} label(s) are unmatched, since no row has their key: {keys}": self.unmatched,
            f"{len(self.changed)} label(s) are left out, since their image has changed: {changed}": self.changed,
            f"{self.unlabelled} row(s) have no label.": self.unlabelled,
            f"Columns of the labels that are not compared: {', '.join(self.unused_columns)}": self.unused_columns,
            f"Counted as wrong, but none of the choices: {unknown}": self.unknown_labels,
        }
        return [note for note, applies in notes.items() if applies]

    def __str__(self) -> str:
        blocks = ([f"{name}: {item._headline}", *item._details] for name, item in self.scores.items())
        return "\n".join([*("\n  ".join(block) for block in blocks), *self._notes])


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    centre, spread = count + _Z**2 / 2, _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    return max(0.0, (centre - spread) / (total + _Z**2)), min(1.0, (centre + spread) / (total + _Z**2))
