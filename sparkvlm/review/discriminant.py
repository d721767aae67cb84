"""Linear discriminant analysis with shrinkage, on rows that may belong to a class only in part."""

from __future__ import annotations

import numpy as np

from sparkvlm.core.decoding import Array

_TINY = 1e-12


def one_of_many(vectors: Array, shares: Array, shrinkage: float) -> list[Array]:
    """From [rows, width] and [rows, classes], two sets of weights [width + 1, classes]. An empty class gets NaN.

    The first is the textbook's, whose bias counts the noise in a small class's mean against that class. The second
    has no such bias, and gives every direction the same length. It is the better with few examples.
    """
    sizes = shares.sum(axis=0)
    known = sizes > 0
    means = shares.T[known] @ vectors / sizes[known, None]
    within = (vectors.T * shares.sum(axis=1)) @ vectors - (means.T * sizes[known]) @ means
    centre = means.mean(axis=0)
    directions = _whitened(means - centre, within, shrinkage)
    squares = np.abs(((means - centre).T * directions).sum(axis=0))
    level = np.full((vectors.shape[1] + 1, len(sizes)), np.nan)
    level[:, known] = np.vstack([directions, -centre @ directions])
    textbook = level.copy()
    textbook[-1, known] -= (squares - squares.mean()) / 2
    level[:, known] /= np.sqrt(squares + _TINY)
    return [textbook, level]


def each_alone(vectors: Array, inside: Array, outside: Array, shrinkage: float) -> Array:
    """As above, for each label against the rows without it. The two means score 1 and -1."""
    has, lacks = (shares.T @ vectors / (shares.sum(axis=0)[:, None] + _TINY) for shares in (inside, outside))
    counts = (inside + outside).mean(axis=1)
    centred = vectors - np.average(vectors, axis=0, weights=counts)
    # For two classes, the scatter of all rows gives the same direction as that within the classes.
    directions = _whitened(has - lacks, (centred.T * counts) @ centred, shrinkage)
    directions /= ((has - lacks).T * directions).sum(axis=0) / 2 + _TINY
    weights = np.vstack([directions, -((has + lacks).T * directions).sum(axis=0) / 2])
    return np.where((inside.sum(axis=0) > 0) & (outside.sum(axis=0) > 0), weights, np.nan)


def _whitened(rows: Array, scatter: Array, shrinkage: float) -> Array:
    return np.linalg.solve(scatter + (shrinkage + _TINY) * np.eye(len(scatter)), rows.T)
