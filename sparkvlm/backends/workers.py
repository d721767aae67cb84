"""How many workers one machine can hold, which decides how its cores are split among them."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import metadata

from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.core import hardware
from sparkvlm.models.family import DECODER

DEFAULT_WORKER_BYTES = 2.5e9  # for the default model, with a full batch
_OWN_BYTES = 0.9e9  # the runtimes, the images in hand, and the processes that fetch and render them
_DECODING_BYTES = 0.6e9  # a model that writes also has a KV cache
_WEIGHTS_FACTOR = 1.3
_JVM_BYTES = 2e9
_ROWS_A_WORKER, _MOST_THREADS = 8, 4


def worker_bytes(models: Iterable[ModelIdentity]) -> float:
    manifests = [model.manifest for model in models]
    return _OWN_BYTES + sum(_WEIGHTS_FACTOR * one.size + _DECODING_BYTES * (DECODER in one.files) for one in manifests)


def fitting_workers(each: float = DEFAULT_WORKER_BYTES) -> int:
    """As many as the free memory holds beside the JVM, and 0 if it does not hold even one alone."""
    free = hardware.free_memory()
    return int(max((free - _JVM_BYTES) // each, free >= each))


def usual_workers() -> int:
    """Where the model and its device are not known yet. A GPU's memory would not hold a worker for each core."""
    return 1 if any(metadata.distributions(name="onnxruntime-gpu")) else fitting_workers()


def job_workers(models: Iterable[ModelIdentity], rows: int, cores: int) -> int:
    """For a job on the CPU. A few rows end sooner on few workers, each of which has several threads."""
    busy = max(rows // _ROWS_A_WORKER, -(-cores // _MOST_THREADS))
    return max(1, min(fitting_workers(worker_bytes(models)), busy))
