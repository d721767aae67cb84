"""Names an exported graph's weights: by their own names, by the layers that use them, or by their neighbours."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.core.exported import ExportedGraph, Node

_PARAMETER = re.compile(r"(?:self\.)?((?:\w+\.)*?)(?:_openvino_orig_)?([A-Za-z_]*[A-Za-z])")
_PASS_THROUGH = {"Cast", "Reshape", "Gather", "Slice", "StridedSlice", "Squeeze", "Unsqueeze", "Transpose", "Flatten"}
_LEAST_VALUES = 4  # fewer are a setting, such as an epsilon


@dataclass(eq=False)
class Tensor:
    """`role` is "matrix" (as [outputs, inputs]), "norm", "bias" or "other"."""

    role: str
    shape: tuple[int, ...]
    load: Callable[[], Array]
    origin: str  # for a message
    name: str | None = None  # within the part of the model that the graph holds
    bias: Tensor | None = None
    feeds: list[Tensor] = field(default_factory=list)  # of a norm: the matrices that take its output


def tensors_in(graph: ExportedGraph) -> list[Tensor]:
    layers: dict[Node, Tensor] = {}  # by the node that gives the layer's output
    found = list(_logit_terms(graph))
    for node in graph.nodes:
        constants = [part for part in node.inputs if _is_weight(part)]
        source = next((part for part in node.inputs if not part.load), None)
        if not constants or "rotary" in node.name:
            continue
        if node.op in ("MatMul", "Gemm", "Conv", "LayerNormalization") and node.inputs[1] is constants[0]:
            layers[node] = layer = _layer(node, constants[0])
            layer.bias = _bias(constants[1], node) if constants[1:] else None
            if (norm := layers.get(_before(node.inputs[0]))) and norm.role == "norm":
                norm.feeds.append(layer)
        elif node.op == "Mul" and source and _is_vector(constants[0]):
            layers[node] = _layer(node, constants[0])
        elif node.op == "Add" and source and _is_vector(constants[0]):
            bias = _bias(constants[0], node)
            if owner := _biased(node, source, bias, layers):
                layers[node], owner.bias = owner, bias
            else:
                found.append(bias)
        elif node.op != "Mul":
            found.append(_other(node, constants[0]))
    for layer in dict.fromkeys(layers.values()):
        if layer.bias and layer.bias.name and not layer.name:
            layer.name = layer.bias.name.removesuffix("bias") + "weight"
        found += filter(None, (layer, layer.bias))
        rename(layer, layer.name)
    return found


def rename(layer: Tensor, name: str | None) -> None:
    layer.name = name
    if layer.bias and name:
        layer.bias.name = name.removesuffix("weight") + "bias"


def _layer(node: Node, weight: Node) -> Tensor:
    """Name a weight after its node's module if its own name is from another, as a tied head's is."""
    own, scope = _own_name(weight), _scope(node)
    name = own if own and own.startswith(scope) else f"{scope}.weight" if scope else None
    if node.op in ("Mul", "LayerNormalization"):
        return Tensor("norm", (math.prod(weight.shape),), lambda: _values(weight).ravel(), weight.name, name)
    if node.op == "Conv" or node.transposes:
        return Tensor("matrix", weight.shape, lambda: _values(weight), weight.name, name)
    return Tensor("matrix", weight.shape[::-1], lambda: _values(weight).T, weight.name, name)


def _biased(node: Node, source: Node, bias: Tensor, layers: dict[Node, Tensor]) -> Tensor | None:
    """The layer that the bias belongs to. OpenVINO moves a factor that follows a layer to before its bias."""
    if source.op == "Mul" and source not in layers and (factor := _scalar(source)) and source.inputs[0] in layers:
        scaled, source = bias.load, source.inputs[0]
        bias.load = lambda: scaled() / factor()
    elif "::mul/" in node.name:  # the factor has gone into the weight, and cannot be told from it
        bias.name = None
        return None
    layer = layers.get(source)
    return layer if layer and not layer.bias and layer.shape[:1] == bias.shape else None


def _bias(constant: Node, user: Node) -> Tensor:
    name = _own_name(constant) or (f"{scope}.bias" if (scope := _scope(user)) else None)
    return Tensor("bias", (math.prod(constant.shape),), lambda: _values(constant).ravel(), constant.name, name)


def _other(node: Node, constant: Node) -> Tensor:
    name, scope, shape = _own_name(constant), _scope(node), constant.shape
    if not name and node.op == "Gather" and scope:
        name = f"{scope}.weight"
    elif not name and node.op == "Add" and scope.endswith("embeddings"):  # looked up already, at every position
        name, shape = f"{scope}.position_embedding.weight", shape[-2:]
    elif not name and node.op == "Concat" and len(shape) == 4 and shape[2] == 1:  # Phi-3's, repeated for each row
        return Tensor("other", shape[3:], lambda: _values(constant)[0, 0, 0], constant.name, "sub_GN")
    return Tensor("other", shape, lambda: _values(constant).reshape(shape), constant.name, name)


def _logit_terms(graph: ExportedGraph) -> Iterator[Tensor]:
    """Find an embedder's `logit_scale` and `logit_bias` in the last operators of its graph."""
    node = graph.outputs.get("logits_per_text")
    if node and node.op == "Add" and (bias := _scalar(node)):
        yield Tensor("bias", (1,), bias, node.name, "logit_bias")
        node = next(part for part in node.inputs if not part.load)
    if node and node.op == "Mul":
        if factor := _scalar(node):
            yield Tensor("other", (1,), lambda: np.log(factor()), node.name, "logit_scale")
        for scale in (_scalar(part) for part in map(_before, node.inputs) if part.op == "Exp"):
            yield from [Tensor("other", (1,), scale, node.name, "logit_scale")] if scale else []


def _own_name(constant: Node) -> str | None:
    found = _PARAMETER.fullmatch(constant.name)
    return found and found[1] + found[2]


def _scope(node: Node) -> str:
    """The module that the node came from: `__module.a.b/aten::linear/MatMul` in OpenVINO, and `/a/b/MatMul` in ONNX."""
    if node.name.startswith("__module."):
        return node.name.removeprefix("__module.").partition("/")[0]
    parts = list(itertools.takewhile(lambda part: not part[:1].isupper(), node.name.split("/")[1:]))
    # A list of modules is named again by each of its members: `/mlp/mlp.0`.
    pairs = itertools.pairwise([*parts, ""])
    return ".".join(part for part, inner in pairs if not inner.startswith(f"{part}.")) if node.name[:1] == "/" else ""


def _before(node: Node) -> Node:
    while node.op in _PASS_THROUGH:
        node = node.inputs[0]
    return node


def _scalar(node: Node) -> Callable[[], Array] | None:
    constant = next((part for part in node.inputs if part.load and math.prod(part.shape) == 1), None)
    return (lambda: _values(constant).reshape(1)) if constant else None


def _is_weight(node: Node) -> bool:
    return bool(node.load and node.is_float and math.prod(node.shape) >= _LEAST_VALUES)


def _is_vector(node: Node) -> bool:
    return max(node.shape) == math.prod(node.shape)


def _values(constant: Node) -> Array:
    assert constant.load
    return constant.load()
