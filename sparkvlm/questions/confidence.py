"""Computes an answer's confidence from the logprobs of its tokens."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Written:
    """Text that a model wrote. Each token has its length in bytes, and its logprob unless a grammar forced it."""

    text: str
    lengths: Sequence[int]
    logprobs: Sequence[float | None]

    def confidence(self, start: int, stop: int, exact: bool) -> float:
        """The confidence of `text[start:stop]`, from the tokens that overlap it."""
        start, stop = (len(self.text[:at].encode()) for at in (start, stop))
        ends = itertools.accumulate(self.lengths)
        tokens = zip(ends, self.lengths, self.logprobs, strict=True)
        return confidence_of([logprob for end, length, logprob in tokens if end - length < stop and start < end], exact)


def confidence_of(logprobs: Sequence[float | None], exact: bool = False) -> float:
    """The product of the tokens' probabilities if `exact`. Otherwise their geometric mean, which suits free text."""
    free = [logprob for logprob in logprobs if logprob is not None]
    return min(1.0, math.exp(sum(free) / (1 if exact else max(1, len(free)))))
