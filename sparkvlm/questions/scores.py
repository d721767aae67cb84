"""Builds a result from the choices' scores. Ties are broken by name, so the order of the choices never matters."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping

from sparkvlm.core.request import Result


def picked(logits: Mapping[str, float], names: Iterable[str]) -> Result:
    """A single-label result. Its scores are listed in the order of `names`."""
    scores = probabilities(logits)
    text = next(iter(scores))
    return Result(
        text=text, finish_reason="stop", scores={name: scores[name] for name in names}, confidence=scores[text]
    )


def applying(scores: dict[str, float]) -> Result:
    """A multi-label result, from each label's own probability."""
    labels = [name for name in ranked(scores) if scores[name] > 0.5]
    return Result(
        text=json.dumps(labels, ensure_ascii=False),
        finish_reason="stop",
        scores=scores,
        value=labels,
        confidence=min(max(score, 1 - score) for score in scores.values()),
    )


def probabilities(logits: Mapping[str, float]) -> dict[str, float]:
    """The softmax of the logits, sorted with the likeliest first."""
    most = max(logits.values())
    weights = {name: math.exp(logits[name] - most) for name in ranked(logits)}
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def ranked(scores: Mapping[str, float]) -> list[str]:
    return sorted(scores, key=lambda name: (-scores[name], name))


def sigmoid(logit: float) -> float:
    return math.exp(min(logit, 0.0)) / (1 + math.exp(-abs(logit)))
