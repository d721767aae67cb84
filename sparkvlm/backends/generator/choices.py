"""Methods of scoring a row's choices with a generative model. None depends on the order of the choices."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase

import numpy as np

from sparkvlm.backends.generator.dialogue import Dialogue, Method, Probe, answer_spellings, capitalised, tokens_of
from sparkvlm.backends.generator.prompts import RowPrompts
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Result
from sparkvlm.engine.choices import TokenIds
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.sampling import log_total
from sparkvlm.questions import frames, templates
from sparkvlm.questions.choices import Choices, described
from sparkvlm.questions.frames import Frame
from sparkvlm.questions.scores import applying, picked, ranked, sigmoid

_GROUP = 5  # a small model loses its way in a longer lettered list
_LONGLIST, _SHORTLIST, _FINALISTS = 4 * _GROUP, 2 * _GROUP, 4
# Tuned with SmolVLM-500M on the even rows of the objects in docs/performance.md.
_PRIOR_WEIGHT, _NAMING_WEIGHT, _YES_WEIGHT, _LETTER_WEIGHT = 0.85, 0.5, 0.3, 0.2


def choosing(prompts: RowPrompts, choices: Choices) -> Method:
    if prompts.options.multi_label:
        return MultiLabel(prompts, choices)
    if prompts.is_raw or prompts.has_field(templates.CHOICES) or len(choices) == 1:
        return Continuation(prompts, choices)
    return Lettered(prompts, choices)


class Continuation:
    """Leaves the user's prompt unchanged, and scores each choice by the probability that the reply starts with it."""

    needs_priors = False

    def __init__(self, prompts: RowPrompts, choices: Choices) -> None:
        shown = described(choices)
        if len(shown) > 1 and not prompts.has_field(templates.CHOICES) and any(a != b for a, b in shown.items()):
            raise RowError("bad_choices", "A raw prompt has no place for descriptions. Put {choices} in it.")
        self._names = list(shown)
        self._spellings = answer_spellings(prompts.family, {name: name for name in sorted(shown)})
        self.probes = [Probe(Frame(), max(map(len, self._spellings)))]
        shortest = {meant: len(tokens) for tokens, meant in sorted(self._spellings.items(), key=lambda s: -len(s[0]))}
        self.least_tokens = max(shortest.values())

    def run(self, dialogue: Dialogue) -> Steps[Result]:
        logits = yield from dialogue.scores(Frame(), self._spellings)
        return _chosen(logits, self._names, dialogue.best_spellings)


class Lettered:
    """Asks a multiple-choice question, which small chat models answer well only if the list is short.

    A longer list is narrowed first. Choices are ranked by how much the image raises the probability of their name, as a
    short answer and then in a sentence. The best get a yes-or-no question each, and are then compared in short lettered
    lists.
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
        self._texts = {name: [text for text in (name, descriptions.get(name)) if text] for name in self._names}
        self._brief = self._answer_tokens(self._names, capitalised)
        longest = heapq.nlargest(_GROUP, self._names, lambda name: sum(map(len, self._brief[name])))
        most = max(len(tokens) for some in self._brief.values() for tokens in some)
        self.probes = [
            Probe(frames.open_question(question), most),
            Probe(frames.as_asked(question), most + len(tokens_of(self._family, frames.in_a_sentence("a"))) + _GROUP),
            Probe(self._frame(longest), letters + 2 * _GROUP),
        ]

    def run(self, dialogue: Dialogue) -> Steps[Result]:
        logits = yield from self.logits(dialogue)
        return _chosen(logits, list(self._shown), self._spellings_used)

    def logits(self, dialogue: Dialogue) -> Steps[dict[str, float]]:
        self._spellings_used: dict[str, Outcome] = {}
        if not self.needs_priors:
            return (yield from self._compared(dialogue, dict.fromkeys(self._names, 0.0), 1.0))
        named, weight = (yield from self._name_scores(dialogue, frames.open_question(self._question), self._brief)), 1.0
        if dialogue.prompts.pictures:
            sentences = self._answer_tokens(sorted(ranked(named)[:_LONGLIST]), frames.in_a_sentence)
            again = yield from self._name_scores(dialogue, frames.as_asked(self._question), sentences)
            named = _with_eliminated({name: (named[name] + again[name]) / 2 for name in again}, named)
            weight = _LETTER_WEIGHT
        shortlist, semifinal = {name: named[name] for name in ranked(named)[:_SHORTLIST]}, {}
        for name in sorted(shortlist) if dialogue.prompts.pictures else ():
            odds = yield from dialogue.odds_of_yes(frames.confirming(self._question, self._shown[name]))
            shortlist[name] += _YES_WEIGHT * odds
        for group in ranked(shortlist)[0::2], ranked(shortlist)[1::2]:
            semifinal.update((yield from self._compared(dialogue, {name: shortlist[name] for name in group}, weight)))
        finalists = {name: shortlist[name] for name in ranked(semifinal)[:_FINALISTS]}
        final = yield from self._compared(dialogue, finalists, weight)
        return _with_eliminated(_with_eliminated(final, semifinal), named)

    def _answer_tokens(self, names: Sequence[str], form: Callable[[str], str]) -> dict[str, list[TokenIds]]:
        return {name: [tokens_of(self._family, form(text)) for text in self._texts[name]] for name in names}

    def _name_scores(
        self, dialogue: Dialogue, frame: Frame, by_name: Mapping[str, list[TokenIds]]
    ) -> Steps[dict[str, float]]:
        answers = dict.fromkeys(tokens for some in by_name.values() for tokens in some)
        seen = yield from dialogue.logprobs(frame, answers)
        if dialogue.prompts.pictures:
            priors = yield from dialogue.priors(frame, answers)
            raised = {tokens: seen[tokens] - _PRIOR_WEIGHT * priors[tokens] for tokens in answers}
        else:
            raised = {tokens: seen[tokens] / len(tokens) for tokens in answers}
        return {name: _NAMING_WEIGHT * max(map(raised.__getitem__, some)) for name, some in by_name.items()}

    def _compared(self, dialogue: Dialogue, start: Mapping[str, float], weight: float) -> Steps[dict[str, float]]:
        """Add each choice's logprob in a lettered list. Asking in both orders cancels a bias towards some letters."""
        logits = dict(start)
        for order in sorted(start), sorted(start, reverse=True):
            scores = yield from dialogue.scores(self._frame(order), self._letters(order))
            total = log_total(np.array(list(scores.values())))
            logits = {name: logits[name] + weight * (scores[name] - total) / 2 for name in logits}
        self._spellings_used.update(dialogue.best_spellings)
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
        # "a" and "0" differ in their first token, which ends the shared prefix before the choice.
        self.probes = [
            Probe(self._frame(text), len(tokens_of(prompts.family, "yes")) + 4) for text in (longest, "a", "0")
        ]

    def run(self, dialogue: Dialogue) -> Steps[Result]:
        return applying((yield from self.scores(dialogue)))

    def scores(self, dialogue: Dialogue) -> Steps[dict[str, float]]:
        scores, bias = {}, 0.0 if self._own else self._prompts.family.yes_bias
        for name in sorted(self._shown):
            scores[name] = sigmoid((yield from dialogue.odds_of_yes(self._frame(self._shown[name]))) - bias)
        return {name: scores[name] for name in self._shown}

    def _frame(self, text: str) -> Frame:
        if self._own:
            return frames.filling(text, self._prompts.is_raw)
        return frames.applying(self._question, text, bool(self._prompts.pictures))


def _chosen(logits: Mapping[str, float], names: Sequence[str], best_spellings: Mapping[str, Outcome]) -> Result:
    result = picked(logits, names)
    spelling = best_spellings[result.text]
    return replace(result, token_ids=list(spelling.token_ids), logprob=spelling.logprob)


def _with_eliminated(winners: Mapping[str, float], earlier: Mapping[str, float]) -> dict[str, float]:
    """Add the eliminated choices to `winners`, each as far below the weakest winner as it was in `earlier`."""
    shift = min(winners.values()) - min(earlier[name] for name in winners)
    return {name: winners.get(name, logit + shift) for name, logit in earlier.items()}
