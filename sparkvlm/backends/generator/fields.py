"""Fills a schema with one short question for each field. Nested fields are then generated as one JSON object."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from sparkvlm.backends.generator.checks import schema_grammar
from sparkvlm.backends.generator.choices import Lettered, MultiLabel
from sparkvlm.backends.generator.dialogue import Dialogue, Probe
from sparkvlm.backends.generator.prompts import RowPrompts
from sparkvlm.backends.generator.writing import Writer
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Result
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.sampling import Sampler
from sparkvlm.questions import fields, frames
from sparkvlm.questions.confidence import confidence_of
from sparkvlm.questions.field import Field
from sparkvlm.questions.frames import Frame
from sparkvlm.questions.loops import is_looping
from sparkvlm.questions.objects import read_object
from sparkvlm.questions.reasons import ABSENT, CUT_OFF, UNREADABLE, NoValue, cut_off
from sparkvlm.questions.scores import probabilities, ranked, sigmoid
from sparkvlm.questions.values import Values, checked

_SHORT_ANSWER = 64  # tokens; a longer answer is not a date or a number
# Two thresholds on the logit of "Is it there?". Between them, a value is absent if its confidence is below _UNSURE.
_NOT_THERE, _THERE, _UNSURE = -1.0, 1.0, 0.35
_YES_OR_NO_TOKENS = 8


def asks_by_field(prompts: RowPrompts, root: Field) -> bool:
    options = prompts.options
    if options.schema_mode == "fields" and prompts.is_raw and prompts.family.chat:
        raise RowError("bad_prompt", "A raw prompt has no place for each field's question. Ask in plain text.")
    if options.schema_mode != "auto":
        return options.schema_mode == "fields" and any(map(fields.is_simple, root.fields))
    suited = prompts.family.asks_by_field and bool(prompts.pictures) and not prompts.is_raw
    return suited and not options.needs_whole_object and any(map(fields.is_simple, root.fields))


class ByField:
    least_tokens = 1

    def __init__(self, prompts: RowPrompts, root: Field) -> None:
        self._prompts, self._root = prompts, root
        self._simple = [item for item in root.fields if fields.is_simple(item)]
        self._nested = root.only([item for item in root.fields if not fields.is_simple(item)])
        alone = len(root.fields) == 1 and prompts.is_question
        self._questions = {item.name: fields.question_for(item, alone) for item in self._simple}
        self._pickers = {item.name: picker for item in self._simple if (picker := self._picker(item))}
        self.needs_priors = any(picker.needs_priors for picker in self._pickers.values())
        most = int(min(prompts.options.most_new_tokens, prompts.family.context_length))
        self.probes = [probe for item in self._simple for probe in self._probes(item, most)]
        self.probes += [Probe(Frame(), most)] * bool(self._nested.fields)

    def run(self, dialogue: Dialogue) -> Steps[Result]:
        self._dialogue, self._outcomes = dialogue, list[Outcome]()
        values = self._values = Values(self._prompts.options.date_order)
        for item in self._simple:
            values.value[item.name] = None
            with values.or_null(item.name):
                values.value[item.name] = yield from self._value(item)
        if self._nested.fields:
            yield from self._object()
        values.value = {item.name: values.value.get(item.name) for item in self._root.fields}
        if all(values.reason.get(name, "").startswith(CUT_OFF) for name in values.value):
            raise cut_off()
        reasons = {outcome.finish_reason for outcome in self._outcomes}
        logprobs = [logprob for outcome in self._outcomes for logprob in outcome.logprobs if logprob is not None]
        result = Result(
            token_ids=[token for outcome in self._outcomes for token in outcome.token_ids],
            finish_reason=next((reason for reason in ("length", "loop") if reason in reasons), "stop"),
            logprob=sum(logprobs) / len(logprobs) if logprobs else None,
        )
        return values.added_to(result)

    def _picker(self, item: Field) -> Lettered | MultiLabel | None:
        if item.shape == "array" and item.element.options:
            context = self._questions[item.name] if item.description else None
            return MultiLabel(self._prompts, list(_options(item.element)), context)
        return Lettered(self._prompts, list(_options(item)), self._questions[item.name]) if item.options else None

    def _probes(self, item: Field, most: int) -> list[Probe]:
        question = self._questions[item.name]
        if item.name in self._pickers:
            return self._pickers[item.name].probes
        if item.kind == "boolean":
            return [Probe(frames.yes_or_no(question), _YES_OR_NO_TOKENS)]
        presence = [Probe(frame, _YES_OR_NO_TOKENS) for frame in [self._presence(item)] if frame]
        return [Probe(frames.briefly(question), min(most, _SHORT_ANSWER) if _is_exact(item) else most), *presence]

    def _presence(self, item: Field) -> Frame | None:
        return fields.presence_question(item) if self._prompts.pictures else None

    def _value(self, item: Field) -> Steps[Any]:
        picker, sure = self._pickers.get(item.name), self._values.confidence
        if isinstance(picker, MultiLabel):
            scores = yield from picker.scores(self._dialogue)
            count = max(sum(score > 0.5 for score in scores.values()), item.rules.get("minItems", 0))
            picked = ranked(scores)[:count][: item.rules.get("maxItems")]
            sure[item.name] = min(score if name in picked else 1 - score for name, score in scores.items())
            return checked([_options(item.element)[name] for name in picked], item)
        if picker:
            best, sure[item.name] = next(iter(probabilities((yield from picker.logits(self._dialogue))).items()))
            if (value := _options(item)[best]) is None:
                raise NoValue(ABSENT, "The model picked none.")
            return value
        if item.kind == "boolean":
            odds = yield from self._dialogue.odds_of_yes(frames.yes_or_no(self._questions[item.name]))
            sure[item.name] = sigmoid(abs(odds))
            return odds > 0
        return (yield from self._read(item))

    def _read(self, item: Field) -> Steps[Any]:
        values, name, limit = self._values, item.name, _SHORT_ANSWER if _is_exact(item) else None
        outcome = yield from self._write(frames.briefly(self._questions[name]), None, limit)
        said = outcome.token_ids[: len(outcome.token_ids) - (outcome.finish_reason == "stop")]
        decode = self._prompts.family.tokenizer.decode
        text = values.text[name] = decode(said).strip()
        value_logprobs = outcome.logprobs[: len(said) - (len(said) > 1 and decode(said[-1:]) == ".")]
        sure = values.confidence[name] = confidence_of(value_logprobs or outcome.logprobs, _is_exact(item))
        if frame := self._presence(item):
            there = yield from self._dialogue.odds_of_yes(frame)
            if there < _NOT_THERE or (there < _THERE and sure < _UNSURE):
                values.confidence[name], self._outcomes[-1] = sigmoid(-there), replace(outcome, finish_reason="stop")
                raise NoValue(ABSENT, "The model does not see one in the image.")
            values.confidence[name] = min(sure, sigmoid(there))
        if len(said) == limit:  # a higher limit would not help
            self._outcomes[-1] = replace(outcome, finish_reason="stop")
            raise NoValue(UNREADABLE, "The model's answer ran on.")
        if outcome.finish_reason == "loop" or is_looping(text, outcome.finish_reason):
            if item.shape != "array":
                raise NoValue(UNREADABLE, "The model's answer loops.")
            values.confidence[name] = 0.0
            return fields.read(text.rpartition(",")[0], item, values)
        if outcome.finish_reason == "length" and len(text) < item.rules.get("maxLength", len(text) + 1):
            raise NoValue(CUT_OFF, cut_off().message)
        return fields.read(text, item, values)

    def _object(self) -> Steps[None]:
        grammar = schema_grammar(self._nested, self._prompts.family)
        outcome = yield from self._write(Frame(), grammar, None)
        if outcome.finish_reason == "stop":
            read_object(self._writer.written(outcome, grammar), self._nested, self._values)
        for item in self._nested.fields:
            with self._values.or_null(item.name):
                if outcome.finish_reason != "stop":
                    raise NoValue(CUT_OFF, cut_off(outcome.finish_reason).message)

    def _write(self, frame: Frame, grammar: str | None, limit: int | None) -> Steps[Outcome]:
        prompt, branches = self._prompts.build(frame).token_ids, self._dialogue.branches
        rules = self._writer.rules(len(prompt))
        rules = replace(rules, max_new_tokens=min(rules.max_new_tokens, limit or rules.max_new_tokens))
        logits = yield from branches.reach(prompt)
        self._outcomes.append((yield from self._writer.write(branches.sequence, logits, rules, Sampler(), grammar)))
        return self._outcomes[-1]

    @property
    def _writer(self) -> Writer:
        return self._dialogue.writer


def _is_exact(item: Field) -> bool:
    return item.is_time or item.is_number


def _options(item: Field) -> dict[str, Any]:
    """An enum's values, keyed by the text that the model is shown for each."""
    values = [*item.options, *[None] * item.nullable]
    return {
        "none of these"
        if value is None
        else value
        if isinstance(value, str) and value.strip()
        else json.dumps(value): value
        for value in values
    }
