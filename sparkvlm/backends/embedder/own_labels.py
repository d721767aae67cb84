"""Answers with a checkpoint's own classification head, which brings its labels."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import CLASSIFYING, Labelling, Options
from sparkvlm.core.request import Result
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.models.vit_classifier import MULTI_LABEL, REGRESSION, SINGLE_LABEL, VitClassifier
from sparkvlm.questions import scores
from sparkvlm.questions.choices import Choices

_SHOWN = 5


def takes(option: str) -> bool:
    return option != "questions" and any(option in group.declared() for group in CLASSIFYING if group is not Labelling)


def keywords_for(family: VitClassifier, given: Mapping[str, Any]) -> dict[str, Any]:
    """With what the checkpoint implies: its labels as the choices, or a regression's outputs as a schema's fields."""
    for name, item in Options.declared().items():
        if not takes(name) and not item.asks_nothing(value := given.get(name, item.default)) and value != []:
            raise ValueError(f"This model gives the labels that it was trained on, so it takes no {name}. Remove it.")
    kind, multi_label, choices = family.problem_type, given.get("multi_label"), given.get("choices")
    if kind == REGRESSION:
        if choices is not None or multi_label:
            raise ValueError("This model gives numbers, and picks no labels. Remove choices and multi_label.")
        fields = {name: {"type": "number"} for name in family.labels}
        return {**given, "output_schema": {"type": "object", "properties": fields, "required": family.labels}}
    if multi_label is not None and kind == (SINGLE_LABEL if multi_label else MULTI_LABEL):
        how = "picks one label" if multi_label else "scores each label by itself"
        raise ValueError(f"This model was trained so that it {how}. Remove multi_label.")
    choices = list(dict.fromkeys(family.labels)) if choices is None else choices
    return {**given, "choices": choices, "multi_label": bool(multi_label) or kind == MULTI_LABEL}


def unknown_choice(family: VitClassifier, choices: Choices) -> str | None:
    """The message for a choice that is none of the checkpoint's labels."""
    labels = dict.fromkeys(family.labels)
    if (name := next((name for name in choices if name not in labels), None)) is None:
        return None
    near = [label for label in labels if name.casefold() in label.casefold()] or list(labels)
    return (
        f"This model has no label {name[:60]!r}. Among its {len(labels):,} are {', '.join(map(repr, near[:_SHOWN]))}. "
        f"Pass some of its own labels, or use a zero-shot model such as {DEFAULT_EMBEDDER}."
    )


class OwnHead:
    def __init__(self, family: VitClassifier) -> None:
        self._family, self._tensors = family, family.assets.side_tensors()

    def logits(self, state: Array) -> Array:
        # Not a matrix product, for which numpy's BLAS would start threads beside the runtime's.
        return np.einsum("lw,w->l", self._tensors["weight"], state) + self._tensors["bias"]

    def result(self, state: Array, options: Options, row_choices: Choices | None) -> Result:
        outputs = zip(self._family.labels, self.logits(state).tolist(), strict=True)
        if self._family.problem_type == REGRESSION:
            value = {name: float(f"{number:.7g}") for name, number in outputs}
            return Result(text=json.dumps(value, ensure_ascii=False), value=value, finish_reason="stop")
        if row_choices and (problem := unknown_choice(self._family, row_choices)):
            raise RowError("bad_choices", problem)
        # Outputs that share a name are one label: their shares add up, or it applies if any of them does.
        join, by_name = max if options.multi_label else np.logaddexp, dict[str, float]()
        for name, logit in outputs:
            by_name[name] = float(join(by_name[name], logit)) if name in by_name else logit
        logits = {name: by_name[name] for name in row_choices or options.choices or ()}
        if options.multi_label:
            return scores.applying({name: scores.sigmoid(logit) for name, logit in logits.items()})
        return scores.picked(logits, logits)
