"""What `engine="auto"` means on a CPU: ONNX Runtime, but for a vision tower that OpenVINO can run in bf16."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path

import numpy as np

from sparkvlm.core.decoding import Array, CacheShape, Decoder, Encoder, PackedWeightCache, Tensors
from sparkvlm.core.version import __version__
from sparkvlm.runtimes import Runtime, has_openvino, open_runtime, processor
from sparkvlm.runtimes.common import is_large_int8

_LEAST_COSINE = 0.97  # two sound 8-bit towers agree to about 0.997
_COMPILED, _FAULT = "compiled.bin", "fault"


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
    threads: int
    prepared: PackedWeightCache

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder:
        return self.main.decoder(graph, shape)

    def encoder(self, graph: Path, precise: bool = False) -> Encoder:
        if precise or not processor.has_bf16() or not has_openvino() or not is_large_int8(graph):
            return self.main.encoder(graph, precise)
        return _ChosenOnFirstUse(partial(self._choose, graph))

    def _choose(self, graph: Path, inputs: Tensors) -> Encoder:
        """One worker of a machine compiles the tower, and checks it on its first image. The others load that file."""
        from sparkvlm.runtimes.ov.runtime import OvRuntime  # slow to import

        fast = OvRuntime(self.threads, None)

        def saved(folder: Path) -> Encoder:
            fast.save_bf16_encoder(graph, folder / _COMPILED)
            return fast.saved_encoder(folder / _COMPILED)

        def prepare(folder: Path) -> None:
            (folder / _FAULT).write_text(self._fault(graph, inputs, partial(saved, folder)), encoding="utf-8")

        key = repr((graph.name, __version__, metadata.version("openvino"), processor.identity(), _COMPILED))
        load: Callable[[], Encoder]
        try:
            folder = self.prepared(hashlib.sha256(key.encode()).hexdigest()[:16], prepare)
            fault, load = (folder / _FAULT).read_text(encoding="utf-8"), partial(fast.saved_encoder, folder / _COMPILED)
        except OSError:  # the cache is read-only, or full
            load = cache(partial(fast.encoder, graph))
            fault = self._fault(graph, inputs, load)
        if fault:
            warnings.warn(f"The vision tower runs on ONNX Runtime, since OpenVINO failed here: {fault}", stacklevel=2)
            return self.main.encoder(graph)
        return load()

    def _fault(self, graph: Path, inputs: Tensors, load: Callable[[], Encoder]) -> str:
        # Not on `main`, which would pack and save the weights for this one image.
        expected = open_runtime("onnx", self.threads, None).encoder(graph)(inputs)
        try:
            cosine = _mean_cosine(load()(inputs), expected)
        except RuntimeError as error:
            return " ".join(str(error).split())
        return "" if cosine >= _LEAST_COSINE else f"its features have a cosine of {cosine:.2f} to ONNX Runtime's."


def _mean_cosine(first: Array, second: Array) -> float:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(axis=1) / lengths))
