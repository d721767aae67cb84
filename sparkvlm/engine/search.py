"""Greedy and sampled decoding."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sparkvlm.core.decoding import Array
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.sampling import Rules, Sampler, log_total
from sparkvlm.engine.sequence import Sequence

if TYPE_CHECKING:
    from sparkvlm.engine.grammar import Constraint


def decode(
    sequence: Sequence,
    logits: Array,
    rules: Rules,
    sampler: Sampler,
    vocab_size: int,
    guess: bool = False,
    constraint: Constraint | None = None,
) -> Steps[Outcome]:
    """Go on from the `logits` after the sequence. Tokens that can be foreseen are fed with the one just picked.

    They are those that the constraint forces or, with `guess`, those that the model's further output
    heads propose. Each is kept only if it is then picked in the ordinary way, so the answer is the
    same, in fewer steps.
    """
    history = list(sequence.tokens)
    produced: list[int] = []
    ahead: list[int] = []
    logprobs: list[float | None] = []
    forced = list(constraint.forced()) if constraint else []
    while True:
        for right, line in enumerate(logits):
            heads = line.reshape(-1, vocab_size)
            scores = rules.apply(heads[0], history, len(produced))
            token = sampler.pick(constraint.mask(scores) if constraint else scores)
            logprobs.append(None if forced else float(heads[0, token]) - log_total(heads[0]))
            produced.append(token)
            history.append(token)
            stopped = rules.stops(produced)
            if constraint and not stopped:
                constraint.accept(token)
                stopped = constraint.finished
            if reason := "stop" if stopped else rules.cuts_short(produced):
                free = [logprob for logprob in logprobs if logprob is not None]
                return Outcome(produced, reason, sum(free) / max(1, len(free)), logprobs)
            forced = list(constraint.forced()) if constraint else []
            if ahead[right : right + 1] != [token]:
                break
        sequence.truncate(len(sequence.tokens) - (len(ahead) - right))
        ahead = forced or (heads[1:].argmax(axis=1).tolist() if guess else [])
        ahead = ahead[: min(sequence.room, rules.max_new_tokens - len(produced)) - 1]
        logits = yield from sequence.feed([token, *ahead], keep=1 + len(ahead))
