"""Opens ONNX Runtime sessions."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from sparkvlm._contracts import Array, Batch, CacheShape, Decoder, Encoder, Tensors
from sparkvlm.runtimes.common import read_graph
from sparkvlm.runtimes.ort.batch import DenseBatch
from sparkvlm.runtimes.ort.lowering import Lowering

# From this release on, GroupQueryAttention takes rows with different numbers of new tokens.
RAGGED = tuple(int(part) for part in ort.__version__.split(".")[:2]) >= (1, 32)


@dataclass(frozen=True)
class _Decoder:
    session: ort.InferenceSession
    shape: CacheShape
    ragged: bool

    def batch(self, max_slots: int, budget_bytes: int) -> Batch:
        return DenseBatch(self.session, self.shape, max_slots, budget_bytes, self.ragged)


class OrtRuntime:
    def __init__(self, device: str, threads: int) -> None:
        self._threads = threads

    def encoder(self, graph: Path) -> Encoder:
        session = self._session(graph, Lowering())

        def encode(inputs: Tensors) -> Array:
            return session.run(None, dict(inputs))[0]

        return encode

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder:
        return _Decoder(self._session(graph, Lowering(shape, RAGGED)), shape, RAGGED)

    def _session(self, graph: Path, lowering: Lowering) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        # A plan for each new input shape would pile up over a long job.
        options.enable_mem_pattern = False
        for key, value in {
            "session.model_external_initializers_file_folder_path": str(graph.parent),
            # Threads spin between a run's operators but not after it, when others need the cores.
            "session.force_spinning_stop": "1",
        }.items():
            options.add_session_config_entry(key, value)
        model = lowering.apply(read_graph(graph))
        return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
