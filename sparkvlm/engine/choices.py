"""Scores a fixed list of answers, all on one prefill."""

from __future__ import annotations

import math
import sys
from collections import abc
from dataclasses import dataclass

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.sampling import log_total
from sparkvlm.engine.sequence import Sequence, shared_length

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class Round:
    """One way of asking: the tokens that finish the prompt, and each answer's spellings, with their choices."""

    tail: Tokens
    spellings: abc.Mapping[Tokens, str]

    @property
    def longest(self) -> int:
        return len(self.tail) + max(map(len, self.spellings))

    @property
    def answer_length(self) -> int:
        """How many tokens it takes for every choice to be spelled in some way."""
        by_length = sorted(self.spellings.items(), key=lambda pair: -len(pair[0]))
        return max({choice: len(tokens) for tokens, choice in by_length}.values())


def choose(sequence: Sequence, spare: Sequence | None, rounds: abc.Sequence[Round], vocab_size: int) -> Steps[Outcome]:
    """In a round, a choice scores the probability that the answer begins with it, and not with a longer choice.

    Rounds are joined by their geometric mean. `spare` is for a row whose cache would be rewritten
    on the way, so that tokens could not be taken back.
    """
    first = (yield from sequence.prefill())[0]
    scores = dict.fromkeys(rounds[0].spellings.values(), 1.0)
    for asked in rounds:
        logprobs = yield from _logprobs(sequence, spare, asked, first, vocab_size)
        masses = _own_masses(logprobs)
        for choice in scores:
            mass = sum(masses[tokens] for tokens, meant in asked.spellings.items() if meant == choice)
            scores[choice] *= max(mass, sys.float_info.min) ** (1 / len(rounds))
    total, chosen = sum(scores.values()), max(scores, key=scores.__getitem__)
    best = max((tokens for tokens, meant in asked.spellings.items() if meant == chosen), key=masses.__getitem__)
    return Outcome(best, "stop", logprobs[best] / len(best), {choice: mass / total for choice, mass in scores.items()})


def _logprobs(
    sequence: Sequence, spare: Sequence | None, asked: Round, first: Array, size: int
) -> Steps[dict[Tokens, float]]:
    """Walk the tree of the spellings' tokens, each branch once, and leave `sequence` as it was."""
    following: dict[Tokens, set[int]] = {}
    for tokens in asked.spellings:
        for length, token in enumerate(tokens):
            following.setdefault(tokens[:length], set()).add(token)
    logprobs: dict[Tokens, float] = {(): 0.0}

    def note(tokens: Tokens, logits: Array) -> None:
        total = log_total(logits[:size].astype(np.float64))
        for token in following[tokens]:
            logprobs[(*tokens, token)] = logprobs[tokens] + float(logits[token]) - total

    if not asked.tail:
        note((), first)
    inner = {tokens[:-1] for tokens in following if tokens}
    fed: Tokens = ()
    for leaf in sorted(following.keys() - inner):
        path = asked.tail + leaf
        shared = 0 if spare else shared_length(fed, path)
        lengths = range(max(shared + 1, len(asked.tail)), len(path) + 1)  # after these, the logits matter
        lines: abc.Sequence[Array] | Array = []
        if spare:
            spare.fork_from(sequence)
            for length in lengths:
                lines = [*lines, (yield from spare.feed(path[len(spare.tokens) - len(sequence.tokens) : length]))[0]]
        elif lengths:
            sequence.truncate(len(sequence.tokens) - (len(fed) - shared))
            lines, fed = (yield from sequence.feed(path[shared:], len(lengths))), path
        for length, line in zip(lengths, lines, strict=True):
            note(path[len(asked.tail) : length], line)
    sequence.truncate(len(sequence.tokens) - len(fed))
    return {tokens: logprobs[tokens] for tokens in asked.spellings}


def _own_masses(logprobs: abc.Mapping[Tokens, float]) -> dict[Tokens, float]:
    """Probabilities relative to the likeliest, each less that of the spellings which go on from it."""
    peak = max(logprobs.values())
    masses = {tokens: math.exp(value - peak) for tokens, value in logprobs.items()}
    for tokens, value in logprobs.items():
        starts = (tokens[:length] for length in range(len(tokens) - 1, 0, -1))
        if parent := next((start for start in starts if start in masses), None):
            masses[parent] = max(0.0, masses[parent] - math.exp(value - peak))
    return masses
