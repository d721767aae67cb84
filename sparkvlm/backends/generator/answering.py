"""One question of a `generate` call: makes each row's job for it, and that job's result."""

from __future__ import annotations

import hashlib
from collections import abc
from dataclasses import dataclass, replace

import numpy as np

from sparkvlm.backends.generator.checks import grammar_of
from sparkvlm.backends.generator.choices import prompt_and_rounds, whole_length
from sparkvlm.backends.generator.context import RowContext
from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.backends.generator.prompts import check_length, image_options
from sparkvlm.core import hardware
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import choices_problem
from sparkvlm.core.request import Request, Result, failure
from sparkvlm.engine.beams import beam_search
from sparkvlm.engine.choices import Round, choose
from sparkvlm.engine.grammar import Constraint
from sparkvlm.engine.protocols import Outcome, Steps
from sparkvlm.engine.sampling import Rules, Sampler
from sparkvlm.engine.scheduler import Job
from sparkvlm.engine.search import decode
from sparkvlm.engine.sequence import PREFILL_SLICE, Cache, Sequence
from sparkvlm.images.picture import Picture
from sparkvlm.questions.question import Question


@dataclass(frozen=True)
class Prepared:
    job: Job[Result]
    context: RowContext | None = None  # if the job will run the model


class Answerer:
    def __init__(self, loaded: LoadedModel, cache: Cache, question: Question) -> None:
        options, self._schema = question.options, question.schema
        self._loaded, self._family, self._cache, self._options = loaded, loaded.family, cache, options
        self._stop_ids = self._family.stop_ids | frozenset(options.stop_token_ids)
        grammar = grammar_of(question, self._family)
        self._constraint = Constraint.start(loaded.vocabulary, grammar, self._stop_ids) if grammar else None

    def prepare(self, request: Request, pictures: abc.Sequence[Picture]) -> Prepared:
        length = 0
        try:
            if request.choices is not None and (problem := choices_problem(request.choices)):
                raise RowError("bad_choices", problem)
            prompt, rounds = prompt_and_rounds(self._family, request, pictures, self._options)
            length = whole_length(prompt, rounds)
            check_length(self._family, prompt, length, self._options)
            context, rules = RowContext(self._loaded, prompt), self._rules(length)
            if rounds:
                job = self._choosing(context, rules, rounds)
            elif rules.max_new_tokens > 0:
                job = self._decoding(context, rules)
            else:
                return Prepared(Job.done(self._result(context, Outcome([], "length"))))
            self._check_memory(job)
        except RowError as error:
            return Prepared(Job.done(failure(error, length)))
        return Prepared(job, context)

    def _decoding(self, context: RowContext, rules: Rules) -> Job[Result]:
        size, length = self._family.vocab_size, len(context.token_ids)

        def start(slots: list[int]) -> Steps[Result]:
            sequences = [Sequence(self._cache, slot, context) for slot in slots]
            if len(sequences) > 1:
                return self._result(context, (yield from beam_search(sequences, rules, size)))
            constraint = self._constraint and self._constraint.copy()
            steps = decode(sequences[0], rules, self._sampler(context), size, self._options.multibyte, constraint)
            return self._result(context, (yield from steps))

        capacity = self._family.cache_rule.capacity(length + rules.max_new_tokens)
        return Job(self._options.num_beams, capacity, start, lambda error: failure(error, length))

    def _choosing(self, context: RowContext, rules: Rules, rounds: list[Round]) -> Job[Result]:
        rule, shared, length = self._family.cache_rule, len(context.token_ids), whole_length(context.prompt, rounds)
        longest = max(asked.longest for asked in rounds)
        if (
            max(asked.answer_length for asked in rounds) > rules.max_new_tokens
            or shared + longest > self._family.context_length
        ):
            raise _cut_off()

        def start(slots: list[int]) -> Steps[Result]:
            sequence, *spare = (Sequence(self._cache, slot, context) for slot in slots)
            outcome = yield from choose(sequence, next(iter(spare), None), rounds, self._family.vocab_size)
            text = rounds[-1].spellings[tuple(outcome.token_ids)]
            return replace(_plain(outcome, length), text=text, scores=outcome.scores)

        needs_spare = longest > min(rule.room(shared), PREFILL_SLICE)
        if needs_spare and self._loaded.on_gpu:
            raise RowError("bad_choices", "On a GPU, choices cannot be scored at this prompt length. Use the CPU.")
        return Job(1 + needs_spare, rule.capacity(shared + longest), start, lambda error: failure(error, length))

    def _check_memory(self, job: Job[Result]) -> None:
        """A row over the budget runs alone, if it can run at all."""
        needed = job.slots * job.capacity * self._family.cache_shape.bytes_per_token
        if needed > self._options.kv_cache_bytes and not self._loaded.on_gpu and needed > hardware.free_memory():
            raise RowError(
                "row_too_large",
                f"This row's KV cache would take {needed / 1e9:.1f} GB, more than is free. "
                "Lower maxOutputLength, beamSize or maxImageTokens.",
            )

    def _rules(self, prompt_length: int) -> Rules:
        options, total = self._options, self._family.context_length
        total = total if options.max_length is None else min(total, options.max_length)
        return Rules(
            int(min(options.most_new_tokens, total - prompt_length)),
            max(options.min_new_tokens, options.min_length - prompt_length),
            self._stop_ids,
            frozenset(options.ignore_token_ids),
            options.repetition_penalty,
            options.no_repeat_ngram_size,
            self._has_stop_string if options.stop_strings else None,
        )

    def _has_stop_string(self, produced: abc.Sequence[int]) -> bool:
        text = self._family.tokenizer.decode(produced)
        return any(stop in text for stop in self._options.stop_strings)

    def _sampler(self, context: RowContext) -> Sampler:
        options = self._options
        if not options.sampling:
            return Sampler()
        seed = None
        if options.seed is not None:
            # From the row's content and not its place, which changes with batches and partitions.
            digest = hashlib.sha256(f"{options.seed}:".encode() + context.fingerprint.tobytes()).digest()
            seed = int.from_bytes(digest, "little")
        return Sampler(np.random.default_rng(seed), options.temperature, options.top_k, options.top_p)

    def _result(self, context: RowContext, outcome: Outcome) -> Result:
        result, options = _plain(outcome, len(context.token_ids)), self._options
        ids = result.token_ids
        answer = self._family.answer(
            context.prompt, ids[:-1] if ids and ids[-1] in self._stop_ids else ids, image_options(options)
        )
        text = answer.text
        if not self._constraint:
            ends = [text.index(stop) for stop in options.stop_strings if stop in text]
            return replace(result, text=text[: min(ends, default=None)], images=list(answer.images))
        text = self._constraint.text(ids).removeprefix(self._family.answer_lead)
        try:
            if outcome.finish_reason == "length":
                raise _cut_off()
            return replace(result, text=text, value=self._schema.parse(text) if self._schema else None)
        except RowError as error:
            fault = error
        except ValueError as error:
            fault = RowError(
                "invalid_value", f"The answer {text!r} does not fit its column ({error}). Ask for a string."
            )
        return replace(failure(fault, result.prompt_tokens), token_ids=ids)


def _plain(outcome: Outcome, prompt_tokens: int) -> Result:
    ids, reason = list(outcome.token_ids), outcome.finish_reason
    return Result(token_ids=ids, prompt_tokens=prompt_tokens, finish_reason=reason, logprob=outcome.logprob)


def _cut_off() -> RowError:
    return RowError("cut_off", "The length limit came before the answer's end. Raise maxOutputLength (max_new_tokens).")
