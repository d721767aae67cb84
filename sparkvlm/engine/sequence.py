"""One sequence of tokens, and its slot in the KV cache."""

from __future__ import annotations

import hashlib
from collections import abc
from dataclasses import dataclass

from sparkvlm.core.decoding import Array, Batch, CacheRule, CacheShape, Feed, finite
from sparkvlm.engine.protocols import Context, Steps
from sparkvlm.engine.reuse import KvSegment, LruCache

PREFILL_SLICE = 512  # bounds the memory that a long prompt's activations take


@dataclass(frozen=True)
class Cache:
    batch: Batch
    shape: CacheShape
    rule: CacheRule
    prefixes: LruCache[KvSegment]


def shared_length(first: abc.Sequence[int], second: abc.Sequence[int]) -> int:
    pairs = zip(first, second, strict=False)
    return next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))


class Sequence:
    def __init__(self, cache: Cache, slot: int, context: Context) -> None:
        self._cache = cache
        self._slot = slot
        self._context = context
        self._done = 0  # how many of the tokens the cache stands for
        self._summarised = 0  # how many of those only as summaries
        self.tokens: list[int] = []

    def prefill(self, length: int | None = None) -> Steps[Array]:
        """Run the prompt, or that much of it. Return the logits after it, [1, outputs].

        It is cut at the context's boundaries whether or not anything is reused, and reused only up to a
        boundary. So the arithmetic, and with it the answer, is the same to the last bit either way.
        """
        cache, context = self._cache, self._context
        self.tokens = list(context.token_ids[:length])
        # A segment's key hashes all tokens and boundaries up to its end, and whether the prompt is past a restart.
        key, reusing = bytes([cache.rule.restarts(0, len(self.tokens))]), True
        for boundary in (at for at in context.prefix_boundaries if at < len(self.tokens)):
            key = hashlib.sha256(key + context.fingerprint[self._done : boundary].tobytes()).digest()
            if reusing and (segment := cache.prefixes.get(key)):
                for layer, entries in enumerate(segment.layers):
                    cache.batch.write(self._slot, layer, segment.start, entries)
                self._done, self._summarised = boundary, cache.rule.window_start(boundary - 1)
                continue
            reusing, start, summarised = False, self._entries, self._summarised
            yield from self._run(boundary, 1, shareable=True)
            start = start if summarised == self._summarised else cache.rule.entry(summarised)
            if (size := (self._entries - start) * cache.shape.bytes_per_token) <= cache.prefixes.most_bytes:
                layers = [self._read(layer, start) for layer in range(cache.shape.layers)]
                cache.prefixes.put(key, KvSegment(start, layers), size)
        return (yield from self._run(len(self.tokens), 1))

    def feed(self, tokens: abc.Sequence[int], keep: int = 1) -> Steps[Array]:
        """Append tokens. Return the logits after each of the last `keep`, which is at most `room`."""
        self.tokens += tokens
        if self._cache.rule.restarts(self._done, len(self.tokens)):
            self._done = 0
        return (yield from self._run(len(self.tokens), keep))

    @property
    def room(self) -> int:
        """How many tokens can be fed at once, such that all but the first can still be truncated away."""
        return min(PREFILL_SLICE, self._cache.rule.room(len(self.tokens)))

    def truncate(self, length: int) -> None:
        self._done = length
        del self.tokens[length:]

    def fork_from(self, other: Sequence) -> None:
        """Take on the tokens and the cache of another sequence of the same row."""
        shared = shared_length(self.tokens, other.tokens) if self._cache.rule == CacheRule() else 0
        for layer in range(self._cache.shape.layers):
            self._cache.batch.write(self._slot, layer, shared, other._read(layer, shared))
        self.tokens, self._done, self._summarised = list(other.tokens), other._done, other._summarised

    @property
    def _entries(self) -> int:
        rule = self._cache.rule
        return rule.entry(self._summarised) + self._done - self._summarised

    def _read(self, layer: int, start: int) -> Array:
        return self._cache.batch.read(self._slot, layer, start, self._entries)

    def _run(self, end: int, keep: int, shareable: bool = False) -> Steps[Array]:
        rule = self._cache.rule
        while True:
            start, stop = self._done, min(end, self._done + PREFILL_SLICE)
            if rule.window:
                stop = min(stop, rule.window_start(start) + rule.window)
                if rule.window_start(start) > self._summarised:
                    self._summarise()
            inputs = self._context.inputs(self.tokens, start, stop)
            (logits,) = yield [Feed(self._slot, rule.entry(start), inputs, keep if stop == end else 1, shareable)]
            self._done = stop
            if stop == end:
                return finite(logits)

    def _summarise(self) -> None:
        """Replace the full window by its summaries."""
        rule = self._cache.rule
        assert rule.summarise
        first = rule.entry(self._summarised)
        for layer in range(self._cache.shape.layers):
            self._cache.batch.write(self._slot, layer, first, rule.summarise(layer, self._read(layer, first)))
        self._summarised = self._done
