"""Beam search, as transformers does it with its default length penalty and stopping rule."""

from __future__ import annotations

from collections import abc
from dataclasses import dataclass

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.engine.protocols import Outcome, Steps, together
from sparkvlm.engine.sampling import Rules, log_total, no_token_left
from sparkvlm.engine.sequence import Sequence


@dataclass(frozen=True)
class _Beam:
    sequence: Sequence  # holds all but the last of `produced`, until that is fed
    produced: tuple[int, ...] = ()
    score: float = 0.0  # after the rules
    logprob: float = 0.0  # before them

    @property
    def mean(self) -> float:
        return self.score / len(self.produced)


def beam_search(sequences: abc.Sequence[Sequence], rules: Rules, vocab_size: int) -> Steps[Outcome]:
    width = len(sequences)
    beams, logits = [_Beam(sequences[0])], [(yield from sequences[0].prefill())]
    finished: list[_Beam] = []
    while True:
        lines = [item[0, :vocab_size] for item in logits]
        candidates = _extend(beams, lines, rules, width * max(2, 1 + len(rules.stop_ids)))
        beams = []
        for rank, beam in enumerate(candidates):
            if rules.stops(beam.produced) or rules.cuts_short(beam.produced):
                finished += [beam] if rank < width else []
            elif len(beams) < width:
                beams.append(beam)
        finished = sorted(finished, key=lambda beam: -beam.mean)[:width]
        if not beams or (len(finished) == width and beams[0].mean <= finished[-1].mean):
            break
        beams = _on_own_sequences(beams, sequences)
        logits = yield from together([beam.sequence.feed(beam.produced[-1:]) for beam in beams])
    if not finished:
        raise no_token_left()
    best = finished[0]
    reason = "stop" if rules.stops(best.produced) else rules.cuts_short(best.produced) or "length"
    return Outcome(best.produced, reason, best.logprob / len(best.produced))


def _extend(beams: list[_Beam], logits: list[Array], rules: Rules, count: int) -> list[_Beam]:
    """The best `count` ways to add a token to a beam, best first."""
    candidates = []
    for beam, line in zip(beams, logits, strict=True):
        logprobs = line - log_total(line)
        scores = rules.apply(logprobs, beam.sequence.tokens, len(beam.produced))
        for token in np.argpartition(-scores, min(count, len(scores) - 1))[:count].tolist():
            if scores[token] > -np.inf:
                sums = beam.score + float(scores[token]), beam.logprob + float(logprobs[token])
                candidates.append(_Beam(beam.sequence, (*beam.produced, token), *sums))
    return sorted(candidates, key=lambda beam: -beam.score)[:count]


def _on_own_sequences(beams: list[_Beam], sequences: abc.Sequence[Sequence]) -> list[_Beam]:
    """A parent's first child keeps its sequence. The others copy it onto one whose beam has died."""
    spare = [sequence for sequence in sequences if all(beam.sequence is not sequence for beam in beams)]
    placed: list[_Beam] = []
    for beam in beams:
        sequence = beam.sequence
        if any(other.sequence is sequence for other in placed):
            sequence = spare.pop()
            sequence.fork_from(beam.sequence)
        placed.append(_Beam(sequence, beam.produced, beam.score, beam.logprob))
    return placed
