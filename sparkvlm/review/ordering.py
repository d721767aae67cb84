"""The orders in which the review page can list rows."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from sparkvlm.review.entries import Entry

ORDERS = {"unsure": "Least confident", "random": "Random sample", "teach": "Most to teach"}
_OTHER_ORDERS_WEIGHT = 5  # the first order gets five large images for each one that another order gets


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
    """Take each answer in turn. Within one, take its surest row, a random one, its least sure and a random one.

    A model that is shown only unsure rows never sees what a label usually looks like.
    """
    counts, groups = Counter(label for entry in entries for label in entry.labels), defaultdict(list)
    for at in shuffled:
        groups[min(entries[at].labels, key=counts.__getitem__, default=None)].append(at)
    mixed = []
    for group in groups.values():
        rising = sorted(group, key=lambda at: entries[at].confidence or 0)
        mixed.append(list(dict.fromkeys(_in_turn([rising[::-1], group[::2], rising, group[1::2]]))))
    return list(_in_turn(mixed))


def _in_turn(lists: Iterable[Sequence[int]]) -> Iterator[int]:
    return (at for some in itertools.zip_longest(*lists) for at in some if at is not None)
