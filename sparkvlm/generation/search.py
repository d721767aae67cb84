"""Greedy and sampled decoding."""

from __future__ import annotations

from sparkvlm.generation.protocols import Outcome, Steps
from sparkvlm.generation.sampling import Rules, Sampler, log_total
from sparkvlm.generation.track import Track


def decode(track: Track, rules: Rules, sampler: Sampler, vocab_size: int, guess: bool = False) -> Steps[Outcome]:
    """With `guess`, the model's further output heads propose the tokens after the next.

    They are fed along with it, and each is kept only if it is then picked in the ordinary way. So the
    answer is the same, in fewer steps.
    """
    logits = yield from track.prefill()
    history = list(track.tokens)
    produced: list[int] = []
    guesses: list[int] = []
    total = 0.0
    while True:
        for right, line in enumerate(logits):
            heads = line.reshape(-1, vocab_size)
            token = sampler.pick(rules.apply(heads[0], history, len(produced)))
            total += float(heads[0, token]) - log_total(heads[0])
            produced.append(token)
            history.append(token)
            if token in rules.stop_ids or len(produced) == rules.max_new_tokens:
                return Outcome(produced, "stop" if token in rules.stop_ids else "length", total / len(produced))
            if guesses[right : right + 1] != [token]:
                break
        track.take_back(len(guesses) - right)
        if guess:
            most = min(track.room, rules.max_new_tokens - len(produced))
            guesses = heads[1:most].argmax(axis=1).tolist()
        logits = yield from track.feed([token, *guesses], keep=1 + len(guesses))
