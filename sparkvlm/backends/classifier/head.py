"""A linear head on an embedder's vectors, blended with its zero-shot scores. review/training.py trains one."""

from __future__ import annotations

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.core.request import Result
from sparkvlm.questions import scores

NONE_OF_THESE = "none of these"
_STEEPNESS = 20  # at 10% past the limit of distance, an image is none of these with odds of 7 to 1


@dataclass(frozen=True)
class Head:
    """A matrix is held as base64 of little-endian floats."""

    names: Sequence[str]  # the choices that it has weights for
    multi_label: bool
    weights: str  # [width + 1, names], the bias last
    zero_shot_weight: float = 0.0  # multiplies the zero-shot logits, which are added to its own
    falls_back: bool = False  # whether zero-shot scores the other choices. Otherwise they are never picked
    centres: str = ""  # [choices, width], of unit length
    max_distance: float | None = None  # an image whose cosine distance from every centre is larger is none of these

    def result(self, own: Result, choices: Collection[str]) -> Result:
        """`own` is the embedder's result. It has the image's vector, and zero-shot scores if the model reads texts."""
        names, vector = list(choices), np.array(own.embedding)
        names += [NONE_OF_THESE] * (NONE_OF_THESE in self.names and NONE_OF_THESE not in names)
        trained = dict(zip(self.names, np.append(vector, 1.0) @ self._matrix, strict=True)) if self.names else {}
        linear = np.array([trained.get(name, np.nan) for name in names])
        zero_shot = zero_shot_logits(own, names, self.multi_label)
        mixed = blended(linear, zero_shot, self.zero_shot_weight, self.multi_label, self.falls_back)
        logits = dict(zip(names, mixed.tolist(), strict=True))
        if self.multi_label:
            made = scores.applying({name: scores.sigmoid(logit) for name, logit in logits.items()})
        else:
            logits = self._with_none(logits, vector)
            made = scores.picked(logits, logits)
        reason = own.finish_reason if self.zero_shot_weight else "stop"  # a choice's text may have been cut
        return replace(made, prompt_tokens=own.prompt_tokens, finish_reason=reason)

    def _with_none(self, logits: dict[str, float], vector: Array) -> dict[str, float]:
        if self.max_distance is None:
            return logits
        distance = 1 - (self._centres.reshape(-1, len(vector)) @ vector).max()
        far = np.logaddexp.reduce(list(logits.values())) + _STEEPNESS * (distance / self.max_distance - 1)
        return {**logits, NONE_OF_THESE: float(np.logaddexp(logits.get(NONE_OF_THESE, -np.inf), far))}

    @cached_property
    def _matrix(self) -> Array:
        return decoded(self.weights).reshape(-1, len(self.names))

    @cached_property
    def _centres(self) -> Array:
        return decoded(self.centres)


def blended(linear: Array, zero_shot: Array, weight: float, multi_label: bool, falls_back: bool) -> Array:
    """The last axis is the choices. `linear` is NaN for those that the head has no weights for."""
    known, scaled = ~np.isnan(linear), weight * zero_shot
    mixed = np.where(known, linear + scaled, -np.inf)
    if not falls_back:
        return mixed
    if multi_label:
        # A row whose best label the head never saw is unlike those that it learnt from, and is left to zero-shot.
        is_like = np.take_along_axis(known, zero_shot.argmax(axis=-1)[..., None], axis=-1)
        return np.where(known & is_like, mixed, zero_shot)
    # The best of the known choices keeps its zero-shot logit, so the head takes no row away from another choice.
    best, was = (np.where(known, some, -1e9).max(axis=-1, keepdims=True) for some in (mixed, scaled))
    return np.where(known, mixed + (was - best), scaled)


def zero_shot_logits(result: Result, names: Sequence[str], multi_label: bool) -> Array:
    """All 0 for a result without scores. "None of these" has no text unless it is a choice, and gets the mean."""
    if not result.scores:
        return np.zeros(len(names))
    found = np.array([result.scores.get(name, np.nan) for name in names]).clip(1e-300, 1 - 1e-15)
    logits = np.log(found / (1 - found) if multi_label else found)
    return np.where(np.isnan(logits), np.nanmean(logits), logits)


def encoded(matrix: Array) -> str:
    return base64.b64encode(matrix.astype("<f4").tobytes()).decode()


def decoded(text: str) -> Array:
    return np.frombuffer(base64.b64decode(text, validate=True), "<f4")
