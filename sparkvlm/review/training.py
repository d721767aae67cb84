"""Trains a head, and sets by cross-validation how much it and zero-shot each count.

Labelled rows are seldom a fair sample: they are the hard ones, or the wrong ones, or of a few classes. So each class
gets one more example, the mean of the unlabelled rows that zero-shot gives it, which stands for its easy rows.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkvlm.backends.classifier.head import Head, blended, encoded, zero_shot_logits
from sparkvlm.core.decoding import Array
from sparkvlm.core.request import Result
from sparkvlm.review import discriminant

_FOLDS = 10
_SHRINKAGE = 0.3  # times the vectors' total variance
_ZERO_SHOT_WEIGHTS, _HEAD_WEIGHTS = 2 ** np.arange(-6, 1.1, 0.5), 2 ** np.arange(-2, 4.1, 0.5)
_PRIOR_WEIGHTS = (0, 0.5, 1)
_LEAST_FOR_SEVERAL = 20  # labelled rows; with fewer, a multi-label head did more harm than good
_NO_SPREAD = 1e-9
_LEAST_UNLABELLED = 20  # with fewer, a head must beat zero-shot by two standard errors, and not one


class _Blend(NamedTuple):
    """The weights of zero-shot's logits, the discriminant's, and those of the labels' frequencies."""

    zero_shot: float
    head: float = 0.0
    form: int = 0  # which of the discriminants
    prior: float = 0.0

    @property
    def penalty(self) -> float:
        """With few labels, it keeps the blend near plain zero-shot."""
        return 0.3 * np.log(self.zero_shot or 1) ** 2 + 0.02 * self.head**2


@dataclass(frozen=True)
class Trained:
    head: Head
    right_before: int | None  # of the labelled rows, by zero-shot
    right_after: int  # by cross-validation


def train(
    labelled: Sequence[Result],
    answers: Sequence[Collection[str]],
    choices: Sequence[str],
    multi_label: bool,
    unlabelled: Sequence[Result] = (),
    falls_back: bool = True,
) -> Trained:
    """The results are an embedder's. With `falls_back`, the head is used only if it beats zero-shot."""
    has_zero_shot = bool(labelled[0].scores)
    rows = _Rows(labelled, answers, choices, multi_label, unlabelled, falls_back and has_zero_shot)
    zero_shot_weights = _ZERO_SHOT_WEIGHTS if has_zero_shot else [0.0]
    plain = [_Blend(weight) for weight in zero_shot_weights if rows.falls_back]
    grid = itertools.product(zero_shot_weights, _HEAD_WEIGHTS, range(len(rows.weights)), _PRIOR_WEIGHTS)
    blends = [*plain, *itertools.starmap(_Blend, grid)]
    if unlabelled:
        first = (blend for blend in blends[len(plain) :] if blend.prior == multi_label)
        rows.count_unlabelled(min(first, key=lambda blend: rows.tried(blend)[0].sum() + blend.penalty))
    losses, mistakes = map(np.array, zip(*map(rows.tried, blends), strict=True))  # [blends, rows]
    penalties, before = np.array([blend.penalty for blend in blends]), rows.marks(rows.zero_shot)[1]
    margin = 1 if len(unlabelled) >= _LEAST_UNLABELLED else 2
    is_enough = not multi_label or len(labelled) >= _LEAST_FOR_SEVERAL

    def best(among: Array) -> int:
        totals = losses @ among + penalties
        gains = (before - mistakes[at := int(totals.argmin())])[among]
        is_better = is_enough and gains.sum() > margin * np.sqrt(np.square(gains).sum())
        return at if is_better or not plain else int(totals[: len(plain)].argmin())

    folds = rows.folds
    head, right_before = rows.head(blends[best(folds >= 0)]), int((before == 0).sum())
    # Each fold is judged by the blend that the other folds choose, or the estimate would flatter.
    after = sum(int((mistakes[best(folds != fold), folds == fold] == 0).sum()) for fold in np.unique(folds))
    return Trained(head, right_before if has_zero_shot else None, after if head.names else right_before)


class _Rows:
    """The labelled rows, each scored by discriminants that were fitted without its fold."""

    def __init__(
        self,
        labelled: Sequence[Result],
        answers: Sequence[Collection[str]],
        choices: Sequence[str],
        multi_label: bool,
        unlabelled: Sequence[Result],
        falls_back: bool,
    ) -> None:
        self._choices, self._multi_label, self.falls_back = choices, multi_label, falls_back
        count, results = len(labelled), [*labelled, *unlabelled]
        self.wanted = np.array([[name in answer for name in choices] for answer in answers])
        logits = np.array([zero_shot_logits(result, choices, multi_label) for result in results])
        self.zero_shot, self._guesses = logits[:count], logits[count:]
        # A few rows span a small space, in which every fit is quick.
        vectors = np.array([result.embedding for result in results])
        self._centre = vectors.mean(axis=0)
        left, lengths, self._axes = np.linalg.svd(vectors - self._centre, full_matrices=False)
        self._vectors, self._shrinkage = left * lengths, _SHRINKAGE * np.square(lengths).sum() / len(vectors)
        self._expected = np.zeros((2, len(choices)))  # how many unlabelled rows have each label, and lack it

        self.folds = np.lexsort(self.wanted.T).argsort() % _FOLDS  # each class is dealt evenly among them
        self.weights = self._fitted(self.folds >= 0)  # [forms, width + 1, choices]
        self._linear = np.empty((len(self.weights), *self.wanted.shape))
        self._counts = np.empty((2, *self.wanted.shape))
        for fold in np.unique(self.folds):
            held = self.folds == fold
            self._linear[:, held] = _applied(self._fitted(~held), self._vectors[:count][held])
            self._counts[:, held] = _counted(self.wanted[~held])[:, None]
        # Scaled, so that one grid of weights suits any data. With one example of each class, no fold has a spread.
        spread, own = _spread(self._linear), _spread(_applied(self.weights, self._vectors[:count]))
        spread = np.where(spread > _NO_SPREAD, spread, np.where(own > _NO_SPREAD, own, np.inf))
        self._linear, self.weights = self._linear / spread, self.weights / spread

    def tried(self, blend: _Blend) -> tuple[Array, Array]:
        own = blend.head * self._linear[blend.form] + blend.prior * self._prior(self._counts + self._expected[:, None])
        return self.marks(self._blended(own if blend.head else own * np.nan, self.zero_shot, blend))

    def count_unlabelled(self, blend: _Blend) -> None:
        """The labels' frequencies then include those that this blend finds among the unlabelled rows."""
        own = _applied(self._weighted(blend), self._vectors[len(self.wanted) :])
        logits = self._blended(own, self._guesses, blend)
        self._expected = _counted(logits > 0 if self._multi_label else logits == logits.max(axis=1, keepdims=True))

    def head(self, blend: _Blend) -> Head:
        weights = self._weighted(blend)
        known = ~np.isnan(weights[-1]) & bool(blend.head)
        directions = self._axes.T @ weights[:-1, known]
        matrix = np.vstack([directions, weights[-1, known] - self._centre @ directions])
        names = list(itertools.compress(self._choices, known))
        return Head(names, self._multi_label, encoded(matrix), float(blend.zero_shot), self.falls_back)

    def marks(self, logits: Array) -> tuple[Array, Array]:
        """Each labelled row's log loss, and its number of mistakes."""
        if self._multi_label:
            loss = np.logaddexp(0, np.where(self.wanted, -logits, logits))
            return loss.sum(axis=1), ((logits > 0) != self.wanted).sum(axis=1)
        logits = logits - logits.max(axis=1, keepdims=True)
        loss = np.log(np.exp(logits).sum(axis=1)) - logits[self.wanted]
        # A class that its fold never saw is missed by every blend alike.
        return np.where(np.isfinite(loss), loss, 0), (logits.argmax(axis=1) != self.wanted.argmax(axis=1)).astype(int)

    def _blended(self, own: Array, zero_shot: Array, blend: _Blend) -> Array:
        return blended(own, zero_shot, blend.zero_shot, self._multi_label, self.falls_back)

    def _weighted(self, blend: _Blend) -> Array:
        weights = blend.head * self.weights[blend.form]
        weights[-1] += blend.prior * self._prior(_counted(self.wanted) + self._expected)
        return weights

    def _prior(self, counts: Array) -> Array:
        return np.log(counts[0] + 1) - self._multi_label * np.log(counts[1] + 1)

    def _fitted(self, among: Array) -> Array:
        inside, guesses = self.wanted & among[:, None], self._guesses
        if not self._multi_label:
            sure = np.exp(guesses) * (guesses == guesses.max(axis=1, keepdims=True)) * self.falls_back
            return np.array(
                discriminant.one_of_many(self._vectors, np.vstack([inside, _as_one(sure)]), self._shrinkage)
            )
        chances = 1 / (1 + np.exp(-guesses))
        has = np.vstack([inside, _as_one(chances * (guesses > 0)) * inside.any(axis=0)])
        lacks = np.vstack([~self.wanted & among[:, None], _as_one((1 - chances) * (guesses < 0))])
        weights = discriminant.each_alone(self._vectors, has, lacks, self._shrinkage)[None]
        return weights if self.falls_back else np.nan_to_num(weights)


def _applied(weights: Array, vectors: Array) -> Array:
    return vectors @ weights[..., :-1, :] + weights[..., -1:, :]


def _spread(logits: Array) -> Array:
    """Each form's root mean square, over the choices that it knows."""
    return np.sqrt(np.nansum(logits**2, axis=(1, 2), keepdims=True) / max(1, np.isfinite(logits[0]).sum()))


def _counted(labels: Array) -> Array:
    """How many rows have each label, and how many lack it."""
    return np.array([labels.sum(axis=0), (~labels).sum(axis=0)])


def _as_one(sure: Array) -> Array:
    """Weights by which each class's rows together count as at most one example, the surest most."""
    return sure**2 / np.maximum(1, np.square(sure).sum(axis=0))
