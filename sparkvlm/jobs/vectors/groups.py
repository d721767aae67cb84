"""Groups near-duplicate vectors, and picks the row to keep in each group. docs/duplicates.md gives the reasons."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.jobs.vectors.documents import DocumentDetector
from sparkvlm.jobs.vectors.neighbours import nearest, normalise, paired

COLUMNS = ("duplicate_group", "group_size", "keep", "similarity", "is_document")
GROUP, SIZE, KEEP, SIMILARITY, IS_DOCUMENT = COLUMNS
KEY_SEPARATOR = "#"  # between the cells of a key, in a group's name
FILE_SIZE = r"^(\d+)@"  # in a row's version
MARGIN = 2.5
_SAME = 0.9999  # from here up, two vectors are copies of one
_MOST_VARIANTS = 32  # a row with more close neighbours is in a crowd of look-alikes
# A long hash finds copies among look-alikes, and short ones find those that rounding has moved.
_HASH_BITS = (256, 64, 32, 32)


@dataclass(frozen=True)
class Closeness:
    """A group's rows are at least `threshold` similar to its centre, and other rows are `margin` times as far."""

    threshold: float
    margin: float = MARGIN
    is_document: DocumentDetector | None = None  # a document is grouped only with its exact copies

    def __post_init__(self) -> None:
        if not (isinstance(self.threshold, numbers.Real) and 0 < float(self.threshold) <= 1):
            raise ValueError(f"threshold is a cosine similarity, above 0 and at most 1; got {self.threshold!r}.")
        if not (isinstance(self.margin, numbers.Real) and 1 <= float(self.margin) < math.inf):
            raise ValueError(f"margin must be a number, 1 or more; got {self.margin!r}.")


@dataclass(frozen=True)
class Groups:
    """An entry for each row. A row with no usable vector is alone in its group, with the similarity NaN."""

    kept: Array  # the number of the row that its group keeps
    sizes: Array
    similarities: Array  # with the kept row
    is_document: list[bool | None]  # None where that was not tested


def group(vectors: Array, names: Sequence[str], preference: Array, closeness: Closeness) -> Groups:
    """Keep the row of the highest `preference`, where NaN is the lowest, and then the shortest and first name.

    The result does not depend on the order of the rows. `vectors` is normalised in place.
    """
    usable, everything = normalise(vectors), np.arange(len(names))
    by_name = np.array(sorted(everything.tolist(), key=lambda row: (len(names[row]), names[row])), np.int64)
    centres, rows = everything.copy(), by_name[usable[by_name]]
    rng = np.random.default_rng(0)
    for bits in _HASH_BITS:
        centres[rows] = _first_copies(vectors, rows, rng.standard_normal((vectors.shape[1], bits), np.float32))
        centres, rows = centres[centres], rows[centres[rows] == rows]
    documents = closeness.is_document(vectors) if closeness.is_document else np.zeros(len(names), bool)
    centres[rows] = rows[_centres(*nearest(vectors, rows, _MOST_VARIANTS + 1), documents[rows], closeness)]
    centres = centres[centres]

    ranked = by_name[np.argsort(-preference[by_name], kind="stable")]
    _, first, groups, sizes = np.unique(centres[ranked], return_index=True, return_inverse=True, return_counts=True)
    groups = groups[np.argsort(ranked)]
    kept = ranked[first][groups]
    found = np.where(kept == everything, 1.0, paired(vectors, everything, kept))
    tested = np.where(usable & bool(closeness.is_document), documents, np.array(None))
    return Groups(kept, sizes[groups], np.where(usable, found, np.nan), tested.tolist())


def _first_copies(vectors: Array, rows: Array, planes: Array) -> Array:
    """For each row, the first that is on the same side of all the planes, if that is a copy of it, or else itself."""
    hashes = np.packbits(vectors @ planes > 0, axis=1)[rows].view(f"V{planes.shape[1] // 8}").ravel()
    _, first, buckets = np.unique(hashes, return_index=True, return_inverse=True)
    firsts = rows[first][buckets]
    later = np.flatnonzero(firsts != rows)
    other = later[paired(vectors, rows[later], firsts[later]) < _SAME]
    firsts[other] = rows[other]
    return firsts


def _centres(neighbours: Array, scores: Array, documents: Array, closeness: Closeness) -> Array:
    """Each row's centre. Only a centre takes in other rows, so a chain of similar rows never becomes one group."""
    distances = 1 - np.minimum(scores, 1).round(6)
    inside, beyond = distances[:, :-1], distances[:, 1:]
    has_document = np.logical_or.accumulate(np.append(documents, False)[neighbours[:, :-1]], axis=1)
    is_close = (inside <= 1 - closeness.threshold) & ~has_document & ~documents[:, None]
    # A row's group may end at a neighbour that is close enough, if the next one is much further away.
    may_end = is_close & (beyond >= closeness.margin * inside) | (inside <= 1 - _SAME)
    counts = (may_end * np.arange(1, _MOST_VARIANTS + 1, dtype=np.int16)).max(axis=1)
    centres, is_free = np.arange(len(counts)), np.ones(len(counts), bool)
    order = np.lexsort((inside[centres, counts - 1], -counts))  # the largest groups first, and then the tightest
    for row in order[: np.count_nonzero(counts)]:
        if is_free[row]:
            members = neighbours[row, : counts[row]]
            members = members[is_free[members]]
            centres[members], is_free[members], is_free[row] = row, False, False
    return centres
