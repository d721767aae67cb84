"""One sequence of tokens, and its slot in the KV cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sparkvlm._contracts import Array, Batch, CacheRule, Feed
from sparkvlm.generation.protocols import Context, Steps

PREFILL_SLICE = 512  # bounds the memory that a long prompt's activations take


@dataclass(frozen=True)
class Cache:
    batch: Batch
    layers: int
    rule: CacheRule


class Track:
    def __init__(self, cache: Cache, slot: int, context: Context) -> None:
        self._cache = cache
        self._slot = slot
        self._context = context
        self._done = 0  # how many of the tokens the cache stands for
        self.tokens: list[int] = []

    def prefill(self) -> Steps[Array]:
        """Run the prompt. Return the logits after it, [1, outputs]."""
        return (yield from self.feed(self._context.token_ids))

    def feed(self, tokens: Sequence[int], keep: int = 1) -> Steps[Array]:
        """Append tokens. Return the logits after each of the last `keep`, which is at most `room`."""
        rule = self._cache.rule
        self.tokens += tokens
        if rule.restart_after is not None and self._done <= rule.restart_after < len(self.tokens):
            self._done = 0
        while True:
            start = self._done
            stop = min(len(self.tokens), start + PREFILL_SLICE)
            if rule.window:
                stop = min(stop, rule.window_start(start) + rule.window)
                if start and start % rule.window == 0:
                    self._summarise(start)
            last = stop == len(self.tokens)
            inputs = self._context.inputs(self.tokens, start, stop)
            (logits,) = yield [Feed(self._slot, rule.entry(start), inputs, keep if last else 1)]
            self._done = stop
            if last:
                return logits

    @property
    def room(self) -> int:
        """How many tokens can be fed in one piece, and all but the first taken back."""
        window = self._cache.rule.window
        return min(PREFILL_SLICE, window - len(self.tokens) % window) if window else PREFILL_SLICE

    def take_back(self, count: int) -> None:
        self._done -= count
        del self.tokens[self._done :]

    def become(self, other: Track) -> None:
        """Take on the tokens and the cache of another track of the same row."""
        rule, batch = self._cache.rule, self._cache.batch
        shared = 0
        if rule == CacheRule():
            pairs = zip(self.tokens, other.tokens, strict=False)
            shared = next((at for at, (a, b) in enumerate(pairs) if a != b), min(self._done, other._done))
        stop = rule.entry(other._done - 1) + 1
        for layer in range(self._cache.layers):
            batch.write(self._slot, layer, shared, batch.read(other._slot, layer, shared, stop))
        self.tokens, self._done = list(other.tokens), other._done

    def _summarise(self, position: int) -> None:
        """Replace the window that ends at `position` by its summaries."""
        rule, batch = self._cache.rule, self._cache.batch
        assert rule.window and rule.summarise
        first = rule.entry(position - rule.window)
        for layer in range(self._cache.layers):
            window = batch.read(self._slot, layer, first, first + rule.window)
            batch.write(self._slot, layer, first, rule.summarise(layer, window))
