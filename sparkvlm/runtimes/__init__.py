"""Private. Runs a bundle's graphs; the only importer of onnxruntime and openvino."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from sparkvlm.core.decoding import CacheShape, Decoder, Encoder, PackedWeightCache


class Runtime(Protocol):
    def encoder(self, graph: Path, batched: bool = False) -> Encoder:
        """If `batched`, a run holds several rows, whose results must not depend on each other."""

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder: ...


def open_runtime(engine: str, threads: int, gpu: int | None, weight_cache: PackedWeightCache | None = None) -> Runtime:
    """`gpu` is the index of the engine's kind of GPU, or None for the CPU."""
    # Each import takes a while, and a job needs only one.
    if engine == "onnx":
        from sparkvlm.runtimes.ort.runtime import OrtRuntime

        return OrtRuntime(threads, gpu, weight_cache)
    from sparkvlm.runtimes.ov.runtime import OvRuntime

    return OvRuntime(threads, gpu)
