"""The dense KV cache in a GPU's memory, where it stays from step to step."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

from sparkvlm.core.decoding import Array
from sparkvlm.runtimes.ort.batch import DenseBatch


@dataclass(frozen=True)
class _Entries:
    value: ort.OrtValue
    shape: tuple[int, ...]


class DeviceBatch(DenseBatch):
    """In half precision, which is all that CUDA's GroupQueryAttention takes. Copies of it stay on the device too."""

    def __init__(self, *args: Any, device: str, index: int) -> None:
        super().__init__(*args)
        self._device = (device, index)
        self._values: list[ort.OrtValue] = []

    def read(self, slot: int, layer: int, start: int, stop: int) -> Array:
        shape = (2, self._shape.kv_heads, stop - start, self._shape.head_size)
        entries = ort.OrtValue.ortvalue_from_shape_and_type(shape, np.float16, *self._device)
        self._copy("GatherND", slot, start, stop, {"cache": self._values[layer]}, entries)
        return cast(Array, _Entries(entries, shape))

    def write(self, slot: int, layer: int, start: int, entries: Array) -> None:
        self._slots[slot].used = stop = start + entries.shape[2]
        cache = self._values[layer]
        self._copy("ScatterND", slot, start, stop, {"cache": cache, "entries": cast(_Entries, entries).value}, cache)

    def _copy(
        self, op: str, slot: int, start: int, stop: int, inputs: dict[str, ort.OrtValue], output: ort.OrtValue
    ) -> None:
        axes = range(2), [self._slots[slot].row], range(self._shape.kv_heads), range(start, stop)
        places = np.stack(np.meshgrid(*map(np.array, axes), indexing="ij"), axis=-1)
        session = _copier(op, *self._device)
        binding = session.io_binding()
        binding.bind_cpu_input("places", np.ascontiguousarray(places[:, 0], np.int64))
        for name, value in inputs.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output("output", output)
        session.run_with_iobinding(binding)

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


@functools.cache
def _copier(op: str, device: str, index: int) -> ort.InferenceSession:
    """One operator on that device. ScatterND works in place when its output is its input."""
    names = ["cache", "places", "entries"][: 2 + (op == "ScatterND")]
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.INT64 if name == "places" else TensorProto.FLOAT16, None)
        for name in (*names, "output")
    )
    graph = helper.make_graph([helper.make_node(op, names, ["output"])], op, inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    provider = ("CPUExecutionProvider", {}) if device == "cpu" else ("CUDAExecutionProvider", {"device_id": index})
    return ort.InferenceSession(model.SerializeToString(), options, [provider])
