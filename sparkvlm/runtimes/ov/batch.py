"""A KV cache for paged attention: a pool of blocks that rows borrow."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import openvino as ov

from sparkvlm.core.decoding import Array, CacheShape, Feed
from sparkvlm.runtimes.common import lazy_zeros, pack, unpack


class PagedBatch:
    def __init__(self, model: ov.CompiledModel, shape: CacheShape, max_slots: int, budget: int) -> None:
        self._request = model.create_infer_request()
        self._shape = shape
        self._max_slots = max_slots
        self._block = model.input("value_cache.0").partial_shape[2].get_length()
        self._budget_blocks = budget // (self._block * shape.bytes_per_token)
        self._slots: dict[int, Array] = {}  # each slot's blocks, in order
        self._names = itertools.count()
        self._free: list[int] = []
        self._layers: list[Array] = []  # each [2, blocks, kv_heads, block, head_size]

    def reserve(self, count: int, capacity: int) -> list[int] | None:
        blocks = self._blocks_for(capacity)
        if self._slots:
            held = sum(map(len, self._slots.values()))
            if len(self._slots) + count > self._max_slots or held + count * blocks > self._budget_blocks:
                return None
        elif count * blocks > len(self._free):
            self._free = list(range(max(self._budget_blocks, count * blocks)))
            self._allocate(len(self._free))
        # The lowest blocks first, so that the end of the pool is never touched unless needed.
        self._free.sort(reverse=True)
        slots = {next(self._names): np.array([self._free.pop() for _ in range(blocks)], np.int32) for _ in range(count)}
        self._slots.update(slots)
        return list(slots)

    def release(self, slot: int) -> None:
        self._free += self._slots.pop(slot).tolist()

    def run(self, feeds: Sequence[Feed]) -> list[Array]:
        inputs, bounds = pack(feeds)
        totals = [feed.past + len(feed) for feed in feeds]
        tables = [self._slots[feed.slot][: self._blocks_for(feed.past + len(feed))] for feed in feeds]
        layout = {
            "past_lens": [feed.past for feed in feeds],
            "subsequence_begins": bounds,
            "block_indices": np.concatenate(tables),
            "block_indices_begins": np.cumsum([0, *map(len, tables)]),
            "max_context_len": max(totals),
        }
        inputs.update({name: np.array(value, np.int32) for name, value in layout.items()})
        for name, value in inputs.items():
            self._request.set_tensor(name, ov.Tensor(value))
        return unpack(self._request.infer()[0], feeds)

    def read(self, slot: int, layer: int, start: int, stop: int) -> Array:
        blocks, offsets = self._locate(slot, start, stop)
        return self._layers[layer][:, blocks, :, offsets].transpose(1, 2, 0, 3)

    def write(self, slot: int, layer: int, start: int, entries: Array) -> None:
        blocks, offsets = self._locate(slot, start, start + entries.shape[2])
        self._layers[layer][:, blocks, :, offsets] = entries.transpose(2, 0, 1, 3)

    def _blocks_for(self, entries: int) -> int:
        return -(-entries // self._block)

    def _locate(self, slot: int, start: int, stop: int) -> tuple[Array, Array]:
        blocks, offsets = np.divmod(np.arange(start, stop), self._block)
        return self._slots[slot][blocks], offsets

    def _allocate(self, blocks: int) -> None:
        shape = (2, blocks, self._shape.kv_heads, self._block, self._shape.head_size)
        self._layers = [lazy_zeros(*shape) for _ in range(self._shape.layers)]
        for layer, (keys, values) in enumerate(self._layers):
            self._request.set_tensor(f"key_cache.{layer}", ov.Tensor(keys, shared_memory=True))
            self._request.set_tensor(f"value_cache.{layer}", ov.Tensor(values, shared_memory=True))
