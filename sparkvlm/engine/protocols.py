"""What the loop needs from a row, and what it gives back."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from sparkvlm.core.decoding import Array, Feed, Tensors

T = TypeVar("T")

# A row's work is a coroutine: it yields what to feed the decoder next, and is sent the logits.
# So a way of decoding reads as a plain loop, and the scheduler batches rows without knowing theirs.
Steps = Generator[list[Feed], list[Array], T]


class Context(Protocol):
    """One row's prompt."""

    @property
    def token_ids(self) -> Sequence[int]: ...

    @property
    def fingerprint(self) -> Array:
        """One integer for each token. Rows that agree up to some point have the same cache up to it."""

    @property
    def prefix_boundaries(self) -> Sequence[int]:
        """Rising lengths inside the prompt, up to which another row may share its cache."""

    def inputs(self, tokens: Sequence[int], start: int, stop: int) -> Tensors:
        """The decoder's inputs for `tokens[start:stop]`, where `tokens` begins with the prompt."""


@dataclass(frozen=True)
class Outcome:
    token_ids: Sequence[int]
    finish_reason: str
    logprob: float | None = None  # the mean over the tokens that no grammar forced
    logprobs: Sequence[float | None] = ()  # each token's, unless a grammar forced it


def together(coroutines: Sequence[Steps[T]]) -> Steps[list[T]]:
    """Run coroutines side by side, so that their feeds share the decoder's steps."""
    results: dict[int, T] = {}
    replies: dict[int, list[Array] | None] = dict.fromkeys(range(len(coroutines)))
    while True:
        asked = {}
        for index, reply in replies.items():
            try:
                asked[index] = next(coroutines[index]) if reply is None else coroutines[index].send(reply)
            except StopIteration as stop:
                results[index] = stop.value
        if not asked:
            return [results[index] for index in range(len(coroutines))]
        logits = iter((yield [feed for feeds in asked.values() for feed in feeds]))
        replies = {index: [next(logits) for _ in feeds] for index, feeds in asked.items()}
