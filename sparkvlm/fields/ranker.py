"""Scores a field's candidates, with the built-in weights or with weights that were learnt from labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparkvlm.fields.candidates import Candidate, candidates_for
from sparkvlm.fields.document import Document
from sparkvlm.fields.evidence import evidence_for, wording_of
from sparkvlm.fields.sums import read_by_rows
from sparkvlm.fields.targets import Target
from sparkvlm.fields.weights import Features, score

_PRIOR = "built_in_score"
# The candidates with the best built-in scores are kept. Those scores say much about an address.
_MOST_CANDIDATES, _MOST_BLOCKS = 300, 60
_MOST_RIVALS = 40  # of a document's wrong candidates, in training
_STRENGTH = 10.0  # scikit-learn's C


class Choice(NamedTuple):
    candidate: Candidate | None  # None for a field that is absent
    probability: float


@dataclass(frozen=True)
class Pool:
    """One field's candidates in one document. In every list of scores, the last is for the field being absent."""

    document: Document
    candidates: Sequence[Candidate]
    evidence: Sequence[Features]

    @classmethod
    def of(cls, target: Target, document: Document, date_order: str | None) -> Pool:
        candidates = candidates_for(target, document, date_order)
        pairs = list(zip(candidates, evidence_for(target, candidates, document), strict=True))
        if target.kind == "amount":
            pairs = read_by_rows(target, pairs, document)
        best = sorted(pairs, key=lambda pair: -score(pair[1]))[
            : _MOST_BLOCKS if target.kind == "address" else _MOST_CANDIDATES
        ]
        return cls(document, [item for item, _ in best], [found for _, found in best])

    @cached_property
    def features(self) -> list[Features]:
        pairs = zip(self.candidates, self.evidence, strict=True)
        return [{_PRIOR: score(own), **own, **wording_of(item.span, self.document)} for item, own in pairs] + [{}]

    def scores(self, weights: Mapping[str, float] | None) -> np.ndarray:
        if not weights:
            return np.array([*map(score, self.evidence), 0.0])
        return np.array([sum(weights.get(name, 0) * value for name, value in own.items()) for own in self.features])

    def ranked(self, weights: Mapping[str, float] | None) -> list[Choice]:
        """The distinct values, likeliest first. Each has its best occurrence, and the probability of them all."""
        scores = self.scores(weights)
        shares = np.exp(scores - np.logaddexp.reduce(scores))
        best, totals = dict[Any, Candidate | None](), defaultdict[Any, float](float)
        for at in np.argsort(-scores, kind="stable"):
            item = self.candidates[at] if at < len(self.candidates) else None
            best.setdefault(key := item and item.key, item)
            totals[key] += float(shares[at])
        return sorted((Choice(best[key], min(1.0, totals[key])) for key in best), key=lambda made: -made.probability)


def trained(examples: Sequence[tuple[Pool, Sequence[int]]]) -> dict[str, float]:
    """Weights from each document's right candidates, by logistic regression on pairs of a right and a wrong one.

    A label does not say which occurrence of its value is meant, so the best by the weights so far is taken.
    """
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression

    vectorizer = DictVectorizer()
    matrix = vectorizer.fit_transform([own for pool, _ in examples for own in pool.features])
    starts = np.cumsum([0, *(len(pool.features) for pool, _ in examples)])
    scores = np.concatenate([pool.scores(None) for pool, _ in examples])
    weights = np.zeros(matrix.shape[1])
    for _ in range(2):
        pairs = []
        for start, (pool, right) in zip(starts, examples, strict=False):
            order = np.argsort(-scores[start : start + len(pool.features)], kind="stable").tolist()
            best, absent = next(at for at in order if at in right), len(pool.candidates)
            wrong = [at for at in dict.fromkeys([*order[:_MOST_RIVALS], absent]) if at not in right]
            pairs += [(start + best, start + at) for at in wrong]
        if not pairs:
            return {}
        winners, losers = np.transpose(pairs)
        differences = matrix[[*winners, *losers]] - matrix[[*losers, *winners]]
        differences.indices, differences.indptr = differences.indices.astype("i"), differences.indptr.astype("i")
        model = LogisticRegression(C=_STRENGTH, fit_intercept=False, solver="liblinear", random_state=0)
        weights = model.fit(differences, np.repeat([1, 0], len(pairs))).coef_[0]
        scores = matrix @ weights
    named = zip(vectorizer.feature_names_, weights.round(3).tolist(), strict=True)
    return {name: weight for name, weight in named if abs(weight) >= 0.01}
