"""Scales samples of any bit depth or type to a visible 8-bit range."""

from __future__ import annotations

import numpy as np

from sparkvlm.core.decoding import Array

_DEPTHS = (8, 10, 12, 14, 16)  # the bits that sensors and scanners really use of a 16-bit sample
_WHITES = (1, 255, 65535)  # the usual values of white in float and signed images
_TAIL = 0.1  # per cent of the samples, at either end, that may be outliers
_SUBSAMPLE_SIZE = 1 << 20  # enough to estimate the range
_NO_DATA_ABOVE = 1e30  # a float of this magnitude marks a missing value


def to_8_bits(values: Array, bits: int = 0, no_data: float | None = None, fill: bool = True) -> Array:
    """`bits` is the depth that the file declares. With `fill`, values that use only part of it are stretched."""
    if values.dtype.kind == "b":
        return values.astype(np.uint8) * 255
    values = np.abs(values) if values.dtype.kind == "c" else values
    bits = bits or 8 * values.itemsize
    if values.dtype.kind == "u" and (bits <= 8 or not fill):
        low, high = 0.0, 2.0**bits - 1
    else:
        low, high = _range(_valid_samples(values, no_data), bits if values.dtype.kind == "u" else 0)
    with np.errstate(all="ignore"):
        scaled = np.subtract(values, low, dtype=np.float32 if values.itemsize < 4 else np.float64)
        scaled *= 255 / (high - low)
        scaled += 0.5
    return np.nan_to_num(scaled.clip(0, 255, out=scaled), copy=False).astype(np.uint8)


def _valid_samples(values: Array, no_data: float | None) -> Array:
    """A subsample of the values, without those that mark missing data."""
    # A stride with no factor in common with the usual widths and numbers of channels.
    some = values.reshape(-1)[:: 30 * (values.size // (30 * _SUBSAMPLE_SIZE)) + 1].astype(np.float64)
    some = some[(np.abs(some) < _NO_DATA_ABOVE) & (some != no_data)]
    if some.size and (least := some.min()) < 0 and (rest := some[some > least]).size:
        low, high = np.percentile(rest, [_TAIL, 100 - _TAIL])
        return rest if rest.min() - least > high - low > 0 else some  # such as -9999
    return some


def _range(known: Array, unsigned_bits: int) -> tuple[float, float]:
    """The values to map to black and to white."""
    if not known.size:
        return 0, 1
    low, high = np.percentile(known, [_TAIL, 100 - _TAIL])
    low, high = (low, high) if low < high else (known.min(), known.max())
    if 0 < unsigned_bits <= _DEPTHS[-1]:
        return 0, 2 ** min([unsigned_bits, *(depth for depth in _DEPTHS if high < 2**depth)]) - 1
    for white in _WHITES:
        if low >= -white / 4 and high <= 1.25 * white and (high >= white / 4 or low == high):
            return 0, white
    return (low, high) if low < high else (high - abs(high), high)
