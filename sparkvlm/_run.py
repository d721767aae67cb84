"""One call of `Model.generate`: turns requests into the scheduler's jobs, and outcomes into results."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sparkvlm._context import RowContext
from sparkvlm._contracts import Array, Decoder, Encoder
from sparkvlm._errors import RowError
from sparkvlm._options import Options
from sparkvlm._prompts import build_prompt, check_length, images_of
from sparkvlm._request import Request, Result
from sparkvlm.generation.beams import beam_search
from sparkvlm.generation.protocols import Outcome, Steps
from sparkvlm.generation.sampling import Rules, Sampler
from sparkvlm.generation.scheduler import Job, Scheduler
from sparkvlm.generation.search import decode
from sparkvlm.generation.track import Cache, Track
from sparkvlm.images.sources import origin_of
from sparkvlm.models.family import Family, ImagePlan

_AUTO_BATCH = 32  # beyond this, a step's cost for each row hardly falls


@dataclass(frozen=True)
class Loaded:
    """A bundle, open in a runtime."""

    family: Family
    embeddings: Array
    decoder: Decoder
    tower: Encoder | None


class Run:
    def __init__(self, loaded: Loaded, options: Options) -> None:
        self._loaded = loaded
        self._family = loaded.family
        self._options = options
        slots = options.batch_size * options.num_beams if options.batch_size else _AUTO_BATCH
        batch = loaded.decoder.batch(slots, options.kv_cache_bytes)
        self._cache = Cache(batch, self._family.cache_shape.layers, self._family.cache_rule)

    def results(self, requests: Iterable[Request | str]) -> Iterator[Result]:
        scheduler: Scheduler[tuple[str, Result]] = Scheduler(self._cache.batch)
        for origin, result in scheduler.run(self._job(*numbered) for numbered in enumerate(requests)):
            if result.error_kind and self._options.on_error == "fail":
                raise RowError(result.error_kind, f"{origin}: {result.error}")
            yield result

    def _job(self, index: int, item: Request | str) -> Job[tuple[str, Result]]:
        request = as_request(item)
        origin, length = _origin(request, index), 0

        def failed(error: RowError) -> tuple[str, Result]:
            return origin, Result(prompt_tokens=length, error=error.message, error_kind=error.kind)

        try:
            prompt = build_prompt(self._family, request, self._options)
            length = len(prompt.token_ids)
            check_length(self._family, prompt, self._options)
        except RowError as error:
            return Job.done(failed(error))
        rules = self._rules(length)
        if rules.max_new_tokens <= 0:
            return Job.done((origin, Result(prompt_tokens=length, finish_reason="length")))
        context = RowContext(self._family, prompt, self._loaded.embeddings, self._encode)

        def start(slots: list[int]) -> Steps[tuple[str, Result]]:
            tracks = [Track(self._cache, slot, context) for slot in slots]
            if len(tracks) > 1:
                outcome = yield from beam_search(tracks, rules, self._family.vocab_size)
            else:
                outcome = yield from decode(tracks[0], rules, self._sampler(context), self._family.vocab_size)
            return origin, self._result(outcome, length)

        capacity = self._family.cache_rule.capacity(length + rules.max_new_tokens)
        return Job(self._options.num_beams, capacity, start, failed)

    def _rules(self, prompt_length: int) -> Rules:
        options, total = self._options, self._family.context_length
        total = total if options.max_length is None else min(total, options.max_length)
        return Rules(
            int(min(options.most_new_tokens, total - prompt_length)),
            max(options.min_new_tokens, options.min_length - prompt_length),
            self._family.stop_ids | frozenset(options.stop_token_ids),
            frozenset(options.ignore_token_ids),
            options.repetition_penalty,
            options.no_repeat_ngram_size,
        )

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

    def _encode(self, plan: ImagePlan) -> Array:
        assert self._loaded.tower is not None
        return plan.assemble([self._loaded.tower(view) for view in plan.views()])

    def _result(self, outcome: Outcome, prompt_length: int) -> Result:
        ids = list(outcome.token_ids)
        return Result(
            text=self._family.decode(ids[:-1] if outcome.finish_reason == "stop" else ids),
            token_ids=ids,
            prompt_tokens=prompt_length,
            finish_reason=outcome.finish_reason,
            logprob=outcome.logprob,
        )


def as_request(item: Request | str) -> Request:
    if not isinstance(item, (Request, str)):
        raise TypeError(f"Pass sparkvlm.Request objects or strings, not {type(item).__name__}.")
    return Request(item) if isinstance(item, str) else item


def _origin(request: Request, index: int) -> str:
    paths = (origin_of(os.fspath(image)) for image in images_of(request) if isinstance(image, (str, os.PathLike)))
    return request.origin or next(paths, f"Row {index}")
