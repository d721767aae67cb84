"""Opens ONNX Runtime sessions."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import onnxruntime as ort

from sparkvlm.core.decoding import Array, Batch, CacheShape, Decoder, Encoder, Network, PackedWeightCache, Tensors
from sparkvlm.runtimes import processor
from sparkvlm.runtimes.common import read_graph
from sparkvlm.runtimes.ort.batch import DenseBatch
from sparkvlm.runtimes.ort.device_batch import DeviceBatch
from sparkvlm.runtimes.ort.lowering import Lowering

# From this release on, GroupQueryAttention takes rows with different numbers of new tokens.
RAGGED = tuple(int(part) for part in ort.__version__.split(".")[:2]) >= (1, 32)
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


@dataclass(frozen=True)
class _Encoder:
    session: ort.InferenceSession
    takes_batches: bool

    def __call__(self, inputs: Tensors) -> Array:
        return self.session.run(None, dict(inputs))[0]


@dataclass(frozen=True)
class _Decoder:
    session: ort.InferenceSession
    shape: CacheShape
    ragged: bool
    gpu: int | None

    def batch(self, max_slots: int, budget_bytes: int) -> Batch:
        args = (self.session, self.shape, max_slots, budget_bytes, self.ragged)
        return DenseBatch(*args) if self.gpu is None else DeviceBatch(*args, device="cuda", index=self.gpu)


class OrtRuntime:
    def __init__(self, threads: int, gpu: int | None, weight_cache: PackedWeightCache | None = None) -> None:
        if gpu is not None:
            _start_cuda()
        self._threads = threads
        self._gpu = gpu
        self._weight_cache = weight_cache

    def encoder(self, graph: Path, precise: bool = False) -> Encoder:
        lowering = Lowering(precise=precise)
        session = self._session(graph, lowering)
        return _Encoder(session, takes_batches=not lowering.shares_scale)

    def decoder(self, graph: Path, shape: CacheShape) -> Decoder:
        lowering = Lowering(shape, RAGGED, half_cache=self._gpu is not None)
        return _Decoder(self._session(graph, lowering), shape, RAGGED, self._gpu)

    def network(self, path: Path) -> Network:
        session = ort.InferenceSession(str(path), self._options({}), [_CPU])
        name = session.get_inputs()[0].name
        return lambda values: session.run(None, {name: values})[0]

    def _session(self, graph: Path, lowering: Lowering) -> ort.InferenceSession:
        model = lowering.apply(read_graph(graph)).SerializeToString()
        if self._weight_cache:
            return self._shared_session(model, graph, self._weight_cache)
        # By default, CUDA multiplies fp32 matrices in TF32, which keeps no more digits than fp16.
        providers: list[Any] = [_CPU] if self._gpu is None else [(_CUDA, {"device_id": self._gpu, "use_tf32": 0})]
        session = ort.InferenceSession(model, self._options({_WEIGHTS_FOLDER: str(graph.parent)}), providers)
        # Left alone, ONNX Runtime answers a failing GPU with a warning and the CPU.
        session.disable_fallback()
        if self._gpu is not None and _CUDA not in session.get_providers():
            raise ValueError(
                f"CUDA did not start on GPU {self._gpu}. Check the driver, CUDA and cuDNN, or use device='cpu'."
            )
        return session

    def _shared_session(self, model: bytes, graph: Path, weight_cache: PackedWeightCache) -> ort.InferenceSession:
        """A session repacks its weights into memory of its own, unless it can map them ready packed from a file."""

        def pack(folder: Path) -> None:
            options = self._options(
                {
                    _WEIGHTS_FOLDER: str(graph.parent),
                    "session.optimized_model_external_initializers_file_name": "packed.bin",
                    "session.save_external_prepacked_constant_initializers": "1",
                }
            )
            options.optimized_model_filepath = str(folder / graph.name)
            ort.InferenceSession(model, options, [_CPU])

        # The packing depends on the release and on the processor's instructions.
        key = hashlib.sha256(model + repr((ort.__version__, processor.identity())).encode()).hexdigest()[:16]
        options = self._options({})
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL  # that has been done
        return ort.InferenceSession(str(weight_cache(key, pack) / graph.name), options, [_CPU])

    def _options(self, entries: dict[str, str]) -> ort.SessionOptions:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        # A plan for each new input shape would pile up over a long job.
        options.enable_mem_pattern = False
        # Threads spin between a run's operators but not after it, when others need the cores.
        for key, value in {"session.force_spinning_stop": "1", **entries}.items():
            options.add_session_config_entry(key, value)
        return options


def _start_cuda() -> None:
    if _CUDA not in ort.get_available_providers():
        # The two packages own the same folder, and the later one to be installed wins.
        hidden = any(metadata.distributions(name="onnxruntime-gpu"))
        raise ValueError(
            "device='cuda' needs ONNX Runtime's CUDA provider, which "
            f"{'the package onnxruntime has overwritten' if hidden else 'is not installed'}. Run `pip uninstall -y "
            "onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'`, or use device='cpu'."
        )
    ort.preload_dlls()  # CUDA and cuDNN from pip are not on the loader's path


def describe() -> str:
    return f"{ort.__version__}, with {'' if _CUDA in ort.get_available_providers() else 'no '}CUDA provider"
