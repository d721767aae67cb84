"""What labels have taught a classifier, as data. docs/formats.md describes its file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sparkvlm.backends.classifier.head import NONE_OF_THESE, Head, decoded
from sparkvlm.core import json_files

FILE = "classifier.json"
FORMAT_VERSION = 1
DEFINING = ("choices", "multi_label", "label_template", "image_detail", "preprocessor")  # a head holds only for these


@dataclass(frozen=True)
class Accuracy:
    right: int
    rows: int
    low: float  # the 95% Wilson interval of the share that is right
    high: float

    def __str__(self) -> str:
        share = f"{self.right / self.rows:.0%} (95% interval {self.low:.0%} to {self.high:.0%})"
        return f"{self.right:,} of {self.rows:,} right, {share}"


@dataclass(frozen=True, kw_only=True)
class ClassifierSummary:
    """What a fit found. Print it for a report. Both accuracies are on the labelled rows."""

    before: Accuracy | None  # zero-shot's; None for an embedder that reads no text
    after: Accuracy  # by cross-validation
    uses_head: bool
    zero_shot_weight: float
    examples: Mapping[str, int]  # of each choice
    unlabelled_rows: int
    left_out: Sequence[str]  # the labelled rows that could not be used, each with the reason
    notes: Sequence[str]

    def __str__(self) -> str:
        lines = [f"Learnt from {self.after.rows:,} labelled and {self.unlabelled_rows:,} unlabelled row(s)."]
        lines += [f"Before, by zero-shot: {self.before}."] * bool(self.before)
        if self.uses_head:
            lines.append(f"After, by cross-validation: {self.after}.")
        else:
            lines.append("No head was clearly better, so the answers stay zero-shot's. Label more rows.")
        lines.append("Accuracy and confidences hold for rows like the labelled ones.")
        if self.left_out:
            lines.append(f"{len(self.left_out)} labelled row(s) were left out, such as {self.left_out[0]}")
        return "\n".join([*lines, *self.notes])


@dataclass(frozen=True)
class EmbedderRef:
    name: str  # a Hugging Face id, or a folder
    revision: str  # as its bundle's manifest has it
    precision: str


@dataclass(frozen=True)
class LearntClassifier:
    embedder: EmbedderRef
    options: Mapping[str, Any]  # those in DEFINING
    head: Head
    summary: ClassifierSummary

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.options, asdict(self.head)], sort_keys=True).encode()).hexdigest()[:16]

    def stored(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    @classmethod
    def parse(cls, stored: Any, path: object) -> LearntClassifier:
        try:
            if stored["format_version"] <= FORMAT_VERSION:
                summary, head, options = stored["summary"], Head(**stored["head"]), stored["options"]
                accuracies = {name: summary[name] and Accuracy(**summary[name]) for name in ("before", "after")}
                numbers = np.concatenate([decoded(head.weights), decoded(head.centres), [head.zero_shot_weight + 0.0]])
                if not (np.isfinite(numbers).all() and set(head.names) <= {*options["choices"], NONE_OF_THESE}):
                    raise ValueError
                return cls(
                    EmbedderRef(**stored["embedder"]),
                    {name: options[name] for name in DEFINING},
                    head,
                    ClassifierSummary(**{**summary, **accuracies}),
                )
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"{path} holds a damaged classifier. Learn it again from its labels.") from None
        raise ValueError(f"{path} holds a classifier that a newer sparkvlm learnt. Upgrade sparkvlm.")

    def save(self, folder: str | os.PathLike[str]) -> None:
        json_files.write(folder, FILE, self.stored())

    @classmethod
    def in_folder(cls, folder: str | os.PathLike[str]) -> LearntClassifier | None:
        """None if that is not a folder that `sparkvlm learn --choices` wrote."""
        return json_files.read(folder, FILE, cls.parse)
