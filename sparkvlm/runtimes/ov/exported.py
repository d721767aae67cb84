"""Reads a graph that another tool saved for OpenVINO."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as op

from sparkvlm.core.decoding import Array
from sparkvlm.core.exported import ExportedGraph, Node

_NAMES = {"Multiply": "Mul", "Convolution": "Conv", "Convert": "Cast", "Broadcast": "Expand", "Divide": "Div"}
_DECOMPRESSING = {"Convert", "Subtract", "Multiply", "Reshape", "Transpose", "Gather"}


def read_export(path: Path) -> ExportedGraph:
    core = ov.Core()
    try:
        model = core.read_model(path)
    except RuntimeError as error:
        raise ValueError(str(error).strip().splitlines()[-1]) from error
    nodes: dict[str, Node] = {}
    stored: dict[Node, int] = {}  # for a constant, the size of its largest part, which names it
    for item in model.get_ordered_ops():
        kind, inputs = item.get_type_name(), [nodes[value.get_node().name] for value in item.input_values()]
        if kind == "Constant" or (kind in _DECOMPRESSING and all(part.load for part in inputs)):
            main = max(inputs, key=stored.__getitem__, default=None)
            shape, is_float = tuple(item.get_output_shape(0)), item.get_output_element_type(0).is_real()
            load = functools.partial(_evaluate, core, model, item)
            node = Node("Constant", main.name if main else item.friendly_name, [], shape, load, is_float)
            stored[node] = stored[main] if main else math.prod(shape)
        else:
            transposes = kind == "MatMul" and item.get_attributes()["transpose_b"]
            node = Node(_NAMES.get(kind, kind), item.friendly_name, inputs, transposes=transposes)
        nodes[item.name] = node
    outputs = {name: nodes[port.get_node().name].inputs[0] for port in model.outputs for name in port.names}
    return ExportedGraph(list(nodes.values()), outputs)


def _evaluate(core: ov.Core, owner: ov.Model, constant: Any) -> Array:
    """OpenVINO itself unpacks the weight, in whichever type it is stored. `owner` keeps the file mapped."""
    if constant.get_type_name() == "Constant" and constant.get_element_type() in (ov.Type.f32, ov.Type.i64):
        return constant.data.astype(np.float32)
    model = ov.Model([op.result(op.convert(constant, np.float32))], [])
    return core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})()[0]
