"""A KV cache for GroupQueryAttention: one dense array a layer, which the operator updates in place."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort

from sparkvlm.core.decoding import SHORT_FEED, Array, CacheShape, Feed
from sparkvlm.runtimes.common import lazy_zeros, pack, unpack

_CAPACITY_STEP = 64


@dataclass
class _Slot:
    row: int
    capacity: int
    used: int = 0


class DenseBatch:
    """All rows are as long as the longest needs, so a long one leaves room for fewer."""

    def __init__(
        self, session: ort.InferenceSession, shape: CacheShape, max_slots: int, budget: int, ragged: bool
    ) -> None:
        self._session = session
        self._shape = shape
        self._max_slots = max_slots
        self._budget = budget
        self._ragged = ragged
        self._slots: dict[int, _Slot] = {}
        self._names = itertools.count()
        self._rows = self._capacity = 0
        self._layers = [np.empty(0)] * shape.layers  # each [2, rows, kv_heads, capacity, head_size]

    def reserve(self, count: int, capacity: int) -> list[int] | None:
        # More than asked: a short feed is padded to the step's widest, and so is a row that sits the step out.
        capacity = ((capacity + SHORT_FEED) // _CAPACITY_STEP + 1) * _CAPACITY_STEP
        wanted = len(self._slots) + count
        if capacity > self._capacity or wanted > self._rows:
            longest = max([capacity, *(slot.capacity for slot in self._slots.values())])
            rows = min(self._max_slots, self._budget // (longest * self._shape.bytes_per_token))
            if (wanted > rows and self._slots) or not self._resize(max(rows, count), longest):
                return None
        free = sorted(set(range(self._rows)) - {slot.row for slot in self._slots.values()})
        slots = {next(self._names): _Slot(row, capacity) for row in free[:count]}
        self._slots.update(slots)
        return list(slots)

    def release(self, slot: int) -> None:
        del self._slots[slot]

    def run(self, feeds: Sequence[Feed]) -> list[Array]:
        widest = SHORT_FEED if self._ragged else 1
        groups = [[feed] for feed in feeds if len(feed) > widest]
        groups.append([feed for feed in feeds if 1 < len(feed) <= widest])
        # Single tokens run in a step of their own. Padded, they would use a kernel that rounds differently,
        # and with 8-bit activations that last bit would make an answer depend on the other rows.
        groups.append([feed for feed in feeds if len(feed) == 1])
        logits: dict[int, Array] = {}
        for group in filter(None, groups):
            logits.update(zip((feed.slot for feed in group), self._step(group), strict=True))
        return [logits[feed.slot] for feed in feeds]

    def read(self, slot: int, layer: int, start: int, stop: int) -> Array:
        return self._layers[layer][:, self._slots[slot].row, :, start:stop].copy()

    def write(self, slot: int, layer: int, start: int, entries: Array) -> None:
        held = self._slots[slot]
        held.used = start + entries.shape[2]
        self._layers[layer][:, held.row, :, start : held.used] = entries

    def _resize(self, rows: int, capacity: int) -> bool:
        for layer, old in enumerate(self._layers):
            new = lazy_zeros(2, rows, self._shape.kv_heads, capacity, self._shape.head_size)
            for row, slot in enumerate(self._slots.values()):
                new[:, row, :, : slot.used] = old[:, slot.row, :, : slot.used]
            self._layers[layer] = new
        for row, slot in enumerate(self._slots.values()):
            slot.row = row
        self._rows, self._capacity = rows, capacity
        return True

    def _memory(self, layer: int, part: int, first: int, stop: int) -> tuple[Any, ...]:
        """Where some rows' keys (part 0) or values lie, as a binding describes it."""
        view = self._layers[layer][part, first:stop]
        return "cpu", 0, np.float32, view.shape, view.ctypes.data

    def _step(self, feeds: Sequence[Feed]) -> list[Array]:
        inputs, bounds = pack(feeds)
        fed = [self._slots[feed.slot] for feed in feeds]
        first, stop = min(slot.row for slot in fed), max(slot.row for slot in fed) + 1
        width = max(map(len, feeds))
        pad = np.zeros((stop - first, width), np.int64)
        counts, last = np.ones(stop - first, np.int32), np.zeros(stop - first, np.int32)
        for slot in self._slots.values():
            if first <= slot.row < stop:
                last[slot.row - first] = slot.used
        unpad = []
        for feed, slot, begin in zip(feeds, fed, bounds, strict=False):
            row, offsets = slot.row - first, np.arange(len(feed), dtype=np.int64)
            slot.used = feed.past + len(feed)
            pad[row, : len(feed)] = begin + offsets
            counts[row], last[row] = len(feed), slot.used - 1
            unpad.append(row * width + offsets)
        inputs.update(pad=pad, unpad=np.concatenate(unpad), last=last)
        inputs["total"] = np.array(last.max() + 1, np.int32)
        if self._ragged:
            inputs["counts"] = counts

        binding = self._session.io_binding()
        for name, value in inputs.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output(self._session.get_outputs()[0].name)
        for layer in range(self._shape.layers):
            for part in (0, 1):
                memory = self._memory(layer, part, first, stop)
                binding.bind_input(f"past_{layer}_{part}", *memory)
                binding.bind_output(f"present_{layer}_{part}", *memory)
        self._session.run_with_iobinding(binding)
        return unpack(binding.get_outputs()[0].numpy().copy(), feeds)
