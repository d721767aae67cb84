"""Compiles OpenVINO models."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from sparkvlm.core.decoding import Array, Batch, CacheShape, Decoder, Encoder, Network, Tensors
from sparkvlm.runtimes import processor
from sparkvlm.runtimes.common import is_large_int8
from sparkvlm.runtimes.ov.batch import PagedBatch
from sparkvlm.runtimes.ov.device_batch import DeviceBatch
from sparkvlm.runtimes.ov.lowering import Lowering

_BF16 = {"INFERENCE_PRECISION_HINT": "bf16"}

# A compiled model reads some weights straight from their mapped file, but does not keep the map
# alive. So each of these two holds on to its `weights`.


@dataclass(frozen=True)
class _Encoder:
    request: ov.InferRequest
    weights: object
    lock: threading.Lock
    takes_batches: bool

    def __call__(self, inputs: Tensors) -> Array:
        with self.lock:
            return self.request.infer(dict(inputs), share_inputs=True)[0]


@dataclass(frozen=True)
class _Decoder:
    model: ov.CompiledModel
    weights: object
    shape: CacheShape
    gpu_context: Any

    def batch(self, max_slots: int, budget_bytes: int) -> Batch:
        args = (self.model, self.shape, max_slots, budget_bytes)
        return PagedBatch(*args) if self.gpu_context is None else DeviceBatch(*args, context=self.gpu_context)


class OvRuntime:
    def __init__(self, threads: int, gpu: int | None) -> None:
        self._core = ov.Core()
        self._device = "CPU" if gpu is None else f"GPU.{gpu}"
        self._settings: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
        if gpu is None:
            self._settings |= {
                "INFERENCE_NUM_THREADS": threads,
                # Pinning can put every worker of a node on the same core.
                "ENABLE_CPU_PINNING": False,
                # Left alone, some processors get bf16 and an 8-bit cache.
                "INFERENCE_PRECISION_HINT": "f32",
                "KV_CACHE_PRECISION": "f32",
            }
        elif gpu >= sum(name.startswith("GPU") for name in self._core.available_devices):
            raise ValueError(
                f"device='gpu' needs an Intel GPU, and OpenVINO finds only {', '.join(self._core.available_devices)}. "
                "Install the GPU's OpenCL driver, or use device='cpu'."
            )
        else:
            self._settings["KV_CACHE_PRECISION"] = "f16"

    def encoder(self, graph: Path, precise: bool = False) -> Encoder:
        fast = self._device == "CPU" and not precise and is_large_int8(graph)
        # Without VNNI, OpenVINO's 8-bit products are slower than its float ones.
        lowering = Lowering(int8_products=fast and processor.has_vnni())
        hint = _BF16 if fast and processor.has_bf16() else {}
        request = self._compile(graph, lowering, **hint).create_infer_request()
        rounds = fast or lowering.compressed
        takes_batches = not rounds or (bool(hint) and _bf16_takes_batches())
        return _Encoder(request, lowering.tensors, threading.Lock(), takes_batches)

    def save_bf16_encoder(self, graph: Path, target: Path) -> None:
        """Compile an `int8` graph as `encoder` does on a processor with bf16. The file suits only this processor."""
        lowering = Lowering(int8_products=True)
        target.write_bytes(self._compile(graph, lowering, **_BF16).export_model().getbuffer())

    def saved_encoder(self, path: Path) -> Encoder:
        """It loads in a quarter of the time that compiling takes, and workers share the file's pages."""
        settings = self._settings | _BF16 | {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        saved: Any = ov.Tensor(np.memmap(path, np.uint8, "c"), shared_memory=True)
        try:
            model = self._core.import_model(saved, self._device, settings)
        except TypeError:  # older releases take only bytes, which they copy
            saved, model = None, self._core.import_model(path.read_bytes(), self._device, settings)
        return _Encoder(model.create_infer_request(), saved, threading.Lock(), _bf16_takes_batches())

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder:
        context = None if self._device == "CPU" else self._core.get_default_context(self._device)
        lowering = Lowering(shape)
        try:
            return _Decoder(self._compile(graph, lowering), lowering.tensors, shape, context)
        except (ImportError, RuntimeError) as error:
            raise ValueError(
                f"OpenVINO {describe()}, cannot compile the decoder. It needs OpenVINO's paged attention, which some "
                f"releases lack, as do Arm processors without SVE. Use engine='onnx'. ({' '.join(str(error).split())})"
            ) from error

    def network(self, path: Path, bf16: bool) -> Network:
        hint = _BF16 if bf16 else {}
        model, own = self._core.compile_model(str(path), self._device, self._settings | hint), threading.local()

        def run(values: Array) -> Array:
            if not hasattr(own, "request"):  # one for each thread, so that its output need not be copied
                own.request = model.create_infer_request()
            return own.request.infer([values], share_inputs=True, share_outputs=True)[0]

        return run

    def _compile(self, graph: Path, lowering: Lowering, **settings: str) -> ov.CompiledModel:
        model = lowering.apply(graph)
        # Groups of 32 values within one token, so a row's scales never depend on its neighbours.
        grouping = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 32 if lowering.compressed else 0}
        return self._core.compile_model(model, self._device, self._settings | grouping | settings)


def _bf16_takes_batches() -> bool:
    """Of the 8-bit kernels, only those for bf16 without AMX are known to round a row as they would alone."""
    return "amx_bf16" not in processor.flags()


def describe() -> str:
    return f"{ov.__version__.partition('-')[0]}, on {', '.join(ov.Core().available_devices)}"
