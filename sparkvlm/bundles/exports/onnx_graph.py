"""Reads a graph that another tool saved as ONNX."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from sparkvlm.core.decoding import Array
from sparkvlm.core.exported import ExportedGraph, Node
from sparkvlm.runtimes.common import attributes

_NAMES = {"MatMulInteger": "MatMul", "MatMulNBits": "MatMul", "ConvInteger": "Conv"}
_FLOATS = {onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE}
_QUANTISED = "_quantized"  # ONNX Runtime's quantiser stores the rest under `_scale` and `_zero_point`


def read_export(path: Path) -> ExportedGraph:
    try:
        graph = onnx.load(path, load_external_data=False).graph
    except DecodeError as error:
        raise ValueError(str(error)) from error
    values: dict[str, Node] = {}
    nodes = list(_nodes(graph, values, path.parent))
    return ExportedGraph(nodes, {item.name: values[item.name] for item in graph.output if item.name in values})


def _nodes(graph: onnx.GraphProto, values: dict[str, Node], folder: Path) -> Iterator[Node]:
    values.update({tensor.name: _constant(tensor, tensor.name, folder) for tensor in graph.initializer})
    for name in [tensor.name for tensor in graph.initializer if tensor.name.endswith(_QUANTISED)]:
        plain = name.removesuffix(_QUANTISED)
        if all(parts := [values.get(plain + part) for part in (_QUANTISED, "_scale", "_zero_point")]):
            is_kernel = len(values[name].shape) > 2
            values[name] = _derived(_dequantised, *parts, name=plain, axis=0 if is_kernel else -1)
            values[f"{plain}_scale"].is_float = False  # it is no weight of its own
    for item in graph.node:
        kind, settings = item.op_type, attributes(item)
        for branch in (value for value in settings.values() if isinstance(value, onnx.GraphProto)):
            yield from _nodes(branch, values, folder)
        inputs = [values.get(name) or Node("Input", name) for name in item.input if name]
        if kind == "Constant" and "value" in settings:
            node = _constant(settings["value"], item.name, folder)
        elif inputs and all(part.load for part in inputs) and (folded := _folded(item, inputs, settings)):
            node = folded
        else:
            if kind == "MatMulNBits":
                shape, sizes = (settings["N"], settings["K"]), {"bits": settings.get("bits", 4), "width": settings["K"]}
                inputs = [inputs[0], _derived(_unpacked, *inputs[1:], shape=shape, **sizes)]
            transposes = kind == "MatMulNBits" or bool(settings.get("transB"))
            node = Node(
                _NAMES.get(kind, kind), item.name, inputs[: 2 if kind in _NAMES else None], transposes=transposes
            )
        values.update(dict.fromkeys(item.output, node))
        yield node


def _folded(item: onnx.NodeProto, inputs: list[Node], settings: dict[str, Any]) -> Node | None:
    first = inputs[0]
    if item.op_type == "Identity":  # how an exporter gives one tensor a second name
        return Node("Constant", item.output[0], [], first.shape, first.load, first.is_float)
    if item.op_type == "Cast" or (item.op_type == "DequantizeLinear" and first.is_float):
        return first
    if item.op_type == "DequantizeLinear":
        return _derived(_dequantised, *inputs, axis=settings.get("axis", 1), block=settings.get("block_size", 0))
    if item.op_type == "Transpose" and len(first.shape) == 2:
        return _derived(np.transpose, first, shape=first.shape[::-1])
    return None


def _constant(tensor: onnx.TensorProto, name: str, folder: Path) -> Node:
    def load() -> Array:
        copy = onnx.TensorProto()
        copy.CopyFrom(tensor)  # reading would leave the external data in it
        return numpy_helper.to_array(copy, str(folder)).astype(np.float32)

    return Node("Constant", name, [], tuple(tensor.dims), load, tensor.data_type in _FLOATS)


def _derived(
    function: Callable[..., Array], *parts: Any, name: str = "", shape: tuple[int, ...] = (), **settings: Any
) -> Node:
    def load() -> Array:
        return function(*(part.load() for part in parts), **settings)

    return Node("Constant", name or parts[0].name, [], shape or parts[0].shape, load)


def _dequantised(whole: Array, scale: Array, zero: Array | None = None, *, axis: int, block: int = 0) -> Array:
    def spread(values: Array) -> Array:
        if block:
            return values.repeat(block, axis).take(range(whole.shape[axis]), axis)
        return values.reshape([-1 if at == axis % whole.ndim else 1 for at in range(whole.ndim)])

    return (whole if zero is None else whole - spread(zero)) * spread(scale)


def _unpacked(packed: Array, scale: Array, *rest: Array, bits: int, width: int) -> Array:
    """MatMulNBits' weight: [outputs, blocks, bytes], with the low bits first."""
    rows, blocks, _ = packed.shape
    if len(rest) > 1:
        raise ValueError("a 4-bit product has a bias or an order of its own")

    def spread(values: Array) -> Array:
        parts = values.astype(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
        return parts.reshape(rows, -1).astype(np.float32)

    zero = np.full((rows, blocks), 2 ** (bits - 1), np.float32)
    if rest:
        zero = rest[0].reshape(rows, -1) if rest[0].size == scale.size else spread(rest[0])[:, :blocks]
    values = (spread(packed).reshape(rows, blocks, -1) - zero[..., None]) * scale.reshape(rows, blocks, 1)
    return values.reshape(rows, -1)[:, :width]
