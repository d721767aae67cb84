"""Groups near-duplicate vectors, and picks the row to keep in each group. docs/duplicates.md gives the reasons."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterator, Sequence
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
_MOST_VARIANTS = 32  # a row with more close neighbours may be in a crowd of look-alikes
_TIGHT = 0.25  # of the distance that the threshold allows. Half of a larger group's rows are that near to its centre
_CENTRES_AT_ONCE = 64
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
    centres[rows] = rows[_centres(vectors, rows, documents[rows], closeness)]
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


def _centres(vectors: Array, rows: Array, documents: Array, closeness: Closeness) -> Array:
    """Each row's centre, as a place in `rows`. Only a centre takes in others, so a chain never becomes one group."""
    neighbours, scores = nearest(vectors, rows, _MOST_VARIANTS + 1)
    distances = _distances(scores)
    centres, is_free = np.arange(len(rows)), np.ones(len(rows), bool)
    large = _large_groups(vectors, rows, neighbours, distances, documents, closeness)
    for centre, members in itertools.chain(large, _small_groups(neighbours, distances, documents, closeness)):
        if is_free[centre]:
            members = members[is_free[members]]
            centres[members], is_free[members], is_free[centre] = centre, False, False
    return centres


def _small_groups(
    neighbours: Array, distances: Array, documents: Array, closeness: Closeness
) -> Iterator[tuple[int, Array]]:
    """Each row that can be a centre, with its members. The largest groups come first, and then the tightest."""
    has_document = np.append(documents, False)[neighbours] | documents[:, None]
    may_end = _may_end(distances, has_document, closeness) | (distances[:, :-1] <= 1 - _SAME)
    counts = (may_end * np.arange(1, _MOST_VARIANTS + 1, dtype=np.int16)).max(axis=1)
    order = np.lexsort((distances[np.arange(len(counts)), counts - 1], -counts))
    return ((row, neighbours[row, : counts[row]]) for row in order[: np.count_nonzero(counts)])


def _large_groups(
    vectors: Array, rows: Array, neighbours: Array, distances: Array, documents: Array, closeness: Closeness
) -> Iterator[tuple[int, Array]]:
    """The groups that reach past a row's known neighbours. One row of each dense place is compared with all rows.

    Look-alikes come in such numbers too. So these groups must also be tight, and at most half of the rows.
    """
    reach = 1 - closeness.threshold
    most = len(rows) // 2 if closeness.margin > 1 else len(rows)
    is_dense = (distances[:, -1] <= reach) & (distances[:, _MOST_VARIANTS // 2] <= _TIGHT * reach) & ~documents
    dense, is_tried = np.flatnonzero(is_dense), np.zeros(len(rows), bool)

    def untried() -> Iterator[int]:
        for row in dense[np.argsort(distances[dense].sum(axis=1), kind="stable")]:
            if not is_tried[neighbours[row]].any():
                is_tried[neighbours[row]] = is_tried[row] = True
                yield row

    candidates = untried()
    while batch := list(itertools.islice(candidates, _CENTRES_AT_ONCE)):
        for centre, scores in zip(batch, vectors[rows[batch]] @ vectors.T, strict=True):
            away = np.append(_distances(scores[rows]), np.float32(np.inf))
            is_tried |= away[:-1] <= _TIGHT * reach
            count = np.count_nonzero(away <= reach)
            near = np.argpartition(away, count)[: count + 1]
            near = near[np.argsort(away[near], kind="stable")]  # from the centre to the first row out of reach
            sizes = 1 + np.flatnonzero(_may_end(away[near], np.append(documents, False)[near], closeness))
            sizes = sizes[(sizes > _MOST_VARIANTS + 1) & (sizes <= most) & (away[near[sizes // 2]] <= _TIGHT * reach)]
            if len(sizes):
                is_tried[members := near[: sizes[-1]]] = True
                yield centre, members


def _may_end(distances: Array, documents: Array, closeness: Closeness) -> Array:
    """For a centre's neighbours in order, whether its group may end there: close enough, and the next much further."""
    inside, beyond = distances[..., :-1], distances[..., 1:]
    has_document = np.logical_or.accumulate(documents[..., :-1], axis=-1)
    return (inside <= 1 - closeness.threshold) & (beyond >= closeness.margin * inside) & ~has_document


def _distances(scores: Array) -> Array:
    return 1 - np.minimum(scores, 1).round(6)
