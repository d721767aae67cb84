"""The ways to put a row's choices to the model. None depends on the order in which they are listed."""

from __future__ import annotations

import heapq
import json
import math
from collections.abc import Mapping, Sequence
from string import ascii_uppercase

import numpy as np

from sparkvlm.backends.generator.dialogue import Dialogue, Method, Probe, capitalised, spelled, tokens_of
from sparkvlm.backends.generator.prompts import RowPrompts
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Result
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.sampling import log_total
from sparkvlm.questions import frames, templates
from sparkvlm.questions.choices import Choices, described
from sparkvlm.questions.frames import Frame

_GROUP = 5  # a small model loses its way in a longer lettered list
_SHORTLIST, _FINALISTS = 2 * _GROUP, 4
# Tuned with SmolVLM-500M on the even rows of the objects in docs/performance.md.
_PRIOR_WEIGHT, _NAMING_WEIGHT = 0.9, 0.4


def choosing(prompts: RowPrompts, choices: Choices) -> Method:
    if prompts.options.multi_label:
        return MultiLabel(prompts, choices)
    if prompts.is_raw or prompts.has_field(templates.CHOICES) or len(choices) == 1:
        return OwnWords(prompts, choices)
    return Lettered(prompts, choices)


class OwnWords:
    """The prompt is the user's alone, and a choice is as likely as a reply that begins with it."""

    needs_priors = False

    def __init__(self, prompts: RowPrompts, choices: Choices) -> None:
        shown = described(choices)
        if len(shown) > 1 and not prompts.has_field(templates.CHOICES) and any(a != b for a, b in shown.items()):
            raise RowError("bad_choices", "A raw prompt has no place for descriptions. Put {choices} in it.")
        self._names, self._spellings = list(shown), spelled(prompts.family, {name: name for name in sorted(shown)})
        self.probes = [Probe(Frame(), max(map(len, self._spellings)))]
        shortest = {meant: len(tokens) for tokens, meant in sorted(self._spellings.items(), key=lambda s: -len(s[0]))}
        self.least_tokens = max(shortest.values())

    def run(self, dialogue: Dialogue) -> Steps[Result]:
        logits = yield from dialogue.scores(Frame(), self._spellings)
        return _chosen(logits, self._names, dialogue.spelt)


class Lettered:
    """Small chat models pick well from a short lettered list, and name things well but with a taste for short words.

    So a long list is ranked by how much the image raises each name's probability, and the best meet in short lists.
    """

    least_tokens = 1

    def __init__(self, prompts: RowPrompts, choices: Choices, question: Frame | None = None) -> None:
        self._family, self._shown, self._question = prompts.family, described(choices), question
        self._names, self.needs_priors = sorted(self._shown), len(choices) > _GROUP
        letters = max(map(len, self._letters(self._names[:_GROUP])))
        if not self.needs_priors:
            self.probes = [Probe(self._frame(self._names[::step]), letters) for step in (1, -1)]
            return
        descriptions = choices if isinstance(choices, Mapping) else {}
        self._namings = {
            name: [tokens_of(self._family, capitalised(text)) for text in (name, descriptions.get(name)) if text]
            for name in self._names
        }
        longest = heapq.nlargest(_GROUP, self._names, lambda name: sum(map(len, self._namings[name])))
        most = max(len(tokens) for some in self._namings.values() for tokens in some)
        self.probes = [Probe(frames.open_question(question), most), Probe(self._frame(longest), letters + 2 * _GROUP)]

    def run(self, dialogue: Dialogue) -> Steps[Result]:
        logits = yield from self.logits(dialogue)
        return _chosen(logits, list(self._shown), self._spelt)

    def logits(self, dialogue: Dialogue) -> Steps[dict[str, float]]:
        self._spelt: dict[str, Outcome] = {}
        if not self.needs_priors:
            return (yield from self._compared(dialogue, dict.fromkeys(self._names, 0.0)))
        named = yield from self._named(dialogue)
        shortlist, heats = _best(named, _SHORTLIST), {}
        for group in shortlist[0::2], shortlist[1::2]:
            heats.update((yield from self._compared(dialogue, {name: named[name] for name in group})))
        final = yield from self._compared(dialogue, {name: named[name] for name in _best(heats, _FINALISTS)})
        return _below(_below(final, heats), named)

    def _named(self, dialogue: Dialogue) -> Steps[dict[str, float]]:
        frame = frames.open_question(self._question)
        answers = dict.fromkeys(tokens for some in self._namings.values() for tokens in some)
        seen = yield from dialogue.logprobs(frame, answers)
        if dialogue.prompts.pictures:
            priors = yield from dialogue.priors(frame, answers)
            raised = {tokens: seen[tokens] - _PRIOR_WEIGHT * priors[tokens] for tokens in answers}
        else:
            raised = {tokens: seen[tokens] / len(tokens) for tokens in answers}
        return {name: _NAMING_WEIGHT * max(map(raised.__getitem__, some)) for name, some in self._namings.items()}

    def _compared(self, dialogue: Dialogue, start: Mapping[str, float]) -> Steps[dict[str, float]]:
        """Add each choice's logprob in a lettered list. Models favour some letters, which asking both ways cancels."""
        logits = dict(start)
        for order in sorted(start), sorted(start, reverse=True):
            scores = yield from dialogue.scores(self._frame(order), self._letters(order))
            total = log_total(np.array(list(scores.values())))
            logits = {name: logits[name] + (scores[name] - total) / 2 for name in logits}
        self._spelt.update(dialogue.spelt)
        return logits

    def _frame(self, order: Sequence[str]) -> Frame:
        return frames.lettered(self._question, [self._shown[name] for name in order])

    def _letters(self, order: Sequence[str]) -> dict[tuple[int, ...], str]:
        pairs = zip(ascii_uppercase, order, strict=False)
        return {tokens_of(self._family, lead + letter): name for letter, name in pairs for lead in ("", "Answer: ")}


class MultiLabel:
    """A yes-or-no question for each choice."""

    needs_priors, least_tokens = False, 1

    def __init__(self, prompts: RowPrompts, choices: Choices, question: Frame | None = None) -> None:
        self._prompts, self._shown, self._question = prompts, described(choices), question
        self._own = prompts.options.multi_label and prompts.has_field(templates.CHOICE)
        if prompts.is_raw and prompts.family.chat and not self._own:
            raise RowError("bad_prompt", "With multi_label, a raw prompt asks about one choice. Put {choice} in it.")
        longest = max(self._shown.values(), key=lambda text: (len(tokens_of(prompts.family, text)), text))
        # Two that differ at once keep every choice out of the shared prefill.
        self.probes = [
            Probe(self._frame(text), len(tokens_of(prompts.family, "yes")) + 4) for text in (longest, "a", "0")
        ]

    def run(self, dialogue: Dialogue) -> Steps[Result]:
        scores = yield from self.scores(dialogue)
        labels = [name for name in _best(scores, len(scores)) if scores[name] > 0.5]
        return Result(
            text=json.dumps(labels, ensure_ascii=False),
            finish_reason="stop",
            scores=scores,
            value=labels,
            confidence=min(max(score, 1 - score) for score in scores.values()),
        )

    def scores(self, dialogue: Dialogue) -> Steps[dict[str, float]]:
        scores, bias = {}, 0.0 if self._own else self._prompts.family.yes_bias
        for name in sorted(self._shown):
            scores[name] = sigmoid((yield from dialogue.odds_of_yes(self._frame(self._shown[name]))) - bias)
        return {name: scores[name] for name in self._shown}

    def _frame(self, text: str) -> Frame:
        if self._own:
            return frames.filling(text, self._prompts.is_raw)
        return frames.applying(self._question, text, bool(self._prompts.pictures))


def sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2


def probabilities(logits: Mapping[str, float]) -> dict[str, float]:
    """The likeliest first."""
    names = _best(logits, len(logits))
    total = log_total(np.array([logits[name] for name in names]))
    return {name: math.exp(logits[name] - total) for name in names}


def _chosen(logits: Mapping[str, float], names: Sequence[str], spelt: Mapping[str, Outcome]) -> Result:
    scores = probabilities(logits)
    best = next(iter(scores))
    return Result(
        text=best,
        token_ids=list(spelt[best].token_ids),
        finish_reason="stop",
        logprob=spelt[best].logprob,
        scores={name: scores[name] for name in names},
        confidence=scores[best],
    )


def _best(scores: Mapping[str, float], count: int) -> list[str]:
    return sorted(scores, key=lambda name: (-scores[name], name))[:count]


def _below(winners: Mapping[str, float], earlier: Mapping[str, float]) -> dict[str, float]:
    """Those that dropped out are as far below the weakest winner as they were when they did."""
    shift = min(winners.values()) - min(earlier[name] for name in winners)
    return {name: winners.get(name, logit + shift) for name, logit in earlier.items()}
