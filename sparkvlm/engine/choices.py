"""Scores a fixed list of answers to a prompt."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sparkvlm.engine.branches import Branches
from sparkvlm.engine.protocols import Steps
from sparkvlm.engine.sampling import log_total
from sparkvlm.engine.sequence import shared_length

TokenIds = tuple[int, ...]


def answer_logprobs(
    branches: Branches, prompt: Sequence[int], answers: Collection[TokenIds], vocab_size: int
) -> Steps[dict[TokenIds, float]]:
    """Walk the tree of the answers' tokens, each branch once."""
    following: dict[TokenIds, set[int]] = {}
    for tokens in answers:
        for length, token in enumerate(tokens):
            following.setdefault(tokens[:length], set()).add(token)
    logprobs: dict[TokenIds, float] = {(): 0.0}
    last: TokenIds | None = None
    for leaf in sorted(following.keys() - {tokens[:-1] for tokens in following if tokens}):
        lengths = range(0 if last is None else shared_length(last, leaf) + 1, len(leaf) + 1)
        lines, last = (yield from branches.reach([*prompt, *leaf], len(lengths))), leaf
        for length, logits in zip(lengths, lines, strict=True):
            start, total = leaf[:length], log_total(logits[:vocab_size].astype(np.float64))
            for token in following[start]:
                logprobs[(*start, token)] = logprobs[start] + float(logits[token]) - total
    return {tokens: logprobs[tokens] for tokens in answers}


def own_masses(logprobs: Mapping[TokenIds, float]) -> dict[TokenIds, float]:
    """Each answer's probability relative to the likeliest, minus that of the longer answers that start with it."""
    peak = max(logprobs.values())
    masses = {tokens: math.exp(value - peak) for tokens, value in logprobs.items()}
    for tokens, value in logprobs.items():
        starts = (tokens[:length] for length in range(len(tokens) - 1, 0, -1))
        if parent := next((start for start in starts if start in masses), None):
            masses[parent] = max(0.0, masses[parent] - math.exp(value - peak))
    return masses
