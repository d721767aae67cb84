"""Scores a fixed list of answers, all on one prefill."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from sparkvlm._contracts import Array
from sparkvlm.generation.protocols import Outcome, Steps
from sparkvlm.generation.sampling import log_total
from sparkvlm.generation.track import Track

Tokens = tuple[int, ...]


def choose(track: Track, spare: Track | None, spellings: Mapping[Tokens, str], vocab_size: int) -> Steps[Outcome]:
    """A choice's score is the probability that the answer begins with it, and not with a longer choice.

    `spellings` maps each way of writing a choice to that choice. `spare` is for a row whose cache
    would be rewritten in mid-choice, so that tokens could not be taken back.
    """
    following: dict[Tokens, set[int]] = {}
    for tokens in spellings:
        for length, token in enumerate(tokens):
            following.setdefault(tokens[:length], set()).add(token)
    logprobs: dict[Tokens, float] = {(): 0.0}

    def note(tokens: Tokens, logits: Array) -> None:
        total = log_total(logits[:vocab_size].astype(np.float64))
        for token in following.pop(tokens, ()):
            logprobs[(*tokens, token)] = logprobs[tokens] + float(logits[token]) - total

    note((), (yield from track.prefill())[0])
    fed: Tokens = ()
    for path in sorted({tokens[:-1] for tokens in spellings}):
        if path not in following:
            continue
        if spare:
            spare.become(track)
            for length, token in enumerate(path, 1):
                note(path[:length], (yield from spare.feed([token]))[0])
            continue
        shared = next((at for at, (a, b) in enumerate(zip(fed, path, strict=False)) if a != b), len(fed))
        track.take_back(len(fed) - shared)
        for length, line in enumerate((yield from track.feed(path[shared:], len(path) - shared)), shared + 1):
            note(path[:length], line)
        fed = path

    masses = _own_masses({tokens: logprobs[tokens] for tokens in spellings})
    scores = dict.fromkeys(spellings.values(), 0.0)
    for tokens, choice in spellings.items():
        scores[choice] += masses[tokens]
    total, chosen = sum(scores.values()), max(scores, key=scores.__getitem__)
    best = max((tokens for tokens, choice in spellings.items() if choice == chosen), key=masses.__getitem__)
    return Outcome(best, "stop", logprobs[best] / len(best), {choice: mass / total for choice, mass in scores.items()})


def _own_masses(logprobs: Mapping[Tokens, float]) -> dict[Tokens, float]:
    """Probabilities relative to the likeliest, each less that of the spellings which go on from it."""
    peak = max(logprobs.values())
    masses = {tokens: math.exp(value - peak) for tokens, value in logprobs.items()}
    for tokens, value in logprobs.items():
        starts: Sequence[Tokens] = [tokens[:length] for length in range(len(tokens) - 1, 0, -1)]
        if parent := next((start for start in starts if start in masses), None):
            masses[parent] = max(0.0, masses[parent] - math.exp(value - peak))
    return masses
