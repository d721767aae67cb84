"""A bundle, open in a runtime, with the work that its rows can share."""

from __future__ import annotations

from functools import cached_property, partial

from sparkvlm.bundles import cache
from sparkvlm.bundles.bundle import DECODER, EMBEDDINGS, VISION, Bundle
from sparkvlm.bundles.source import Source
from sparkvlm.core import hardware
from sparkvlm.core.decoding import Array
from sparkvlm.engine import grammar
from sparkvlm.engine.reuse import KvSegment, LruCache
from sparkvlm.runtimes import open_runtime

_WORKING_BYTES = 256 << 20  # the runtime itself
_WORKING_SHARE = 0.3  # of the weights' size, for activations and repacking; from benchmarks/real_size.py


class LoadedModel:
    def __init__(self, bundle: Bundle, engine: str, threads: int, gpu: int | None) -> None:
        _check_memory(bundle)
        self.family = Source.of(bundle).family()
        self.on_gpu = gpu is not None
        self.embeddings = bundle.embeddings()
        # With room on this machine for a second worker, the weights are worth sharing.
        shared = gpu is None and 2 * threads <= hardware.cores()
        runtime = open_runtime(engine, threads, gpu, partial(cache.prepared, bundle) if shared else None)
        self.tower = runtime.encoder(bundle.folder / VISION) if VISION in bundle.manifest.files else None
        self.decoder = runtime.decoder(bundle.folder / DECODER, self.family.cache_shape)
        self.features: LruCache[Array] = LruCache()
        self.prefixes: LruCache[KvSegment] = LruCache()

    def limit_reuse(self, most_bytes: int) -> None:
        self.features.limit(most_bytes // 4)
        self.prefixes.limit(0 if self.on_gpu else most_bytes - most_bytes // 4)

    @cached_property
    def vocabulary(self) -> grammar.Vocabulary:
        return grammar.Vocabulary(self.family.tokenizer.described(), self.family.vocab_size, self.family.stop_ids)


def _check_memory(bundle: Bundle) -> None:
    """Better a refusal than the kernel's out-of-memory killer, which leaves no message."""
    manifest = bundle.manifest
    # The token table stays on disk, and is read a row at a time.
    weights = manifest.size - manifest.files[EMBEDDINGS].size
    needed, free = weights * (1 + _WORKING_SHARE) + _WORKING_BYTES, hardware.free_memory()
    if needed > free:
        smaller = {"fp32": "precision='int8' or 'int4', ", "int8": "precision='int4', "}.get(manifest.precision, "")
        raise MemoryError(
            f"{manifest.name} in {manifest.precision} needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
            f"Use {smaller}fewer workers on each machine (raise spark.task.cpus), or a larger machine."
        )
