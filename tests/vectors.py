"""Unit vectors with known similarities."""

import numpy as np


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def clustered(count, dimension=128):
    """About 0.33 similar to each other, and 0.67 within each of ten clusters."""
    rng = np.random.default_rng(0)
    common, clusters, own = (rng.standard_normal((rows, dimension)) for rows in (1, 10, count))
    return unit(common + clusters[np.arange(count) % 10] + own)


def moved(vectors, similarity, seed=1):
    """Each row turned in a random direction, until it has that cosine with itself."""
    aside = np.random.default_rng(seed).standard_normal(vectors.shape)
    aside = unit(aside - (aside * vectors).sum(axis=1, keepdims=True) * vectors)
    return unit(similarity * vectors + (1 - similarity**2) ** 0.5 * aside)
