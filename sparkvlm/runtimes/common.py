"""Steps that are the same in every runtime."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sparkvlm.core.decoding import Array, Feed

_LARGE = 16 << 20  # weights; the smallest published tower has five times as many


def read_graph(path: Path) -> onnx.ModelProto:
    return onnx.load(path, load_external_data=False)


def is_large_int8(graph: Path) -> bool:
    """Whether it has 8-bit weights, and enough of them to repay kernels that round more."""
    tensors = read_graph(graph).graph.initializer
    return sum(math.prod(item.dims) for item in tensors if item.data_type == onnx.TensorProto.INT8) >= _LARGE


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def map_tensors(model: onnx.ModelProto, folder: Path) -> dict[str, Array]:
    """Return the graph's constants, mapped from their file and not read."""
    files: dict[str, Array] = {}
    tensors = {}
    for tensor in model.graph.initializer:
        where = {item.key: item.value for item in tensor.external_data}
        if not where:
            tensors[tensor.name] = numpy_helper.to_array(tensor)
            continue
        if where["location"] not in files:
            files[where["location"]] = np.memmap(folder / where["location"], np.uint8, "c")
        raw = files[where["location"]][int(where["offset"]) :][: int(where["length"])]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        tensors[tensor.name] = np.asarray(raw).view(dtype).reshape(tensor.dims)
    return tensors


def lazy_zeros(*shape: int) -> Array:
    """Zeros that take memory only where written. numpy's own would be rounded up to huge pages."""
    return np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY), np.float32).reshape(shape)


def pack(feeds: Sequence[Feed]) -> tuple[dict[str, Array], Array]:
    """Join the feeds' tokens end to end. Return the graph's inputs, and where each feed begins."""
    inputs = {name: np.concatenate([feed.inputs[name] for feed in feeds]) for name in feeds[0].inputs}
    bounds = np.cumsum([0, *map(len, feeds)])
    kept = [np.arange(end - feed.keep, end) for feed, end in zip(feeds, bounds[1:], strict=True)]
    inputs["keep"] = np.concatenate(kept).astype(np.int64)
    return inputs, bounds


def unpack(logits: Array, feeds: Sequence[Feed]) -> list[Array]:
    return np.split(logits, np.cumsum([feed.keep for feed in feeds])[:-1])
