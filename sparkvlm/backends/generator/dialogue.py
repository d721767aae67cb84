"""Runs the several prompts that one question needs for one row, on a single prefill of the row's images."""

from __future__ import annotations

import math
import sys
from collections import abc
from dataclasses import dataclass
from typing import Protocol

from sparkvlm.backends.generator.context import RowContext
from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.backends.generator.prompts import RowPrompts
from sparkvlm.backends.generator.writing import Writer
from sparkvlm.core.decoding import CacheRule
from sparkvlm.core.errors import RowError
from sparkvlm.core.piece import Piece
from sparkvlm.core.request import Result
from sparkvlm.engine.branches import Branches
from sparkvlm.engine.choices import TokenIds, answer_logprobs, own_masses
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.reuse import LruCache
from sparkvlm.engine.sequence import Cache, Sequence, shared_length
from sparkvlm.models.family import Family
from sparkvlm.questions.frames import Frame

Spellings = abc.Mapping[TokenIds, str]  # ways to write each answer
_PRIOR_BYTES = 16 << 20
_SLACK = 8  # tokens; a prompt that is built later may tokenise a little longer than its probe


@dataclass(frozen=True)
class Probe:
    """A prompt that a method will ask, or a stand-in at least as long. Probes size the row's KV cache in advance."""

    frame: Frame
    answer_tokens: int


class Method(Protocol):
    probes: list[Probe]
    needs_priors: bool
    least_tokens: int  # the smallest max_new_tokens with which this method can answer

    def run(self, dialogue: Dialogue) -> Steps[Result]: ...


class PromptLayout:
    """The prefix that a method's prompts share (`trunk`), and the KV cache slots and capacity that they need."""

    def __init__(self, prompts: RowPrompts, method: Method) -> None:
        built = [prompts.build(probe.frame) for probe in method.probes]
        self.prompt, rule = built[0], prompts.family.cache_rule
        if any(list(prompt.image_slots) != list(self.prompt.image_slots) for prompt in built):
            raise RowError("bad_prompt", "{choice} stands before an image in the prompt. Move it after the last.")
        self.length = max(len(prompt.token_ids) for prompt in built)
        self.trunk = min(shared_length(self.prompt.token_ids, prompt.token_ids[:-1]) for prompt in built)
        self.longest = max(
            len(p.token_ids) + probe.answer_tokens for p, probe in zip(built, method.probes, strict=True)
        )
        self.capacity = rule.capacity(min(self.longest, prompts.family.context_length) + _SLACK)
        self.needs_spare = self.longest + _SLACK - self.trunk > rule.room(self.trunk)
        self.slots = (
            1 + self.needs_spare + (method.needs_priors and bool(prompts.pictures)) * (1 + (rule != CacheRule()))
        )


class Priors:
    def __init__(self) -> None:
        self.known: LruCache[dict[TokenIds, float]] = LruCache(_PRIOR_BYTES)
        self.awaited: set[abc.Hashable] = set()  # the keys that another row is computing now


class Dialogue:
    def __init__(
        self, prompts: RowPrompts, loaded: LoadedModel, cache: Cache, slots: list[int], writer: Writer, priors: Priors
    ) -> None:
        self.prompts, self.writer = prompts, writer
        self._loaded, self._cache, self._slots, self._priors = loaded, cache, list(slots), priors
        self.best_spellings: dict[str, Outcome] = {}  # each answer's likeliest spelling in the last call of `scores`

    def open(self, context: RowContext, trunk: int, spare: bool) -> Steps[None]:
        sequences = [Sequence(self._cache, self._slots.pop(), context) for _ in range(1 + spare)]
        self.branches = Branches(*sequences)
        yield from self.branches.prefill(trunk)

    def logprobs(self, frame: Frame, answers: abc.Collection[TokenIds]) -> Steps[dict[TokenIds, float]]:
        prompt = self.prompts.build(frame).token_ids
        return (yield from answer_logprobs(self.branches, prompt, answers, self._loaded.family.vocab_size))

    def scores(self, frame: Frame, spellings: Spellings) -> Steps[dict[str, float]]:
        """For each answer, the log probability that the reply starts with it and not with a longer answer.

        The scores are relative to that of the likeliest spelling.
        """
        logprobs = yield from self.logprobs(frame, spellings)
        masses, totals = own_masses(logprobs), dict.fromkeys(spellings.values(), 0.0)
        for tokens, meant in spellings.items():
            totals[meant] += masses[tokens]
        self.best_spellings = {
            spellings[tokens]: Outcome(tokens, "stop", logprobs[tokens] / len(tokens))
            for tokens in sorted(spellings, key=masses.__getitem__)
        }
        return {meant: math.log(max(total, sys.float_info.min)) for meant, total in totals.items()}

    def odds_of_yes(self, frame: Frame) -> Steps[float]:
        """The logit of "yes" against "no"."""
        scores = yield from self.scores(frame, answer_spellings(self._loaded.family, {"yes": "yes", "no": "no"}))
        return scores["yes"] - scores["no"]

    def priors(self, frame: Frame, answers: abc.Collection[TokenIds]) -> Steps[dict[TokenIds, float]]:
        """The answers' logprobs with the images left out. They are cached for rows with the same prompt and answers."""
        blind, known, awaited = self.prompts.without_images(), self._priors.known, self._priors.awaited
        prompt = blind.build(frame)
        key = (tuple(prompt.token_ids), tuple(answers))
        while key in awaited:
            yield []  # skip a scheduler step
        if (found := known.get(key)) is not None:
            return found
        awaited.add(key)
        try:
            other = Dialogue(blind, self._loaded, self._cache, self._slots, self.writer, self._priors)
            yield from other.open(RowContext(self._loaded, prompt), len(prompt.token_ids) - 1, len(self._slots) > 1)
            found = yield from other.logprobs(frame, answers)
        finally:
            awaited.remove(key)
        known.put(key, found, 200 * len(found) + 8 * len(prompt.token_ids))
        return found


def tokens_of(family: Family, answer: str) -> TokenIds:
    return tuple(family.tokenizer.encode([Piece(family.answer_lead + answer, False)]))


def answer_spellings(family: Family, meanings: abc.Mapping[str, str]) -> dict[TokenIds, str]:
    """Map each answer's tokens to its meaning: as written, and capitalised as a model starts a reply."""
    spellings = {tokens_of(family, text): meant for text, meant in meanings.items()}
    if len(spellings) < len(meanings):
        raise RowError("bad_choices", "Two of the choices are the same to this model's tokenizer. Remove one.")
    for text, meant in meanings.items():
        spellings.setdefault(tokens_of(family, capitalised(text)), meant)
    return spellings


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
