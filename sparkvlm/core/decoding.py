"""What passes between families, the generation loop and runtimes, so that none imports another."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sparkvlm.core.errors import RowError

Array = NDArray[Any]
Tensors = Mapping[str, Array]
# A publisher's own ONNX model, with one input and one output. The thread's next call may overwrite that output.
Network = Callable[[Array], Array]
# Where a runtime keeps files for a machine's workers to share: weight_cache(key, fill) returns a filled folder.
PackedWeightCache = Callable[[str, Callable[[Path], None]], Path]

# A feed of at most this many tokens shares a step with other rows; a longer one runs alone.
SHORT_FEED = 16


def finite(outputs: Array) -> Array:
    """A model's outputs, which would otherwise become a well-formed answer. One NaN spoils its whole line."""
    if not np.isfinite(outputs[..., 0]).all():
        raise RowError("overflow", "The model's numbers overflowed. Use precision='fp32', and check its weights.")
    return outputs


@dataclass(frozen=True)
class CacheShape:
    layers: int
    kv_heads: int
    head_size: int

    @property
    def bytes_per_token(self) -> int:
        return self.layers * 2 * self.kv_heads * self.head_size * 4


@dataclass(frozen=True)
class CacheRule:
    """How a family's cache departs from one lasting entry for each token."""

    # Once a sequence grows past this length, its cache is void and it is run again from the start.
    restart_after: int | None = None
    # Each full window of this many tokens is replaced by `summaries` entries: summarise(layer, entries).
    window: int | None = None
    summaries: int = 0
    summarise: Callable[[int, Array], Array] | None = None

    def restarts(self, before: int, after: int) -> bool:
        return self.restart_after is not None and before <= self.restart_after < after

    def room(self, length: int) -> int:
        """How many tokens can follow that many before the cache has to be rewritten."""
        if self.window:
            return self.window - length % self.window
        return (
            max(1, self.restart_after - length) if self.restart_after and length <= self.restart_after else sys.maxsize
        )

    def window_start(self, position: int) -> int:
        return position - position % self.window if self.window else 0

    def entry(self, position: int) -> int:
        """Where in the cache the token at that position goes."""
        if not self.window:
            return position
        return position // self.window * self.summaries + position % self.window

    def capacity(self, tokens: int) -> int:
        """The most entries that a sequence holds on its way to that length."""
        last = tokens - 1
        return max(self.entry(last), self.entry(max(0, self.window_start(last) - 1))) + 1


@dataclass(frozen=True)
class Feed:
    """New tokens for one slot, written to the cache after its first `past` entries."""

    slot: int
    past: int
    inputs: Tensors  # each [tokens, ...]
    keep: int = 1  # how many of the last positions go through the output head
    shareable: bool = False  # part of a prefix that the next row may have too

    def __len__(self) -> int:
        return len(self.inputs["embeds"])


class Batch(Protocol):
    """A decoder with a KV cache of its own, whose slots come and go one by one."""

    def reserve(self, count: int, capacity: int) -> list[int] | None:
        """Return `count` slots of `capacity` entries, or None for now. An empty batch never refuses."""

    def release(self, slot: int) -> None: ...

    def run(self, feeds: Sequence[Feed]) -> list[Array]:
        """Return each feed's logits, [keep, outputs]."""

    def read(self, slot: int, layer: int, start: int, stop: int) -> Array:
        """Copy keys and values out, as [2, kv_heads, stop - start, head_size]. A GPU's copy is only for `write`."""

    def write(self, slot: int, layer: int, start: int, entries: Array) -> None: ...


class Decoder(Protocol):
    def batch(self, max_slots: int, budget_bytes: int) -> Batch: ...


class Encoder(Protocol):
    @property
    def takes_batches(self) -> bool:
        """Whether a run may hold several rows, since each gets the result that it would get alone."""

    def __call__(self, inputs: Tensors) -> Array: ...
