"""Private. Runs a bundle's graphs; the only importer of onnxruntime and openvino."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Protocol

from sparkvlm.core.decoding import CacheShape, Decoder, Encoder, PackedWeightCache

# ONNX Runtime reads it when it is imported, which every process that uses sparkvlm does after this.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class Runtime(Protocol):
    def encoder(self, graph: Path, batched: bool = False) -> Encoder:
        """If `batched`, a run holds several rows, whose results must not depend on each other."""

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder: ...


def takes_batches(encoder: Encoder) -> bool:
    """Whether an encoder that was not opened `batched` still gives each row of a batch its own result, and faster."""
    return getattr(encoder, "takes_batches", False)


def open_runtime(engine: str, threads: int, gpu: int | None, weight_cache: PackedWeightCache | None = None) -> Runtime:
    """`gpu` is the index of the engine's kind of GPU, or None for the CPU."""
    # Each import takes a while, and a job needs only one.
    if engine == "onnx":
        from sparkvlm.runtimes.ort.runtime import OrtRuntime

        return OrtRuntime(threads, gpu, weight_cache)
    from sparkvlm.runtimes.ov.runtime import OvRuntime

    return OvRuntime(threads, gpu)
