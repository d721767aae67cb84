"""Names for the parts of a checkpoint that a graph reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from sparkvlm.core.decoding import Array

_CHUNK_VALUES = 1 << 22  # bounds the memory that converting one tensor takes


class Weights(Protocol):
    def __contains__(self, name: str) -> bool: ...

    def shape(self, name: str) -> tuple[int, ...]: ...

    def read(self, name: str, rows: slice = ...) -> Array:
        """Return a tensor, or some of its rows, as float32."""


@dataclass(frozen=True)
class Dense:
    """A linear layer: `name.weight` as [outputs, inputs], and `name.bias` if there is one."""

    name: str
    rows: tuple[int, int] | None = None  # the outputs to take from a fused layer
    arrange: Callable[[Array], Array] | None = None  # for a weight stored in another layout

    def split(self, *sizes: int) -> list[Dense]:
        ends = np.cumsum(sizes).tolist()
        return [replace(self, rows=(end - size, end)) for size, end in zip(sizes, ends, strict=True)]

    def matrix(self, weights: Weights) -> tuple[tuple[int, int], Iterator[Array]]:
        """Return the weight's shape, and its rows a few at a time."""
        name = f"{self.name}.weight"
        whole = self.arrange(weights.read(name)) if self.arrange else None
        shape = weights.shape(name) if whole is None else whole.shape
        first, last = self.rows or (0, shape[0])
        inputs = math.prod(shape[1:])
        step = max(1, _CHUNK_VALUES // inputs)
        spans = (slice(at, min(at + step, last)) for at in range(first, last, step))
        chunks = (weights.read(name, span) if whole is None else whole[span] for span in spans)
        return (last - first, inputs), (chunk.reshape(-1, inputs) for chunk in chunks)

    def bias(self, weights: Weights) -> Array | None:
        if f"{self.name}.bias" not in weights:
            return None
        return weights.read(f"{self.name}.bias")[slice(*self.rows or (None,))]
