"""What `engine="auto"` means on a CPU: ONNX Runtime, but for a vision tower that OpenVINO can run in bf16."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

from sparkvlm.core.decoding import Array, CacheShape, Decoder, Encoder, PackedWeightCache, Tensors
from sparkvlm.runtimes import Runtime, has_openvino, processor
from sparkvlm.runtimes.common import is_large_int8

_LEAST_COSINE = 0.97  # two sound 8-bit towers agree to about 0.997


@dataclass
class _ChosenOnFirstUse:
    choose: Callable[[Tensors], Encoder]
    chosen: Encoder | None = None

    @property
    def takes_batches(self) -> bool:
        return self.chosen is not None and self.chosen.takes_batches

    def __call__(self, inputs: Tensors) -> Array:
        self.chosen = self.chosen or self.choose(inputs)
        return self.chosen(inputs)


@dataclass(frozen=True)
class Paired:
    main: Runtime
    open_fast: Callable[[], Runtime]
    prepared: PackedWeightCache

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder:
        return self.main.decoder(graph, shape)

    def encoder(self, graph: Path, precise: bool = False) -> Encoder:
        if precise or not processor.has_bf16() or not has_openvino() or not is_large_int8(graph):
            return self.main.encoder(graph, precise)
        return _ChosenOnFirstUse(partial(self._choose, graph))

    def _choose(self, graph: Path, inputs: Tensors) -> Encoder:
        """The two are compared on a machine's first image, and all its workers go by the result."""

        def note(folder: Path) -> None:
            (folder / "fault").write_text(self._fault(graph, inputs), encoding="utf-8")

        key = hashlib.sha256(repr((graph.name, metadata.version("openvino"), processor.identity())).encode())
        try:
            fault = (self.prepared(key.hexdigest()[:16], note) / "fault").read_text(encoding="utf-8")
        except OSError:  # the cache is read-only
            fault = self._fault(graph, inputs)
        if fault:
            warnings.warn(f"The vision tower runs on ONNX Runtime, since OpenVINO failed here: {fault}", stacklevel=2)
            return self.main.encoder(graph)
        return self.open_fast().encoder(graph)

    def _fault(self, graph: Path, inputs: Tensors) -> str:
        expected = self.main.encoder(graph)(inputs)
        try:
            cosine = _mean_cosine(self.open_fast().encoder(graph)(inputs), expected)
        except RuntimeError as error:
            return " ".join(str(error).split())
        return "" if cosine >= _LEAST_COSINE else f"its features have a cosine of {cosine:.2f} to ONNX Runtime's."


def _mean_cosine(first: Array, second: Array) -> float:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(axis=1) / lengths))
