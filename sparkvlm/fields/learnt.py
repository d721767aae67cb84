"""What labels have taught an extractor, as data. docs/formats.md describes its file."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sparkvlm.core import json_files

FILE = "extractor.json"
FORMAT_VERSION = 1
_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class FieldSummary:
    labels: int
    not_on_page: Sequence[str]  # each as "document: label"
    right_without: int  # of the labels, by the built-in weights
    right_learnt: int | None  # by cross-validation; None if no ranker was tried
    tried_on: int
    uses_ranker: bool


@dataclass(frozen=True, kw_only=True)
class LearningSummary:
    """What a fit found. Print it for a report."""

    documents: int
    fields: Mapping[str, FieldSummary]
    unlabelled_fields: Sequence[str]
    unread: Sequence[str]  # the documents that could not be used, each with the reason
    target_accuracy: float
    failure_probability: float
    test_rows: int = 0  # that were kept out of training, to set the cut-off
    cutoff: float | None = None  # the least confidence of an accepted row
    share_accepted: float = 0.0  # of the test rows
    labels_needed: int = 0  # the fewest with which a row could be accepted
    reason: str | None = None  # why there is no cut-off

    def __str__(self) -> str:
        lines = [f"Learnt from {self.documents:,} labelled document(s)."]
        for name, item in self.fields.items():
            line = f"{name}: {item.right_without} of {item.tried_on} right with no labels"
            if item.right_learnt is not None:
                use = "used" if item.uses_ranker else "not used"
                line += f", and {item.right_learnt} with the ranker by cross-validation, which is {use}"
            lines.append(f"{line}.")
            if item.not_on_page:
                lines.append(
                    f"  {len(item.not_on_page)} label(s) are not among their page's words: {_some(item.not_on_page)}"
                )
        if self.unread:
            lines.append(f"{len(self.unread)} document(s) were left out: {_some(self.unread)}")
        if self.cutoff is None:
            return "\n".join([*lines, f"No row will be accepted. {self.reason}"])
        lines.append(
            f"A row is accepted at a confidence of {self.cutoff:.4g} or more, as {self.share_accepted:.0%} of "
            f"{self.test_rows:,} test rows were. On documents like those, at least {self.target_accuracy:.1%} of "
            f"accepted rows are right, except with probability {self.failure_probability:g}."
        )
        if self.unlabelled_fields:
            lines.append(f"That says nothing of the fields with no labels: {', '.join(self.unlabelled_fields)}.")
        return "\n".join(lines)


def _some(texts: Sequence[str]) -> str:
    return "; ".join([*texts[:_SHOWN], *["..."] * (len(texts) > _SHOWN)])


@dataclass(frozen=True, kw_only=True)
class Learnt:
    options: Mapping[str, Any] = field(default_factory=dict)  # the task's, which it holds good for
    weights: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # for the fields that use a ranker
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the labels of those that are names
    calibration: Mapping[str, Sequence[float]] = field(default_factory=dict)  # a slope and an offset on the logit
    summary: LearningSummary | None = None
    ocr: str = "auto"  # what read the labelled documents, and so the command's default

    @property
    def cutoff(self) -> float | None:
        return self.summary.cutoff if self.summary else None

    @property
    def digest(self) -> str:
        deciding = [self.weights, self.spellings, self.calibration, self.cutoff]
        return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:16]

    def calibrated(self, name: str, confidence: float) -> float:
        if name not in self.calibration:
            return confidence
        slope, offset = self.calibration[name]
        return 0.5 + math.tanh((slope * logit(confidence) + offset) / 2) / 2

    def stored(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def parse(cls, stored: Any, path: object) -> Learnt:
        try:
            if stored["format_version"] <= FORMAT_VERSION:
                fields = {name: FieldSummary(**item) for name, item in stored["summary"]["fields"].items()}
                return cls(
                    ocr=str(stored["ocr"]),
                    options=dict(stored["options"]),
                    weights={name: {k: float(v) for k, v in own.items()} for name, own in stored["weights"].items()},
                    spellings={name: list(map(str, texts)) for name, texts in stored["spellings"].items()},
                    calibration={name: [float(a), float(b)] for name, (a, b) in stored["calibration"].items()},
                    summary=LearningSummary(**{**stored["summary"], "fields": fields}),
                )
        except (LookupError, TypeError, ValueError, AttributeError):
            raise ValueError(f"{path} holds a damaged extractor. Learn it again from its labels.") from None
        raise ValueError(f"{path} holds an extractor that a newer sparkvlm learnt. Upgrade sparkvlm.")

    def save(self, folder: Path) -> None:
        json_files.write(folder, FILE, self.stored())

    @classmethod
    def in_folder(cls, folder: str | os.PathLike[str]) -> Learnt | None:
        """None if that is not a folder that `sparkvlm learn` wrote."""
        return json_files.read(folder, FILE, cls.parse)


def logit(confidence: float) -> float:
    bounded = min(max(confidence, 1e-9), 1 - 1e-9)
    return math.log(bounded / (1 - bounded))
