"""Rounds a linear layer's weight, [outputs, inputs], to 16, 8 or 4 bits. No calibration data is needed."""

from __future__ import annotations

import math

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError

BLOCK = 32
_SIGNS = 0x4D1F_86B3  # arbitrary; without them a block's mean would pile up in one channel


def mixer(inputs: int) -> Array:
    """An orthogonal matrix that spreads each channel evenly over its block (a Hadamard matrix).

    Applied to both a layer's input and its weight it changes nothing, except that the few huge
    channels of a transformer's activations no longer use up the whole 8-bit range.
    """
    size = math.gcd(inputs, BLOCK)
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    signs = np.array([[1 - 2 * (_SIGNS >> bit & 1)] for bit in range(size)])
    return (signs * matrix / math.sqrt(size)).astype(np.float32)


def to_half(weight: Array) -> Array:
    if np.abs(weight).max() > np.finfo(np.float16).max:
        raise CheckpointError("The checkpoint has a weight too large for fp16. Use precision='fp32'.")
    return weight.astype(np.float16)


def to_int8(weight: Array, mix: Array) -> tuple[Array, Array]:
    """Return the mixed weight as int8, and a scale for each output.

    Without VNNI, x86 adds the products of neighbouring inputs in 16 bits, and saturates in silence.
    Inputs reach 255, so two neighbouring weights may sum to 128 at most. That costs half a bit,
    where the usual remedy of 7-bit weights costs a whole one.
    """
    mixed = (weight.reshape(-1, len(mix)) @ mix).reshape(weight.shape)
    pairs = mixed[:, 0:-1:2] + mixed[:, 1::2]
    peak = np.maximum(np.abs(mixed).max(axis=1), np.abs(pairs).max(axis=1))
    scale = np.where(peak > 0, peak / np.float32(127), np.float32(1))  # rounding may add the 128th
    return np.rint(mixed / scale[:, None]).astype(np.int8), scale


def to_int4(weight: Array) -> tuple[Array, Array, Array]:
    """Return [outputs, blocks, 16] packed values, and each block's scale and packed zero point."""
    blocks = weight.reshape(len(weight), -1, BLOCK)
    across = np.ascontiguousarray(blocks.transpose(2, 0, 1))  # numpy reduces a short last axis slowly
    low, high = np.minimum(across.min(axis=0), 0), np.maximum(across.max(axis=0), 0)
    scale = np.where(high > low, (high - low) / np.float32(15), np.float32(1))
    zero = np.rint(-low / scale)
    values = blocks / scale[..., None]
    values += zero[..., None] + np.float32(0.5)
    np.clip(values, 0, 15, out=values)
    return _nibbles(values), scale, _nibbles(np.pad(zero, ((0, 0), (0, zero.shape[1] % 2))))


def _nibbles(values: Array) -> Array:
    whole = values.astype(np.uint8)
    return whole[..., 0::2] | whole[..., 1::2] << 4
