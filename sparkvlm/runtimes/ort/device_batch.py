"""The dense KV cache in a GPU's memory, where it stays from step to step."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime as ort

from sparkvlm.runtimes.ort.batch import DenseBatch


class DeviceBatch(DenseBatch):
    """In half precision, which is all that CUDA's GroupQueryAttention takes. It is never read or written here."""

    def __init__(self, *args: Any, device: str, index: int) -> None:
        super().__init__(*args)
        self._device = (device, index)
        self._values: list[ort.OrtValue] = []

    def _resize(self, rows: int, capacity: int) -> bool:
        if self._slots:  # rows cannot be moved, so the batch drains first
            return False
        zeros = np.zeros((2, rows, self._shape.kv_heads, capacity, self._shape.head_size), np.float16)
        self._values.clear()
        self._values += [ort.OrtValue.ortvalue_from_numpy(zeros.copy(), *self._device) for _ in self._layers]
        self._rows, self._capacity = rows, capacity
        return True

    def _memory(self, layer: int, part: int, first: int, stop: int) -> tuple[Any, ...]:
        shape = (stop - first, self._shape.kv_heads, self._capacity, self._shape.head_size)
        offset = (part * self._rows + first) * int(np.prod(shape[1:])) * np.dtype(np.float16).itemsize
        return (*self._device, np.float16, shape, self._values[layer].data_ptr() + offset)
