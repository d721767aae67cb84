"""Compiles OpenVINO models."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import openvino as ov

from sparkvlm._contracts import Array, Batch, CacheShape, Decoder, Encoder, Tensors
from sparkvlm.runtimes.ov.batch import PagedBatch
from sparkvlm.runtimes.ov.lowering import Lowering


@dataclass(frozen=True)
class _Decoder:
    model: ov.CompiledModel
    shape: CacheShape

    def batch(self, max_slots: int, budget_bytes: int) -> Batch:
        return PagedBatch(self.model, self.shape, max_slots, budget_bytes)


class OvRuntime:
    def __init__(self, device: str, threads: int) -> None:
        self._core = ov.Core()
        self._settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            # Pinning can put every worker of a node on the same core.
            "ENABLE_CPU_PINNING": False,
            # Left alone, some processors get bf16, an 8-bit cache and 8-bit activations.
            "INFERENCE_PRECISION_HINT": "f32",
            "KV_CACHE_PRECISION": "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }

    def encoder(self, graph: Path) -> Encoder:
        model = self._compile(graph, Lowering())

        def encode(inputs: Tensors) -> Array:
            return model.create_infer_request().infer(dict(inputs), share_inputs=True)[0]

        return encode

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder:
        return _Decoder(self._compile(graph, Lowering(shape)), shape)

    def _compile(self, graph: Path, lowering: Lowering) -> ov.CompiledModel:
        return self._core.compile_model(lowering.apply(graph), "CPU", self._settings)
