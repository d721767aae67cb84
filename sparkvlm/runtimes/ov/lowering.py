"""Rebuilds a bundle's graph from OpenVINO's operators, in the patterns that its plugins fuse."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as op
from onnx import helper

from sparkvlm.core.decoding import CacheShape
from sparkvlm.runtimes.common import attributes, map_tensors, read_graph
from sparkvlm.runtimes.ov.paged import paged_attention

Node = Any


class Lowering:
    """One method for each operator, named after it. `int8_products` multiplies 8-bit weights as they are."""

    def __init__(self, cache: CacheShape | None = None, int8_products: bool = False) -> None:
        self._cache = cache
        self._int8_products = int8_products
        self._quantised: dict[str, tuple[Node, Node]] = {}
        self.tensors: dict[str, Any] = {}
        self.compressed = False
        self._parameters: dict[str, Node] = {}

    def apply(self, path: Path) -> ov.Model:
        model = read_graph(path)
        values: dict[str, Node] = {"": None}
        for name, tensor in map_tensors(model, path.parent).items():
            values[name] = op.constant(tensor, shared_memory=tensor.flags.writeable)
            self.tensors[values[name].get_name()] = tensor
        for item in model.graph.input:
            kind = item.type.tensor_type
            shape = [size.dim_value or -1 for size in kind.shape.dim]
            values[item.name] = self._input(item.name, helper.tensor_dtype_to_np_dtype(kind.elem_type), shape)
        for node in model.graph.node:
            inputs = (values[name] for name in node.input)
            values[node.output[0]] = getattr(self, node.op_type)(*inputs, **attributes(node))
        return ov.Model([op.result(values[model.graph.output[0].name])], list(self._parameters.values()))

    def Add(self, a: Node, b: Node) -> Node:
        return op.add(a, b)

    def Mul(self, a: Node, b: Node) -> Node:
        return op.multiply(a, b)

    def Reshape(self, x: Node, shape: Node) -> Node:
        return op.reshape(x, shape, False)

    def Concat(self, *parts: Node, axis: int) -> Node:
        return op.concat(list(parts), axis)

    def Gather(self, x: Node, rows: Node, axis: int) -> Node:
        return op.gather(x, rows, axis)

    def Linear(self, x: Node, weight: Node, bias: Node) -> Node:
        return _biased(op.matmul(x, weight, False, True), bias)

    def HalfLinear(self, x: Node, weight: Node, bias: Node) -> Node:
        return self.Linear(x, op.convert(weight, np.float32), bias)

    def Int8Linear(self, x: Node, weight: Node, scale: Node, bias: Node, mix: Node, width: int, block: int) -> Node:
        mixed = op.reshape(op.matmul(op.reshape(x, [-1, block], False), mix, False, False), [-1, width], False)
        if not self._int8_products:  # the weights stay compressed, which suits a few tokens
            self.compressed = True
            weight = op.multiply(op.convert(weight, np.float32), _row(scale))
            return _biased(op.matmul(mixed, weight, False, False), bias)
        whole, peak = self._quantised.setdefault(x.get_name(), _quantised(mixed))
        weight = op.convert(op.constant(np.ascontiguousarray(weight.data.T)), np.float32)
        weight = op.multiply(weight, op.constant(scale.data[:, None]))
        return _biased(op.multiply(op.matmul(whole, weight, False, True), peak), bias)

    def Int4Linear(self, x: Node, weight: Node, scale: Node, zero: Node, bias: Node, width: int, height: int) -> Node:
        self.compressed = True
        blocks = scale.data.shape[1]
        packed = ov.Tensor(
            self.tensors[weight.get_name()].reshape(-1), ov.Shape([height, blocks, width // blocks]), ov.Type.u4
        )
        zeros = np.stack([zero.data & 15, zero.data >> 4], axis=-1).reshape(height, -1, 1)[:, :blocks]
        values = op.convert(ov.op.Constant(packed, shared_memory=True), np.float32)
        values = op.subtract(values, op.convert(op.constant(np.ascontiguousarray(zeros)), np.float32))
        values = op.multiply(values, op.constant(scale.data[..., None]))
        return self.Linear(x, op.reshape(values, [height, width], False), bias)

    def LayerNormalization(self, x: Node, scale: Node, bias: Node, epsilon: float) -> Node:
        normal = op.mvn(x, op.constant([1]), True, epsilon, "inside_sqrt")
        return op.add(op.multiply(normal, _row(scale)), _row(bias))

    def RmsNorm(self, x: Node, scale: Node, epsilon: float) -> Node:
        mean = op.reduce_mean(op.power(x, np.float32(2)), op.constant([-1]), True)
        inverse = op.power(op.sqrt(op.add(mean, np.float32(epsilon))), np.float32(-1))
        return op.multiply(_row(scale), op.multiply(x, inverse))

    def Gelu(self, x: Node) -> Node:
        return op.gelu(x, "erf")

    def TanhGelu(self, x: Node) -> Node:
        return op.gelu(x, "tanh")

    def QuickGelu(self, x: Node) -> Node:
        return op.swish(x, np.float32(1.702))

    def Silu(self, x: Node) -> Node:
        return op.swish(x)

    def Rope(self, x: Node, cos: Node, sin: Node, heads: int, head_size: int) -> Node:
        halves = op.reshape(x, [0, heads, 2, head_size // 2], True)
        swapped = op.gather(halves, [1, 0], 2)
        cos, sin = (op.reshape(table, [0, 1, 1, head_size // 2], True) for table in (cos, sin))
        signed = op.multiply(sin, np.array([-1, 1], np.float32).reshape(1, 1, 2, 1))
        rotated = op.add(op.multiply(halves, cos), op.multiply(swapped, signed))
        return op.reshape(rotated, [0, heads * head_size], True)

    def Attention(
        self,
        q: Node,
        k: Node,
        v: Node,
        taken: Node = None,
        *,
        heads: int,
        head_size: int,
        queries: int = 0,
        keys: int = 0,
        causal: int = 0,
    ) -> Node:
        order = [0, 2, 1, 3]
        parts = (
            op.transpose(op.reshape(x, [*((-1, length) if length else (1, -1)), heads, head_size], False), order)
            for x, length in ((q, queries), (k, keys), (v, keys))
        )
        mask = [] if taken is None else [op.reshape(op.greater(taken, np.float32(0)), [-1, 1, 1, keys], False)]
        mixed = op.scaled_dot_product_attention(*parts, *mask, causal=bool(causal))
        return op.reshape(op.transpose(mixed, order), [-1, heads * head_size], False)

    def CachedAttention(self, q: Node, k: Node, v: Node, layer: int, heads: int) -> Node:
        assert self._cache is not None
        return paged_attention(q, k, v, layer, heads, self._cache, self._input)

    def _input(self, name: str, element: Any, shape: list[int]) -> Node:
        if name not in self._parameters:
            self._parameters[name] = op.parameter(shape, element, name=name)
            self._parameters[name].output(0).set_names({name})
        return self._parameters[name]


def _quantised(x: Node) -> tuple[Node, Node]:
    """Each token divided by its peak, and that peak. The plugin's 8-bit product takes only a constant range."""
    peak = op.maximum(op.reduce_max(op.absolute(x), op.constant([1]), True), np.float32(1e-20))
    ends = [op.constant(np.float32(end)) for end in (-128 / 127, 1)]
    return op.fake_quantize(op.divide(x, peak), *ends, *ends, 256), peak


def _biased(product: Node, bias: Node) -> Node:
    return product if bias is None else op.add(product, _row(bias))


def _row(vector: Node) -> Node:
    return op.constant(vector.data[None])
