"""A bundle, open in a runtime, with the work that its rows can share."""

from __future__ import annotations

from functools import cached_property

from sparkvlm.backends.local import runtime_for
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.decoding import Array
from sparkvlm.engine import grammar
from sparkvlm.engine.reuse import KvSegment, LruCache
from sparkvlm.models.family import DECODER, VISION, Family


class LoadedModel:
    def __init__(self, family: Family, bundle: Bundle, engine: str, threads: int, gpu: int | None) -> None:
        self.family = family
        self.on_gpu = gpu is not None
        self.embeddings = bundle.embeddings()
        runtime = runtime_for(bundle, engine, threads, gpu)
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
