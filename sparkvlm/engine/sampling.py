"""From one row's logits to its next token. The steps and their order are transformers'."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import RowError


@dataclass(frozen=True)
class Rules:
    """What may come next in one row, and when the row ends."""

    max_new_tokens: int
    min_new_tokens: int = 0
    stop_ids: frozenset[int] = frozenset()
    ignored_ids: frozenset[int] = frozenset()
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    has_stop_string: Callable[[Sequence[int]], bool] | None = None
    is_looping: Callable[[Sequence[int]], bool] | None = None
    ignored_at_first: Sequence[int] = ()
    bad_words: Sequence[list[int]] = ()  # runs of tokens that are never completed

    def cuts_short(self, produced: Sequence[int]) -> str | None:
        """The finish reason if the answer must stop here without a stop token, or None."""
        if self.is_looping and len(produced) >= self.min_new_tokens and self.is_looping(produced):
            return "loop"
        return "length" if len(produced) == self.max_new_tokens else None

    def stops(self, produced: Sequence[int]) -> bool:
        if produced[-1] in self.stop_ids:
            return True
        return len(produced) >= self.min_new_tokens and bool(self.has_stop_string and self.has_stop_string(produced))

    def apply(self, scores: Array, history: Sequence[int], produced: int) -> Array:
        """`history` is the prompt and the `produced` tokens after it."""
        banned = [*self.ignored_ids, *(self.stop_ids if produced < self.min_new_tokens else ())]
        banned += _completing_an_ngram(history, self.no_repeat_ngram_size)
        banned += () if produced else self.ignored_at_first
        banned += [word[-1] for word in self.bad_words if list(history[len(history) + 1 - len(word) :]) == word[:-1]]
        if not banned and self.repetition_penalty == 1:
            return scores
        scores = scores.copy()
        if self.repetition_penalty != 1:
            seen = np.array([token for token in set(history) if token >= 0], np.int64)
            old, penalty = scores[seen], np.float32(self.repetition_penalty)
            scores[seen] = np.where(old < 0, old * penalty, old / penalty)
        scores[banned] = -np.inf
        return scores


def _completing_an_ngram(history: Sequence[int], size: int) -> list[int]:
    if not 0 < size <= len(history):
        return []
    ngrams = np.lib.stride_tricks.sliding_window_view(np.array(history), size)
    repeats = ngrams[(ngrams[:, :-1] == ngrams[-1, 1:]).all(axis=1), -1]
    return repeats[repeats >= 0].tolist()  # negative ids stand for images


@dataclass(frozen=True)
class Sampler:
    """Greedy without a random stream. Each row has a stream of its own."""

    random: np.random.Generator | None = None
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    def pick(self, scores: Array) -> int:
        best = int(scores.argmax())
        if scores[best] == -np.inf:
            raise no_token_left()
        if self.random is None or self.temperature == 0:
            return best
        # Drawn in id order, so that rounding which swaps two close scores cannot change the draw.
        cumulative = np.cumsum(self.weights(scores))
        return int(np.searchsorted(cumulative, self.random.random() * cumulative[-1], side="right"))

    def weights(self, scores: Array) -> Array:
        """Unnormalised probabilities after temperature, then top-k, then top-p."""
        weights = np.exp((scores - scores.max()).astype(np.float64) / self.temperature)
        if 0 < self.top_k < len(weights):
            weights[scores < np.partition(scores, -self.top_k)[-self.top_k]] = 0
        if self.top_p < 1:
            live = np.flatnonzero(weights)
            ranked = live[np.argsort(-weights[live])]
            cumulative = np.cumsum(weights[ranked])
            weights[ranked[np.searchsorted(cumulative, self.top_p * cumulative[-1]) + 1 :]] = 0
        return weights


def log_total(logits: Array) -> float:
    """What to subtract from logits to make them log-probabilities."""
    peak = logits.max()
    return float(peak + np.log(np.exp(logits - peak).sum()))


def no_token_left() -> RowError:
    return RowError("no_token_left", "The settings rule out every next token. Ban or ignore fewer tokens.")
