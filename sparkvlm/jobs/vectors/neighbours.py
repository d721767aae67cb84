"""Cosine similarity, and each vector's nearest neighbours in time that grows as n log n.

Each of several k-means trees splits the rows into small leaves, and the rows of a leaf are compared exactly. One tree
may part two close rows, but seldom do all of them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from sparkvlm.core.decoding import Array

_TREES, _BRANCHES, _LEAF_ROWS = 12, 32, 384
_EXACT_ROWS = 3000  # up to here, comparing all pairs costs no more than the trees do
_SAMPLE_PER_CENTRE, _ITERATIONS = 8, 2
_BLOCK_ROWS = 4096  # bounds the size of a temporary copy


def normalise(vectors: Array) -> Array:
    """Scale the rows to unit length, in place. Return which could be: a row of zeros, or with a NaN, becomes zeros."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    usable = np.isfinite(lengths) & (lengths > 0)
    vectors[~usable] = 0
    vectors /= np.where(usable, lengths, 1)[:, None]
    return usable


def similarities(vectors: Array, query: Array) -> Array:
    """Each row's cosine with a unit vector, or NaN for an unusable row. It normalises `vectors`."""
    usable = normalise(vectors)
    # Not a matrix product, whose rounding depends on a row's place, and would break ties between copies at random.
    return np.where(usable, rounded((vectors * query).sum(axis=1, dtype=np.float64)), np.nan)


def paired(vectors: Array, rows: Array, others: Array) -> Array:
    """The similarity of each of `rows` with the row at the same place in `others`."""
    parts = [np.einsum("ij,ij->i", vectors[a], vectors[b]) for a, b in zip(_blocks(rows), _blocks(others), strict=True)]
    return rounded(np.concatenate(parts))


def rounded(cosines: Array) -> Array:
    """To the digits that 32-bit floats get right."""
    return np.clip(cosines.astype(np.float64), -1, 1).round(6)


def nearest(vectors: Array, rows: Array, count: int) -> tuple[Array, Array]:
    """For each of `rows`, the places in `rows` of its nearest others, and their similarities. Both are [rows, count].

    The nearest is first. If there are too few rows, the rest have the similarity -inf.
    """
    total = len(rows)
    found, scores = np.full((total, count), total, np.int32), np.full((total, count), -np.inf, np.float32)
    column = np.full(total + 1, -1)  # a row's place in the current leaf
    everything, rng = np.arange(total), np.random.default_rng(0)
    trees = (leaf for _ in range(_TREES) for leaf in _leaves(vectors, rows, everything, rng))
    for leaf in [everything] if total <= _EXACT_ROWS else trees:
        members, known = vectors[rows[leaf]], found[leaf]
        column[leaf] = np.arange(len(leaf))
        # A known neighbour that is in this leaf too must count only once.
        both = np.hstack([np.where(column[known] < 0, scores[leaf], -np.inf), members @ members.T])
        np.fill_diagonal(both[:, count:], -np.inf)
        column[leaf] = -1
        best = np.argpartition(both, -count, axis=1)[:, -count:]
        kept = np.take_along_axis(known, np.minimum(best, count - 1), axis=1)
        scores[leaf] = chosen = np.take_along_axis(both, best, axis=1)
        found[leaf] = np.where(np.isinf(chosen), total, np.where(best < count, kept, leaf[np.maximum(best - count, 0)]))
    order = np.argsort(-scores, axis=1, kind="stable")
    return np.take_along_axis(found, order, axis=1), np.take_along_axis(scores, order, axis=1)


def centres_of(sample: Array, count: int, rng: np.random.Generator) -> Array:
    """A few steps of k-means, from rows picked at random."""
    centres = sample[rng.choice(len(sample), min(count, len(sample)), replace=False)]
    for _ in range(_ITERATIONS):
        cells = cells_of(sample, centres)
        centres = np.stack([sample[cells == cell].mean(axis=0) for cell in np.unique(cells)])
    return centres


def cells_of(vectors: Array, centres: Array) -> Array:
    """Each row's nearest centre."""
    return (vectors @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)


def runs_of(labels: Array) -> list[Array]:
    """For each distinct label, the places that have it, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _leaves(vectors: Array, rows: Array, places: Array, rng: np.random.Generator) -> Iterator[Array]:
    if len(places) <= _LEAF_ROWS:
        yield places
        return
    count = min(_BRANCHES, math.ceil(2 * len(places) / _LEAF_ROWS))
    centres = centres_of(vectors[rows[rng.choice(places, count * _SAMPLE_PER_CENTRE, replace=False)]], count, rng)
    parts = runs_of(np.concatenate([cells_of(vectors[block], centres) for block in _blocks(rows[places])]))
    if max(map(len, parts)) > 0.95 * len(places):  # too alike for k-means to split
        direction = rng.standard_normal(vectors.shape[1], np.float32)
        along = np.concatenate([vectors[block] @ direction for block in _blocks(rows[places])])
        parts = np.array_split(np.argsort(along, kind="stable"), 2)
    for part in parts:
        yield from _leaves(vectors, rows, places[part], rng)


def _blocks(rows: Array) -> list[Array]:
    return np.array_split(rows, len(rows) // _BLOCK_ROWS + 1)
