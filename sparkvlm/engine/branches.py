"""Runs several prompts of one row that share a prefix, on one prefill."""

from __future__ import annotations

from collections import abc

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.engine.protocols import Steps
from sparkvlm.engine.sequence import PREFILL_SLICE, Sequence, shared_length


class Branches:
    """Moves from one prompt to the next by truncating the KV cache to their shared prefix.

    Pass `spare` if a prompt would overwrite the prefix's cache. Each prompt then runs on a copy of `trunk`.
    """

    def __init__(self, trunk: Sequence, spare: Sequence | None = None) -> None:
        self._trunk = trunk
        self.sequence = spare or trunk

    def prefill(self, length: int) -> Steps[None]:
        """Run what all the prompts share. Each must be longer than that."""
        if length:
            yield from self._trunk.prefill(length)

    def reach(self, tokens: abc.Sequence[int], keep: int = 1) -> Steps[Array]:
        """Make `sequence` hold these tokens. Return the logits after each of the last `keep`."""
        sequence, first = self.sequence, len(tokens) - keep
        shared = min(shared_length(sequence.tokens, tokens), first)
        if sequence is not self._trunk and (not sequence.tokens or shared < len(sequence.tokens)):
            sequence.fork_from(self._trunk)
            shared = min(shared_length(sequence.tokens, tokens), first)
        sequence.truncate(shared)
        if sequence is self._trunk and len(tokens) - shared <= PREFILL_SLICE:
            return (yield from sequence.feed(tokens[shared:], keep))
        lines = []
        for length in range(first + 1, len(tokens) + 1):
            lines.append((yield from sequence.feed(tokens[len(sequence.tokens) : length])))
        return np.concatenate(lines)
