"""The orders in which the review page can list rows."""

from __future__ import annotations

import hashlib
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.review.entries import Entry

ORDERS = {"unsure": "Least confident", "random": "Random sample", "teach": "Teach the most"}
_OTHER_ORDERS_WEIGHT = 5  # the first order gets five large images for each one that another order gets
_CANDIDATES, _TYPICAL = 1500, 300  # so many typical rows are picked from so many; the rest follow at random
_LEAST_SCORE = 1e-12


def by_confidence(entry: Entry) -> tuple[float, str]:
    return entry.confidence or 0, entry.name


def by_chance(entry: Entry) -> bytes:
    """A hash of the row's key, so that the next run's page has the same sample."""
    return hashlib.sha256(ascii(entry.key or (entry.name, entry.answers)).encode()).digest()


def ordered(entries: Sequence[Entry], order: str) -> list[int]:
    """The places of all the entries, in that order. Rows that failed come last."""
    answered = [at for at, entry in enumerate(entries) if not entry.error_kind]
    key = by_confidence if order == "unsure" else by_chance
    places = sorted(answered, key=lambda at: key(entries[at]))
    failed = [at for at, entry in enumerate(entries) if entry.error_kind]
    # Teaching starts from the far end, which leaves most of the random sample for measuring what was learnt.
    return (_for_teaching(entries, places[::-1]) if order == "teach" else places) + failed


def earliest(orders: Sequence[Sequence[int]], count: int) -> set[int]:
    """The `count` places that come soonest in any of the orders, most of them in the first."""
    ranked = (
        (rank * (_OTHER_ORDERS_WEIGHT if at else 1), at, place)
        for at, order in enumerate(orders)
        for rank, place in enumerate(order, 1)
    )
    return set(itertools.islice(dict.fromkeys(place for _, _, place in sorted(ranked)), count))


def _for_teaching(entries: Sequence[Entry], shuffled: Sequence[int]) -> list[int]:
    """A model that is shown only unsure rows never sees what a label usually looks like."""
    scored = [at for at in shuffled if any(answer.scores for answer in entries[at].answers)][:_CANDIDATES]
    if scored:
        first: Iterable[int] = (scored[at] for at in _typical(_profiles([entries[at] for at in scored])))
    else:  # in turn the least confident, a random one, the most confident, and a random one
        rising = sorted(shuffled, key=lambda at: entries[at].confidence or 0)
        first = itertools.chain(*zip(rising, shuffled[::2], rising[::-1], shuffled[1::2], strict=False))
    return list(dict.fromkeys([*first, *shuffled]))


def _profiles(entries: Sequence[Entry]) -> Array:
    """[rows, choices]: the logarithms of the scores, less their mean. Images that look alike have similar ones."""
    rows: list[dict[tuple[str, str], float]] = [{} for _ in entries]
    for row, entry in zip(rows, entries, strict=True):
        for answer in (answer for answer in entry.answers if answer.scores):
            logs = {name: math.log((score or 0) + _LEAST_SCORE) for name, score in (answer.scores or {}).items()}
            mean = statistics.fmean(logs.values())
            row.update({(answer.name, name): value - mean for name, value in logs.items()})
    columns = [name for name, _ in Counter(name for row in rows for name in row).most_common(_CANDIDATES)]
    return np.array([[row.get(name, 0.0) for name in columns] for row in rows])


def _typical(points: Array) -> Iterator[int]:
    """Greedy k-medoids: each pick is the point that most shortens all points' distances to their nearest pick."""
    squares = np.square(points).sum(axis=1)
    distances = np.sqrt((squares[:, None] + squares - 2 * points @ points.T).clip(0)).astype(np.float32)
    nearest = np.full(len(points), distances.max())
    for _ in range(min(len(points), _TYPICAL)):
        yield (pick := int(np.minimum(distances, nearest).sum(axis=1).argmin()))
        nearest = np.minimum(nearest, distances[pick])
