"""Splits whose rows were listed on the driver, and hold paths or URLs."""

from __future__ import annotations

import functools
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import sources
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Row, Split

_SPLIT_ROWS = 2000
_LOOKUPS_AT_ONCE = 16


@dataclass(frozen=True)
class ListedSplit(Split):
    packed: bytes  # a million rows as dicts would take a gigabyte

    def listed(self) -> list[Row]:
        """The rows as they were listed, without looking up their files' versions."""
        return pickle.loads(zlib.decompress(self.packed))

    def rows(self, access: sources.Access) -> Iterator[Row]:
        return with_lookups(functools.partial(versioned, access), self.listed())


def versioned(access: sources.Access, row: Row) -> Row:
    return {PROMPT: None, **row, VERSION: row.get(VERSION) or sources.version_of(row[IMAGE], access) or None}


def with_lookups(look_up: Callable[[Row], Row], rows: Iterable[Row]) -> Iterator[Row]:
    """Apply `look_up` to the rows in threads, since each call may wait on a store or a network mount."""
    rows = iter(rows)
    batches = iter(lambda: list(islice(rows, 16)), [])
    return chain.from_iterable(map_ahead(lambda batch: list(map(look_up, batch)), batches, _LOOKUPS_AT_ONCE))


def listed_splits(rows: Iterable[Row]) -> list[ListedSplit]:
    rows = iter(rows)
    return [
        ListedSplit(zlib.compress(pickle.dumps(some), 1)) for some in iter(lambda: list(islice(rows, _SPLIT_ROWS)), [])
    ]
