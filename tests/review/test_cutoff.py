"""The cut-off's guarantee, against populations whose true agreement is known."""

import math
from fractions import Fraction

import numpy as np
import pytest

from sparkvlm.review.cutoff import certified, least_rows

# The chance that a row of confidence c disagrees. Confidences are uniform, before they are shown as `shown` has it.
POPULATIONS = {
    "good": (lambda c: (1 - c) ** 2, lambda c: c),
    "useless": (lambda c: np.full_like(c, 0.3), lambda c: c),
    "overconfident": (lambda c: 0.15 + 0.3 * (1 - c), lambda c: 1 - (1 - c) ** 4 / 100),
    "surest when wrong": (lambda c: 0.6 * c, lambda c: c),
    "mostly tied": (lambda c: 0.25 * (1 - c), lambda c: np.round(c * 3) / 3),
    "just short": (lambda c: np.full_like(c, 0.102), lambda c: c),
}


def simulated(name, rows, target, failure, fits=1000):
    """For each fit: the true agreement, the bound, and the true share that is sent up."""
    (wrong, shown), grid, rng = POPULATIONS[name], (np.arange(20_000) + 0.5) / 20_000, np.random.default_rng(0)
    seen, lost = shown(grid), np.append(np.cumsum(wrong(grid)[::-1])[::-1] / len(grid), 0)
    for _ in range(fits):
        sample = rng.random(rows)
        found = certified(np.where(rng.random(rows) < wrong(sample), shown(sample), -1).tolist(), target, failure)
        at = np.searchsorted(seen, found.cutoff)
        yield 1 - lost[at], found.bound, at / len(grid)


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.only_on(3)
def test_the_target_is_missed_no_more_often_than_allowed(name):
    agreement, bound, _ = np.array(list(simulated(name, 300, 0.9, 0.05))).T
    assert np.mean(agreement < 0.9) <= 0.05 and bound.min() >= 0.9


def test_a_good_score_keeps_most_rows_down():
    """The best possible cut-off sends up 1 - 0.3 ** (1 / 3) of the rows, which is 33%."""
    assert 0.33 < np.mean([sent for *_, sent in simulated("good", 500, 0.9, 0.05, 100)]) < 0.41


@pytest.mark.parametrize(("rows", "target"), [(29, "0.9"), (100, "0.9"), (500, "0.95"), (40, "0.7")])
def test_it_keeps_as_many_disagreements_as_the_exact_test_allows(rows, target):
    right = Fraction(target)
    chances = (math.comb(rows, wrong) * (1 - right) ** wrong * right ** (rows - wrong) for wrong in range(rows))
    allowed = sum(total <= Fraction("0.05") for total in np.cumsum(list(chances))) - 1
    risks = np.linspace(0.1, 0.9, rows).tolist()
    assert sum(risk >= certified(risks, float(target), 0.05).cutoff for risk in risks) == allowed


def test_a_small_sample_shows_nothing():
    assert (least_rows(0.9, 0.05), least_rows(0.95, 0.05)) == (29, 59)
    assert certified([-1] * 28, 0.9, 0.05) is None
    perfect = certified([-1] * 100, 0.9, 0.05)
    assert (perfect.cutoff, perfect.bound) == (0, pytest.approx(0.05 ** (1 / 100)))
