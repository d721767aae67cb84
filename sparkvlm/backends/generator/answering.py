"""One question of a `generate` call: makes each row's sequence group for the scheduler, and its result."""

from __future__ import annotations

import math
from collections import abc
from dataclasses import dataclass, replace

from sparkvlm.backends.generator.checks import grammar_of
from sparkvlm.backends.generator.choices import choosing
from sparkvlm.backends.generator.context import RowContext
from sparkvlm.backends.generator.dialogue import Dialogue, Method, Priors, PromptLayout
from sparkvlm.backends.generator.fields import ByField, asks_by_field
from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.backends.generator.prompts import RowPrompts, check_length
from sparkvlm.backends.generator.writing import Writer
from sparkvlm.backends.local import image_options
from sparkvlm.core import hardware
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Request, Result, failure
from sparkvlm.engine.beams import beam_search
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.scheduler import SequenceGroup
from sparkvlm.engine.sequence import Cache, Sequence
from sparkvlm.images.picture import Picture
from sparkvlm.questions.loops import is_looping
from sparkvlm.questions.objects import read_object
from sparkvlm.questions.question import Question
from sparkvlm.questions.reasons import cut_off
from sparkvlm.questions.unfinished import read_unfinished
from sparkvlm.questions.values import Values
from sparkvlm.questions.wording import choices_for
from sparkvlm.tasks.questions import GenerateWithLogprobs


@dataclass(frozen=True)
class Prepared:
    group: SequenceGroup[Result]
    context: RowContext | None = None  # if the group will run the model


def method_for(prompts: RowPrompts, question: Question) -> Method | None:
    """Return None if the user's prompt is simply asked as it is, once."""
    if choices := choices_for(prompts.request, question.options):
        return choosing(prompts, choices)
    return ByField(prompts, question.schema) if question.schema and asks_by_field(prompts, question.schema) else None


class Answerer:
    def __init__(self, loaded: LoadedModel, cache: Cache, question: Question) -> None:
        self._loaded, self._family, self._cache = loaded, loaded.family, cache
        self._question, self._options = question, question.options
        self._writer, self._priors = Writer(loaded, question.options), Priors()
        self._grammar = grammar_of(question, self._family)
        if self._grammar:
            self._writer.constraint(self._grammar)  # refuses one that does not suit this model

    def prepare(self, request: Request, pictures: abc.Sequence[Picture]) -> Prepared:
        length, prompts = 0, RowPrompts(self._family, request, pictures, self._options)
        try:
            method = method_for(prompts, self._question)
            layout = PromptLayout(prompts, method) if method else None
            prompt = layout.prompt if layout else prompts.build()
            length = layout.length if layout else len(prompt.token_ids)
            check_length(prompts, prompt, length)
            context = RowContext(self._loaded, prompt)
            if method and layout:
                group = self._in_turns(prompts, context, method, layout)
            elif self._writer.rules(length).max_new_tokens > 0:
                group = self._decoding(context, prompts.is_raw)
            else:
                return Prepared(SequenceGroup.done(self._result(context, Outcome([], "length"), prompts.is_raw)))
            self._check_memory(group)
        except RowError as error:
            return Prepared(SequenceGroup.done(failure(error, length)))
        return Prepared(group, context)

    def _decoding(self, context: RowContext, raw: bool) -> SequenceGroup[Result]:
        length, writer = len(context.token_ids), self._writer
        rules = writer.rules(length)

        def start(slots: list[int]) -> Steps[Result]:
            first, *_ = sequences = [Sequence(self._cache, slot, context) for slot in slots]
            if len(sequences) > 1:
                outcome = yield from beam_search(sequences, rules, self._family.vocab_size)
            else:
                logits = yield from first.prefill()
                outcome = yield from writer.write(first, logits, rules, writer.sampler(context), self._grammar)
            return self._result(context, outcome, raw)

        capacity = self._family.cache_rule.capacity(length + rules.max_new_tokens)
        return SequenceGroup(self._options.num_beams, capacity, start, lambda error: failure(error, length))

    def _in_turns(
        self, prompts: RowPrompts, context: RowContext, method: Method, layout: PromptLayout
    ) -> SequenceGroup[Result]:
        if method.least_tokens > self._writer.rules(layout.length).max_new_tokens:
            raise cut_off()
        if prompts.choices and layout.longest > self._family.context_length:
            raise cut_off()
        if layout.needs_spare and self._loaded.on_gpu:
            raise RowError("bad_choices", "On a GPU, choices cannot be scored at this prompt length. Use the CPU.")

        def start(slots: list[int]) -> Steps[Result]:
            dialogue = Dialogue(prompts, self._loaded, self._cache, slots, self._writer, self._priors)
            yield from dialogue.open(context, layout.trunk, layout.needs_spare)
            return replace((yield from method.run(dialogue)), prompt_tokens=layout.length)

        return SequenceGroup(layout.slots, layout.capacity, start, lambda error: failure(error, layout.length))

    def _check_memory(self, group: SequenceGroup[Result]) -> None:
        """A row over the budget runs alone, if it can run at all."""
        needed = group.slots * group.capacity * self._family.cache_shape.bytes_per_token
        if needed > self._options.kv_cache_bytes and not self._loaded.on_gpu and needed > hardware.free_memory():
            raise RowError(
                "row_too_large",
                f"This row's KV cache would take {needed / 1e9:.1f} GB, more than is free. "
                "Lower maxOutputLength, beamSize or maxImageTokens.",
            )

    def _result(self, context: RowContext, outcome: Outcome, raw: bool) -> Result:
        ids, reason, options = list(outcome.token_ids), outcome.finish_reason, self._options
        result = Result(
            token_ids=ids,
            prompt_tokens=len(context.token_ids),
            finish_reason=reason,
            logprob=outcome.logprob,
            confidence=None if outcome.logprob is None else min(1.0, math.exp(outcome.logprob)),
        )
        if not self._grammar:
            said = ids[:-1] if ids and ids[-1] in self._writer.stop_ids else ids
            answer = self._family.answer(context.prompt, said, image_options(options), options.keep_special_tokens)
            ends = [answer.text.index(stop) for stop in options.stop_strings if stop in answer.text]
            text = answer.text[: min(ends, default=None)]
            result = replace(result, text=text if raw else text.lstrip(" "), images=list(answer.images))
            if isinstance(options, GenerateWithLogprobs):
                pairs = zip(ids, outcome.logprobs, strict=False)
                tokens = [(self._family.tokenizer.decode([token], True), logprob or 0.0) for token, logprob in pairs]
                result = replace(result, payload=tokens)
            return replace(result, confidence=0.0) if reason == "loop" or is_looping(text, reason) else result
        written, schema = self._writer.written(outcome, self._grammar), self._question.schema
        values = Values(options.date_order)
        if reason == "length" and schema and read_unfinished(written, schema, values):
            return values.added_to(result)
        if reason != "stop":
            return replace(failure(cut_off(reason), result.prompt_tokens), token_ids=ids)
        if not schema:
            return replace(result, text=written.text.removeprefix(self._family.answer_lead))
        read_object(written, schema, values)
        return values.added_to(result)
