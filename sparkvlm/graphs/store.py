"""The file that holds a graph's weights, outside the graph and so clear of protobuf's 2 GB limit."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np
from onnx import TensorProto, helper

from sparkvlm.core.decoding import Array

_ALIGNMENT = 4096  # a page, so that a runtime can map each tensor in place


class WeightStore:
    def __init__(self, file: BinaryIO, location: str) -> None:
        self._file = file
        self._location = location

    def add(self, name: str, shape: Sequence[int], chunks: Iterable[Array]) -> TensorProto:
        """Append a tensor, given as consecutive runs of its rows."""
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        offset = self._file.tell()
        tensor = TensorProto(name=name, dims=shape, data_location=TensorProto.EXTERNAL)
        for chunk in chunks:
            tensor.data_type = helper.np_dtype_to_tensor_dtype(chunk.dtype)
            self._file.write(np.ascontiguousarray(chunk).data)
        where = {"location": self._location, "offset": offset, "length": self._file.tell() - offset}
        for key, value in where.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor
