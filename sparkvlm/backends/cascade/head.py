"""A linear head on an embedder's vectors: ridge regression on the answers, tuned by leaving each row out."""

from __future__ import annotations

import base64
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.core.request import Result
from sparkvlm.questions import scores

_PENALTIES = np.logspace(-2, 1, 7)  # for unit vectors
_SHARPNESS = np.logspace(0, 1.5, 13)  # from a fitted value to a logit


@dataclass(frozen=True)
class Head:
    names: Sequence[str]  # the choices that the sample had; it never picks another
    multi_label: bool
    weights: str  # base64 of little-endian floats, [width + 1, names], the bias last

    @classmethod
    def fitted(cls, vectors: Array, answers: Sequence[Collection[str]], multi_label: bool) -> Head:
        names = sorted({name for answer in answers for name in answer})
        wanted = np.array([[name in answer for name in names] for answer in answers], float)
        centre, share = vectors.mean(axis=0), wanted.mean(axis=0)
        left, spread, right = np.linalg.svd(vectors - centre, full_matrices=False)
        projected = left.T @ (wanted - share)

        def left_out(penalty: float) -> Array:
            kept = spread**2 / (spread**2 + penalty)
            leverage = left**2 @ kept + 1 / len(vectors)
            return wanted - (wanted - share - left * kept @ projected) / (1 - leverage)[:, None]

        penalty = min(_PENALTIES, key=lambda value: np.square(left_out(value) - wanted).sum())
        guesses = left_out(penalty) - 0.5
        sharpness = min(_SHARPNESS, key=lambda value: _log_loss(value * guesses, wanted, multi_label))
        weights = right.T * (spread / (spread**2 + penalty)) @ projected
        matrix = sharpness * np.vstack([weights, share - 0.5 - centre @ weights])
        return cls(names, multi_label, base64.b64encode(matrix.astype("<f4").tobytes()).decode())

    def result(self, vector: Sequence[float], choices: Collection[str]) -> Result:
        logits = dict(zip(self.names, (np.array([*vector, 1.0]) @ self._matrix).tolist(), strict=True))
        if self.multi_label:
            return scores.applying({name: scores.sigmoid(logits.get(name, -np.inf)) for name in choices})
        return scores.picked({name: logits.get(name, -np.inf) for name in choices}, choices)

    @cached_property
    def _matrix(self) -> Array:
        return np.frombuffer(base64.b64decode(self.weights), "<f4").reshape(-1, len(self.names))


def _log_loss(logits: Array, wanted: Array, multi_label: bool) -> float:
    totals = np.logaddexp(0, logits) if multi_label else np.logaddexp.reduce(logits, axis=1)
    return float(totals.sum() - (logits * wanted).sum())
