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
from sparkvlm.engine.grammar import grammar_for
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
from sparkvlm.questions.unfinished import mark_cut_off, read_unfinished
from sparkvlm.questions.values import Values, checked

_SHORT_ANSWER = 64  # tokens; a longer answer is not a date or a number
# Two thresholds on the logit of "Is it there?". Between them, a value is absent if its confidence is below _UNSURE.
_NOT_THERE, _THERE, _UNSURE = -1.0, 1.0, 0.35
_QUOTED_BYTES = 60  # how much of a reply a confirmation quotes; it has at most as many tokens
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
        has_images = bool(prompts.pictures)
        self._questions = {item.name: fields.question_for(item, alone, has_images) for item in self._simple}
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
        if all(
            value is None and values.reason.get(name, "").startswith(CUT_OFF) for name, value in values.value.items()
        ):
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
        questions = [question, fields.question_for(item, False)] if _is_exact(item) else [question]
        probes = [
            Probe(frames.briefly(frame), min(most, _SHORT_ANSWER) if _is_exact(item) else most) for frame in questions
        ]
        if (fields.is_copied(item) or _is_exact(item)) and (presence := self._presence(item)):
            probes.append(Probe(presence, _YES_OR_NO_TOKENS))
            probes.append(Probe(fields.confirmation(item, ""), _QUOTED_BYTES + _YES_OR_NO_TOKENS))
        return probes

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
        text = yield from self._reply(item, self._questions[item.name], None)
        if fields.is_copied(item):
            yield from self._check_presence(item, text)
        try:
            return self._converted(item, text)
        except NoValue as missing:
            if not (missing.kind == UNREADABLE and _is_exact(item)) or any(map(str.isnumeric, text)):
                raise
            # A grammar always gives a value, so it is used only if the image surely has one.
            if fields.may_be_absent(item) and not (yield from self._is_surely_there(item)):
                raise
        grammar = grammar_for(None, fields.pattern_for(item), self._prompts.family.answer_lead)
        again = yield from self._reply(item, fields.question_for(item, False), grammar)
        if fields.may_be_absent(item) and self._values.confidence[item.name] < _UNSURE:
            self._values.text[item.name] = text
            return self._converted(item, text)
        return self._converted(item, again)

    def _reply(self, item: Field, question: Frame, grammar: str | None) -> Steps[str]:
        """Ask, and record the reply's text and confidence."""
        outcome = yield from self._write(frames.briefly(question), grammar, _SHORT_ANSWER if _is_exact(item) else None)
        said, decode = list(outcome.token_ids), self._prompts.family.tokenizer.decode
        if outcome.finish_reason == "stop" and (not grammar or said[-1] in self._writer.stop_ids):
            said.pop()
        value_logprobs = outcome.logprobs[: len(said) - (len(said) > 1 and decode(said[-1:]) == ".")]
        self._values.confidence[item.name] = confidence_of(value_logprobs or outcome.logprobs, _is_exact(item))
        self._values.text[item.name] = decode(said).strip()
        return self._values.text[item.name]

    def _check_presence(self, item: Field, text: str) -> Steps[None]:
        """Raise NoValue if the reply seems invented. Otherwise, cap its confidence by the odds that it is there."""
        if not (frame := self._presence(item)):
            return
        confidence, there = self._values.confidence, (yield from self._dialogue.odds_of_yes(frame))
        sure = confidence[item.name]
        is_absent = there < (_THERE if sure < _UNSURE else _NOT_THERE)
        if is_absent and sure >= _UNSURE and any(picture.printed for picture in self._prompts.pictures):
            # The model often denies a field that it has just read from a page, if the page calls it something else.
            question = fields.confirmation(item, _shortened(text))
            is_absent = there + (yield from self._dialogue.odds_of_yes(question)) < _THERE
        if is_absent:
            confidence[item.name], self._outcomes[-1] = (
                sigmoid(-there),
                replace(self._outcomes[-1], finish_reason="stop"),
            )
            raise NoValue(ABSENT, "The model does not see one in the image.")
        confidence[item.name] = min(sure, sigmoid(there))

    def _is_surely_there(self, item: Field) -> Steps[bool]:
        frame = self._presence(item)
        return frame is not None and (yield from self._dialogue.odds_of_yes(frame)) > _THERE

    def _converted(self, item: Field, text: str) -> Any:
        """The value of the latest reply."""
        values, outcome = self._values, self._outcomes[-1]
        if _is_exact(item) and len(outcome.token_ids) - (outcome.finish_reason == "stop") == _SHORT_ANSWER:
            self._outcomes[-1] = replace(outcome, finish_reason="stop")  # a higher limit would not help
            raise NoValue(UNREADABLE, "The model's answer ran on.")
        if outcome.finish_reason == "loop" or is_looping(text, outcome.finish_reason):
            if item.shape != "array":
                raise NoValue(UNREADABLE, "The model's answer loops.")
            values.confidence[item.name] = 0.0
            return fields.read(text.rpartition(",")[0], item, values)
        if outcome.finish_reason == "length" and len(text) < item.rules.get("maxLength", len(text) + 1):
            if item.shape != "array" or not (finished := fields.finished_items(text)):
                raise NoValue(CUT_OFF, cut_off().message)
            items = fields.read(finished, item, values)
            if len(items) != item.rules.get("maxItems"):
                mark_cut_off(values, item.name, True)
            return items
        return fields.read(text, item, values)

    def _object(self) -> Steps[None]:
        grammar = schema_grammar(self._nested, self._prompts.family)
        outcome = yield from self._write(Frame(), grammar, None)
        if outcome.finish_reason != "loop":
            read = read_object if outcome.finish_reason == "stop" else read_unfinished
            read(self._writer.written(outcome, grammar), self._nested, self._values)
            return
        for item in self._nested.fields:
            with self._values.or_null(item.name):
                raise NoValue(CUT_OFF, cut_off("loop").message)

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


def _shortened(text: str) -> str:
    return text.encode()[:_QUOTED_BYTES].decode(errors="ignore")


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
