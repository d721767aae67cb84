"""A generative model loaded in a runtime, with its caches of image features and prompt prefixes."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property

from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.engine import grammar
from sparkvlm.engine.reuse import GrowingCache, KvSegment, LruCache
from sparkvlm.models.family import DECODER, VISION, Family
from sparkvlm.runtimes import Runtime


class LoadedModel:
    def __init__(self, family: Family, bundle: Bundle, runtime: Runtime, device: str) -> None:
        self.family = family
        self.on_gpu = device != "cpu"
        self._copies_cache = device != "gpu"  # OpenVINO's GPU plugin has a KV cache layout of its own
        self.embeddings = bundle.embeddings()
        self.tower = runtime.encoder(bundle.folder / VISION) if VISION in bundle.manifest.files else None
        self.decoder = runtime.decoder(bundle.folder / DECODER, self.family.cache_shape)
        self.features: LruCache[Array] = LruCache()
        self.prefixes: LruCache[KvSegment] = GrowingCache()

    def limit_reuse(self, most_bytes: int) -> None:
        self.features.limit(most_bytes // 4)
        self.prefixes.limit(most_bytes - most_bytes // 4 if self._copies_cache else 0)

    def encode(self, views: Sequence[Tensors]) -> list[Array]:
        """Run the vision tower on one image's tiles. A tile that was seen before, in any image, is reused."""
        assert self.tower is not None
        if len(views) == 1:
            return [self.tower(views[0])]
        keys, found = list(map(_digest, views)), {}
        for key, view in dict(zip(keys, views, strict=True)).items():
            known = self.features.get(key)
            found[key] = features = self.tower(view) if known is None else known
            self.features.put(key, features, features.nbytes)
        return [found[key] for key in keys]

    @cached_property
    def vocabulary(self) -> grammar.Vocabulary:
        return grammar.Vocabulary(self.family.tokenizer.described(), self.family.vocab_size, self.family.stop_ids)


def _digest(view: Tensors) -> bytes:
    digest = hashlib.sha256()
    for values in view.values():
        digest.update(repr(values.shape).encode() + values.tobytes())
    return digest.digest()
