"""Writes a forward pass as ONNX. Every value is a matrix, [tokens, width].

Operators that runtimes fuse in ways of their own are kept whole, in the `sparkvlm` domain, and each
runtime lowers them when it loads the graph. docs/formats.md defines them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError
from sparkvlm.graphs import quantise
from sparkvlm.graphs.store import WeightStore
from sparkvlm.graphs.weights import Dense, Weights

_DOMAIN = "sparkvlm"
_ACTIVATIONS = {
    "gelu": "Gelu",
    "gelu_new": "TanhGelu",
    "gelu_pytorch_tanh": "TanhGelu",
    "quick_gelu": "QuickGelu",
    "silu": "Silu",
}


class Graph:
    def __init__(self, weights: Weights, store: WeightStore, precision: str) -> None:
        self.weights = weights
        self._store = store
        self._precision = precision
        self._mixers: dict[int, str] = {}
        self._graph = onnx.GraphProto(name="sparkvlm")
        self._widths: dict[str, int] = {}  # so that a checkpoint which its config misdescribes is refused now

    def input(self, name: str, width: int, rows: str = "tokens") -> str:
        return self._wide(self._input(name, TensorProto.FLOAT, [rows, width]), width)

    def index_input(self, name: str) -> str:
        return self._input(name, TensorProto.INT64, [f"{name}_count"])

    def constant(self, value: Array) -> str:
        name = f"w{len(self._graph.initializer)}"
        # Shape inference needs to see small integer tensors, so those stay in the graph file.
        small = value.dtype == np.int64
        tensor = numpy_helper.from_array(value, name) if small else self._store.add(name, value.shape, [value])
        self._graph.initializer.append(tensor)
        return self._wide(name, value.shape[-1])

    def tensor(self, name: str) -> str:
        """A checkpoint's tensor as a matrix."""
        value = self.weights.read(name)
        return self.constant(value.reshape(-1, value.shape[-1]))

    def linear(self, x: str, layer: Dense | str, role: str = "body") -> str:
        """A layer's `role` is "body", "head", or "bridge" for those at either end of a vision tower."""
        layer = Dense(layer) if isinstance(layer, str) else layer
        shape, chunks = layer.matrix(self.weights)
        values = layer.bias(self.weights)
        bias = "" if values is None else self.constant(values)
        self.expect(x, shape[1], f"{layer.name}.weight")
        self.expect(bias, shape[0], f"{layer.name}.bias")
        return self._wide(self._product(x, shape, chunks, bias, role), shape[0])

    def layer_norm(self, x: str, name: str, epsilon: float) -> str:
        scale, bias = (self.constant(self.weights.read(f"{name}.{part}")) for part in ("weight", "bias"))
        self.expect(x, self._widths[scale], f"{name}.weight")
        return self._node("LayerNormalization", x, scale, bias, epsilon=float(epsilon))

    def rms_norm(self, x: str, name: str, epsilon: float, offset: float = 0.0) -> str:
        scale = self.constant(self.weights.read(f"{name}.weight") + np.float32(offset))
        self.expect(x, self._widths[scale], f"{name}.weight")
        return self._fused("RmsNorm", x, scale, epsilon=float(epsilon))

    def activation(self, x: str, name: str) -> str:
        if name not in _ACTIVATIONS:
            raise CheckpointError(
                f"The activation {name!r} is not implemented. "
                f"Pass a checkpoint that uses one of: {', '.join(_ACTIVATIONS)}."
            )
        return self._fused(_ACTIVATIONS[name], x)

    def rope(self, x: str, heads: int, head_size: int) -> str:
        """Rotate each head's two halves by the graph's inputs `cos` and `sin`."""
        cos, sin = (self.input(name, head_size // 2) for name in ("cos", "sin"))
        self.expect(x, heads * head_size, "attention's heads")
        return self._fused("Rope", x, cos, sin, heads=heads, head_size=head_size)

    def attention(self, q: str, k: str, v: str, heads: int, head_size: int, **layout: int) -> str:
        """Every token sees every other of its sequence or, with `causal`, those up to itself.

        A run holds one sequence, unless `queries` and `keys` give each one's number of those.
        """
        self.expect(q, heads * head_size, "attention's heads")
        return self._fused("Attention", q, k, v, heads=heads, head_size=head_size, **layout)

    def window_attention(self, q: str, k: str, v: str, heads: int, head_size: int, seats: int) -> str:
        """Every token sees those of its own window. Each window has that many seats, not all of them taken.

        The graph's inputs give the token in each seat (`seated`), whether it is `taken`, and each token's (`seats`).
        """
        seated = (self.take(part, self.index_input("seated")) for part in (q, k, v))
        taken, layout = self.input("taken", seats, "windows"), {"queries": seats, "keys": seats}
        mixed = self._fused("Attention", *seated, taken, heads=heads, head_size=head_size, **layout)
        return self.take(mixed, self.index_input("seats"))

    def cached_attention(self, q: str, k: str, v: str, layer: int, heads: int) -> str:
        """Each token sees its own row's cache, which it joins."""
        return self._fused("CachedAttention", q, k, v, layer=layer, heads=heads)

    def add(self, a: str, b: str) -> str:
        self.expect(a, self._widths[b], "a layer's output")
        return self._node("Add", a, b)

    def multiply(self, a: str, b: str) -> str:
        self.expect(a, self._widths[b], "a gate")
        return self._node("Mul", a, b)

    def regroup(self, x: str, width: int) -> str:
        """Join consecutive tokens into wider ones, or cut them into narrower ones."""
        return self._wide(self._node("Reshape", x, self.constant(np.array([-1, width], np.int64))), width)

    def stack(self, *parts: str) -> str:
        return self._node("Concat", *parts, axis=0)

    def take(self, x: str, rows: str) -> str:
        return self._node("Gather", x, rows, axis=0)

    def expect(self, x: str, width: int, what: str) -> None:
        if x and self._widths[x] != width:
            raise CheckpointError(
                f"The checkpoint's weights do not fit its config.json: the sizes {width} and {self._widths[x]} meet "
                f"at {what}. Pass the config that was saved with these weights."
            )

    def finish(self, output: str) -> onnx.ModelProto:
        self._graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, [None, None]))
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_DOMAIN, 1)]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=8, producer_name="sparkvlm")

    def _product(self, x: str, shape: tuple[int, int], chunks: Iterable[Array], bias: str, role: str) -> str:
        # Bridges are small, and all that follows depends on them.
        if self._precision == "fp32" or role == "bridge":
            return self._fused("Linear", x, self._stream(shape, chunks), bias)
        if self._precision == "fp16":
            return self._fused("HalfLinear", x, self._stream(shape, map(quantise.to_half, chunks)), bias)
        if self._precision == "int4" and role == "body" and shape[1] % quantise.BLOCK == 0:
            parts = map(np.concatenate, zip(*map(quantise.to_int4, chunks), strict=True))
            return self._fused("Int4Linear", x, *map(self.constant, parts), bias, width=shape[1], height=shape[0])
        mix = quantise.mixer(shape[1])
        weight, scale = map(np.concatenate, zip(*(quantise.to_int8(chunk, mix) for chunk in chunks), strict=True))
        if len(mix) not in self._mixers:
            self._mixers[len(mix)] = self.constant(mix)
        stored = self.constant(weight.T), self.constant(scale), bias, self._mixers[len(mix)]
        return self._fused("Int8Linear", x, *stored, width=shape[1], block=len(mix))

    def _wide(self, x: str, width: int) -> str:
        self._widths[x] = width
        return x

    def _stream(self, shape: tuple[int, int], chunks: Iterable[Array]) -> str:
        self._graph.initializer.append(self._store.add(f"w{len(self._graph.initializer)}", shape, chunks))
        return self._graph.initializer[-1].name

    def _input(self, name: str, element: int, shape: list[Any]) -> str:
        if all(known.name != name for known in self._graph.input):
            self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def _fused(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self._node(op, *inputs, domain=_DOMAIN, **attributes)

    def _node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return self._wide(name, self._widths[inputs[0]])
