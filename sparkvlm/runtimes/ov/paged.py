"""OpenVINO's paged attention, which updates a KV cache in place for rows of any lengths."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as op
from openvino.op.util import Variable, VariableInfo

from sparkvlm.core.decoding import CacheShape

Node = Any
_KEY_CACHE, _VALUE_CACHE, _SCALE = 3, 4, 9  # places among the operator's inputs


def paged_attention(
    q: Node, k: Node, v: Node, layer: int, heads: int, shape: CacheShape, declare: Callable[..., Node]
) -> Node:
    from openvino.op import _PagedAttentionExtension  # private, and an encoder must work without it

    inputs = [q, k, v]
    for place, sample in list(enumerate(_sample_inputs()))[len(inputs) :]:
        if place == _SCALE:
            inputs.append(op.constant(np.float32(shape.head_size**-0.5)))
        elif place in (_KEY_CACHE, _VALUE_CACHE):
            name = f"{'key' if place == _KEY_CACHE else 'value'}_cache.{layer}"
            inputs.append(declare(name, ov.Type.dynamic, [-1] * 4))
        elif sample.get_type_name() == "Parameter":
            inputs.append(declare(sample.friendly_name, sample.get_element_type(), sample.partial_shape))
        else:
            inputs.append(op.constant(np.array(sample.data), sample.get_element_type()))
    node = _PagedAttentionExtension([item.output(0) for item in inputs])
    for part in "kv":
        node.get_rt_info()[f"num_{part}_heads"] = shape.kv_heads
        node.get_rt_info()[f"{part}_head_size"] = shape.head_size
    return op.reshape(node.output(0), [-1, heads * shape.head_size], False)


@functools.cache
def _sample_inputs() -> list[Node]:
    """The operator gains inputs with most releases, so have this release make one and copy from that."""
    from openvino._offline_transformations import paged_attention_transformation

    def parameter(name: str, shape: list[int], element: Any) -> Node:
        node = op.parameter(shape, element, name=name)
        node.output(0).set_names({name})
        return node

    x = parameter("inputs_embeds", [-1, -1, 32], np.float32)
    mask, positions = (parameter(name, [-1, -1], np.int64) for name in ("attention_mask", "position_ids"))
    beams = parameter("beam_idx", [-1], np.int32)
    heads = op.transpose(op.reshape(x, [0, 0, 2, 16], True), [0, 2, 1, 3])
    states, sinks = [], []
    for name in "kv":
        info = VariableInfo()
        info.data_shape, info.data_type, info.variable_id = (
            ov.PartialShape([-1, 2, -1, 16]),
            ov.Type.f32,
            name,
        )
        variable = Variable(info)
        past = op.read_value(op.constant(np.zeros((1, 2, 0, 16), np.float32)), variable)
        states.append(op.concat([op.gather(past, beams, 0), heads], 2))
        sinks.append(op.assign(states[-1], variable))
    mixed = op.scaled_dot_product_attention(heads, *states, op.convert(mask, np.float32))
    model = ov.Model([op.result(mixed)], sinks, [x, mask, positions, beams])
    paged_attention_transformation(model)
    for node in model.get_ops():
        if node.get_type_name() == "PagedAttentionExtension":
            return [value.get_node() for value in node.input_values()]
    raise RuntimeError("it made no such operator")
