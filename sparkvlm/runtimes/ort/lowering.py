"""Rewrites the `sparkvlm` operators as ONNX Runtime's fused ones."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sparkvlm.core.decoding import Array, CacheShape
from sparkvlm.runtimes.common import attributes

_MICROSOFT = "com.microsoft"
# What feeds an MLP's last layer, where models trained in bf16 grow past half precision's 65,504.
_UNBOUNDED = ("Mul", "Gelu", "TanhGelu", "QuickGelu", "Silu")


class Lowering:
    """One method for each operator, named after it.

    `ragged` lets a step's rows differ in length. `precise` gives each token of an encoder its own 8-bit scale.
    """

    def __init__(
        self, cache: CacheShape | None = None, ragged: bool = False, half_cache: bool = False, precise: bool = False
    ) -> None:
        self._cache = cache
        self._precise = precise or cache is not None
        self.shares_scale = False  # among all the tokens of a run
        self._ragged = ragged
        self._stored = TensorProto.FLOAT16 if half_cache else TensorProto.FLOAT
        self._graph = onnx.GraphProto()
        self._made: dict[str, str] = {}
        self._attended = TensorProto.FLOAT
        self._unbounded: set[str] = set()

    def apply(self, model: onnx.ModelProto) -> onnx.ModelProto:
        self._graph.CopyFrom(model.graph)
        del self._graph.node[:]
        if any(node.op_type == "HalfLinear" for node in model.graph.node):
            self._attended = TensorProto.FLOAT16
        self._unbounded = {node.output[0] for node in model.graph.node if node.op_type in _UNBOUNDED}
        for node in model.graph.node:
            if node.domain:
                result = getattr(self, node.op_type)(*node.input, **attributes(node))
                self._graph.node.append(helper.make_node("Identity", [result], node.output))
            else:
                self._graph.node.append(node)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_MICROSOFT, 1)]
        return helper.make_model(self._graph, opset_imports=opsets, ir_version=8)

    def Linear(self, x: str, weight: str, bias: str) -> str:
        return self._node("Gemm", x, weight, bias, transB=1)

    def HalfLinear(self, x: str, weight: str, bias: str) -> str:
        """Sums and norms stay in single precision."""
        peak = self._peak(x) if x in self._unbounded else None
        half = self._node("Cast", self._node("Div", x, peak) if peak else x, to=TensorProto.FLOAT16)
        product = self._node("Cast", self._node("Gemm", half, weight, transB=1), to=TensorProto.FLOAT)
        product = self._node("Mul", product, peak) if peak else product
        return self._node("Add", product, bias) if bias else product

    def Int8Linear(self, x: str, weight: str, scale: str, bias: str, mix: str, width: int, block: int) -> str:
        x = self._flat(self._node("MatMul", self._flat(x, block), mix), width)
        if not self._precise:  # one scale for a whole image is a fifth faster than a batch with one for each token
            self.shares_scale = True
            whole, *steps = (f"{x}.{part}" for part in ("bytes", "scale", "zero"))
            if whole not in self._made:
                self._made[whole] = whole
                self._graph.node.append(helper.make_node("DynamicQuantizeLinear", [x], [whole, *steps]))
            return self._contrib("MatMulIntegerToFloat", whole, weight, steps[0], scale, steps[1], "", bias)
        # Each token gets a scale of its own, so that no row depends on its neighbours.
        peak = self._peak(x)
        step, zero = (
            self._constant("step", np.array(1 / 127, np.float32)),
            self._constant("zero", np.array(128, np.uint8)),
        )
        whole = self._node("QuantizeLinear", self._node("Div", x, peak), step, zero)
        product = self._node("Mul", self._contrib("MatMulIntegerToFloat", whole, weight, step, scale, zero), peak)
        return self._node("Add", product, bias) if bias else product

    def Int4Linear(self, x: str, weight: str, scale: str, zero: str, bias: str, width: int, height: int) -> str:
        # Accuracy level 4 multiplies in 8 bits, with a scale for each block of each token.
        sizes = {"K": width, "N": height, "bits": 4, "block_size": 32, "accuracy_level": 4}
        product = self._contrib("MatMulNBits", x, weight, scale, zero, **sizes)
        return self._node("Add", product, bias) if bias else product

    def RmsNorm(self, x: str, scale: str, epsilon: float) -> str:
        return self._node("SimplifiedLayerNormalization", x, scale, epsilon=epsilon, axis=-1)

    def Gelu(self, x: str) -> str:
        return self._contrib("Gelu", x)

    def TanhGelu(self, x: str) -> str:
        return self._contrib("FastGelu", x)

    def QuickGelu(self, x: str) -> str:
        return self._contrib("QuickGelu", x, alpha=1.702)

    def Silu(self, x: str) -> str:
        return self._contrib("QuickGelu", x, alpha=1.0)

    def Rope(self, x: str, cos: str, sin: str, heads: int, head_size: int) -> str:
        # The tables hold one line for each token, so the positions simply count up from 0.
        rotated = self._contrib("RotaryEmbedding", self._batched(x), self._ints(0), cos, sin, num_heads=heads)
        return self._flat(rotated, heads * head_size)

    def Attention(
        self,
        q: str,
        k: str,
        v: str,
        taken: str = "",
        *,
        heads: int,
        head_size: int,
        queries: int = 0,
        keys: int = 0,
        causal: int = 0,
    ) -> str:
        parts = (
            self._node("Reshape", x, self._ints(-1, length, heads * head_size)) if length else self._batched(x)
            for x, length in ((q, queries), (k, keys), (v, keys))
        )
        mask = ["", self._node("Cast", taken, to=TensorProto.INT32)] if taken else []
        parts = (self._to(part, self._attended) for part in parts)
        mixed = self._contrib("MultiHeadAttention", *parts, *mask, num_heads=heads, unidirectional=causal or None)
        return self._flat(self._from(mixed, self._attended), heads * head_size)

    def CachedAttention(self, q: str, k: str, v: str, layer: int, heads: int) -> str:
        """Only attention sees the padded [rows, width] layout; all other work is on real tokens."""
        assert self._cache is not None
        kv_heads, head_size = self._cache.kv_heads, self._cache.head_size
        pad = self._input("pad", TensorProto.INT64, "rows", "width")
        shape = ("rows", kv_heads, "capacity", head_size)
        inputs = [self._node("Gather", self._to(part, self._stored), pad) for part in (q, k, v)]
        inputs += [self._input(f"past_{layer}_{part}", self._stored, *shape) for part in (0, 1)]
        inputs += [self._input("last", TensorProto.INT32, "rows"), self._input("total", TensorProto.INT32)]
        if self._ragged:
            inputs += [""] * 9 + [self._input("counts", TensorProto.INT32, "rows")]
        mixed, *present = f"mixed_{layer}", f"present_{layer}_0", f"present_{layer}_1"
        sizes: dict[str, Any] = {"num_heads": heads, "kv_num_heads": kv_heads}
        self._graph.node.append(
            helper.make_node("GroupQueryAttention", inputs, [mixed, *present], domain=_MICROSOFT, **sizes)
        )
        self._graph.output.extend(helper.make_tensor_value_info(n, self._stored, shape) for n in present)
        unpad = self._input("unpad", TensorProto.INT64, "tokens")
        return self._from(self._node("Gather", self._flat(mixed, heads * head_size), unpad), self._stored)

    def _peak(self, x: str) -> str:
        """Each token's largest absolute value."""
        peak = self._node("ReduceMax", self._node("Abs", x), axes=[1])
        return self._node("Max", peak, self._constant("tiny", np.array(1e-20, np.float32)))

    def _to(self, x: str, element: int) -> str:
        return x if element == TensorProto.FLOAT else self._node("Cast", x, to=element)

    def _from(self, x: str, element: int) -> str:
        return x if element == TensorProto.FLOAT else self._node("Cast", x, to=TensorProto.FLOAT)

    def _batched(self, x: str) -> str:
        return self._node("Unsqueeze", x, self._ints(0))

    def _flat(self, x: str, width: int) -> str:
        return self._node("Reshape", x, self._ints(-1, width))

    def _ints(self, *values: int) -> str:
        return self._constant(f"ints{values}", np.array(values, np.int64))

    def _constant(self, name: str, value: Array) -> str:
        if name not in self._made:
            self._graph.initializer.append(numpy_helper.from_array(value, name))
        return self._made.setdefault(name, name)

    def _input(self, name: str, element: int, *shape: int | str) -> str:
        if name not in self._made:
            self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return self._made.setdefault(name, name)

    def _contrib(self, op: str, *inputs: str, **settings: Any) -> str:
        return self._node(op, *inputs, domain=_MICROSOFT, **settings)

    def _node(self, op: str, *inputs: str, **settings: Any) -> str:
        """Add a node, unless the same one is there already."""
        key = repr((op, inputs, settings))
        if key not in self._made:
            self._made[key] = name = f"{op}.{len(self._made)}"
            self._graph.node.append(helper.make_node(op, inputs, [name], name, **settings))
        return self._made[key]
