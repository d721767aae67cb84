"""Finds the lowest confidence cut-off at which a cascade meets its target, by a statistical test on a sample.

A lower cut-off keeps more of the cheap model's answers, and so never has fewer disagreements. Cut-offs are therefore
tried from the strictest down, each by an exact binomial test, until one fails. This is fixed-sequence testing: a bad
cut-off can pass only if the first bad one does, so no correction for multiple tests is needed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Certificate:
    cutoff: float
    bound: float  # a lower confidence bound on the agreement, wrong with probability `failure`
    agreement: float  # in the sample


def certified(risks: Sequence[float], target: float, failure: float) -> Certificate | None:
    """The lowest cut-off that passes, or None if the sample is too small.

    A row's risk is the highest confidence among its answers that disagree, or negative if they all agree.
    """
    count = len(risks)
    allowed = _allowed(count, target, failure)
    if allowed < 0:
        return None
    wrong = sorted((risk for risk in risks if risk >= 0), reverse=True)
    cutoff = math.nextafter(wrong[allowed], math.inf) if len(wrong) > allowed else 0.0
    kept = sum(risk >= cutoff for risk in wrong)
    return Certificate(
        cutoff, 1 - _highest_rate(count, min(allowed, len(wrong)), failure, 1 - target), 1 - kept / count
    )


def certified_among_kept(
    confidences: Sequence[float], right: Sequence[bool], target: float, failure: float
) -> float | None:
    """The lowest cut-off at which the rows that are kept, and not all rows, meet the target. None if there is none.

    The same test is put to more and more of the surest rows. A negative confidence is never kept. It starts with a
    third of the rows, and stops only where one more wrong row becomes allowable, since a small sample fails by chance.
    """
    sure, wrong = np.asarray(confidences, float), ~np.asarray(right, bool)
    ordered, found, allowed = [*sorted(sure[sure >= 0].tolist(), reverse=True), -1.0], None, -1
    most = len(ordered) - 1
    for count in range(max(least_rows(target, failure), most // 3), most + 1):
        earlier, allowed = allowed, _allowed(count, target, failure)
        cutoff = max(0.0, math.nextafter(ordered[count], math.inf))
        kept = sure >= cutoff
        if (allowed > earlier or count == most) and kept.sum() >= least_rows(target, failure):
            if wrong[kept].sum() > _allowed(int(kept.sum()), target, failure):
                break
            found = cutoff
    return found


def _allowed(count: int, target: float, failure: float) -> int:
    """The most wrong rows with which a sample passes, or -1."""
    return int(np.sum(_at_most(count, 1 - target) <= failure)) - 1


def least_rows(target: float, failure: float) -> int:
    """The smallest sample that can certify the target, if all of its rows agree."""
    return math.ceil(math.log(failure) / math.log(target))


def _at_most(count: int, rate: float) -> np.ndarray:
    """The binomial distribution function, from 0 to `count`."""
    steps = np.log(np.arange(count, 0, -1) / np.arange(1, count + 1) * (rate / (1 - rate)))
    return np.cumsum(np.exp(count * math.log1p(-rate) + np.concatenate([[0], np.cumsum(steps)])))


def _highest_rate(count: int, wrong: int, failure: float, high: float) -> float:
    """The Clopper-Pearson upper bound on the error rate, found by bisection between 0 and `high`."""
    low = 0.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if _at_most(count, middle)[wrong] <= failure else (middle, high)
    return high
