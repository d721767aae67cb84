"""What a classifier's labelled rows show of themselves: which are copies, and whether zero-shot knows the subject."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sparkvlm.core.request import Result
from sparkvlm.review.scores import wilson_interval

Example = tuple[Result, Sequence[str]]  # an embedder's result, and the right choices
_SAME = 1 - 1e-5  # the cosine of one image's vectors, from two batches
_BLOCK = 512
_NEAR_CHANCE = 1.2  # times its accuracy
_LEAST_TO_JUDGE = 20


def without_copies(examples: Sequence[Example]) -> list[Example]:
    """Cross-validation would test each copy on a head that was trained on another, and always find it right."""
    by_answer, copies = defaultdict(list), set()
    for at, (_, answer) in enumerate(examples):
        by_answer[frozenset(answer)].append(at)
    for places in by_answer.values():
        vectors = np.array([examples[at][0].embedding for at in places])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        for start in range(0, len(places), _BLOCK):
            firsts = (vectors[start : start + _BLOCK] @ vectors[: start + _BLOCK].T > _SAME).argmax(axis=1)
            copies |= {places[at] for at, first in enumerate(firsts, start) if first < at}
    return [example for at, example in enumerate(examples) if at not in copies]


def zero_shot_is_guessing(examples: Sequence[Example]) -> bool:
    """Whether it does as chance would. Where it knows the subject, even its mistakes rank the right choice high."""
    found = []
    for result, answer in examples:
        ranked = sorted(scores := result.scores or {}, key=scores.__getitem__, reverse=True)
        found += [rank for rank, name in enumerate(ranked) if name in answer][:1]
    if len(found) < _LEAST_TO_JUDGE or (count := len(ranked)) < 2:
        return False
    right, mistakes = found.count(0), [rank - 1 for rank in found if rank]
    low, high = wilson_interval(right, len(found))
    # By chance, the right choice has any rank among the others. Two standard errors are allowed, or a fifth.
    mean, variance = len(mistakes) * (count - 2) / 2, len(mistakes) * count * (count - 2) / 12
    least = mean - max(2 * variance**0.5, mean / 5)
    return right > 0 and low < _NEAR_CHANCE / count and high > 1 / count and sum(mistakes) >= least
