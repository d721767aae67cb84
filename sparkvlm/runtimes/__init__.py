"""Private. Runs a bundle's graphs; the only importer of onnxruntime and openvino."""

from __future__ import annotations

import importlib.util
import os
import socket
from pathlib import Path
from typing import Protocol

from sparkvlm.core.decoding import CacheShape, Decoder, Encoder, Network, PackedWeightCache

# ONNX Runtime reads it when it is imported, which every process that uses sparkvlm does after this.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class Runtime(Protocol):
    def encoder(self, graph: Path, precise: bool = False) -> Encoder:
        """`precise` rules out the faster 8-bit kernels, which round more."""

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder: ...


def has_openvino() -> bool:
    """It is an extra on Arm Linux."""
    return importlib.util.find_spec("openvino") is not None


def require_openvino(purpose: str = "engine='openvino' or device='gpu'") -> None:
    if not has_openvino():
        raise ValueError(
            f"{purpose} needs OpenVINO, which {socket.gethostname()} does not have. Install sparkvlm's `openvino` "
            "extra there. On Arm Linux, that needs glibc 2.35 or later."
        )


def open_runtime(engine: str, threads: int, gpu: int | None, weight_cache: PackedWeightCache | None = None) -> Runtime:
    """`gpu` is the index of the engine's kind of GPU, or None for the CPU."""
    # Each import takes a while, and a job needs only one.
    if engine == "onnx":
        from sparkvlm.runtimes.ort.runtime import OrtRuntime

        return OrtRuntime(threads, gpu, weight_cache)
    require_openvino()
    from sparkvlm.runtimes.ov.runtime import OvRuntime

    return OvRuntime(threads, gpu)


def open_network(path: Path, engine: str, threads: int, bf16: bool) -> Network:
    """A publisher's ONNX model as it is, on the CPU. Only OpenVINO uses `bf16`."""
    if engine == "onnx":
        from sparkvlm.runtimes.ort.runtime import OrtRuntime

        return OrtRuntime(threads, None).network(path)
    require_openvino()
    from sparkvlm.runtimes.ov.runtime import OvRuntime

    return OvRuntime(threads, None).network(path, bf16)
