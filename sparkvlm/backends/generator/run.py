"""One call of `Model.generate`: reads ahead, feeds the scheduler, and hands back each row's result."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.backends.generator.prompts import images_of, open_pictures
from sparkvlm.backends.generator.question import Prepared, Question, failure
from sparkvlm.backends.options import Options
from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.core.request import Request, Result
from sparkvlm.engine.scheduler import Job, Scheduler
from sparkvlm.engine.sequence import Cache
from sparkvlm.images.pages import FETCHES_AT_ONCE
from sparkvlm.images.sources import origin_of

_AUTO_BATCH = 32  # beyond this, a step's cost for each row hardly falls
_DECODED_AHEAD = 2  # few, since a tiled image's floats take 50 MB


class Run:
    def __init__(self, loaded: LoadedModel, options: Options) -> None:
        family = loaded.family
        if loaded.on_gpu and (options.num_beams > 1 or family.cache_rule.window):
            raise ValueError("Beam search and EvaByte rewrite the KV cache, which is not done on a GPU. Use the CPU.")
        self._options = options
        loaded.limit_reuse(options.reuse_bytes)
        slots = options.batch_size * options.num_beams if options.batch_size else _AUTO_BATCH
        self._batch = loaded.decoder.batch(slots, options.kv_cache_bytes)
        cache = Cache(self._batch, family.cache_shape, family.cache_rule, loaded.prefixes)
        self._questions = [Question(loaded, cache, asked) for asked in options.asked().values()]

    def results(self, requests: Iterable[Request | str]) -> Iterator[Result]:
        origins: deque[str] = deque()

        def named() -> Iterator[Request]:
            for index, request in enumerate(map(as_request, requests)):
                origins.append(_origin(request, index))
                yield request

        rows = map_ahead(self._prepare, named(), FETCHES_AT_ONCE)
        rows = map_ahead(_decode_ahead, _first_sightings(rows), _DECODED_AHEAD)
        scheduler: Scheduler[Result] = Scheduler(self._batch)
        results = scheduler.run(prepared.job for row in rows for prepared in row)
        for answers in zip(*[results] * len(self._questions), strict=True):
            result = (
                _joined(dict(zip(self._options.questions, answers, strict=True)))
                if self._options.questions
                else answers[0]
            )
            origin = origins.popleft()
            if result.error_kind and self._options.on_error == "fail":
                raise RowError(result.error_kind, f"{origin}: {result.error}")
            yield result

    def _prepare(self, request: Request) -> list[Prepared]:
        try:
            if request.choices is not None and (problem := self._options.choices_conflict()):
                raise RowError("bad_choices", problem)
            if request.values and not (self._options.prompt or self._options.questions):
                raise RowError("bad_prompt", "A request's own prompt has no fields. Pass the template as `prompt=`.")
            pictures = open_pictures(request, self._options)
        except RowError as error:
            return [Prepared(Job.done(failure(error)))] * len(self._questions)
        if self._options.questions:
            request = replace(request, prompt=None)
        return [question.prepare(request, pictures) for question in self._questions]


def _first_sightings(rows: Iterable[list[Prepared]]) -> Iterator[tuple[list[Prepared], bool]]:
    """Flag the rows whose image is not the previous row's, which will have been encoded by then."""
    last = None
    for row in rows:
        key = next(
            (item.context.prompt.images[0].key for item in row if item.context and item.context.prompt.images), None
        )
        yield row, key not in (None, last)
        last = key


def _decode_ahead(flagged: tuple[list[Prepared], bool]) -> list[Prepared]:
    row, new = flagged
    try:
        if new:
            next(item.context for item in row if item.context).decode_ahead()
    except RowError as error:
        return [Prepared(Job.done(item.job.failed(error))) for item in row]
    return row


def _joined(answers: dict[str, Result]) -> Result:
    results = answers.values()
    name, failed = next(((name, result) for name, result in answers.items() if result.error), ("", Result()))
    shared = len(answers) == sum(result.error == failed.error for result in results)
    reasons = [result.finish_reason for result in results]
    return Result(
        prompt_tokens=sum(result.prompt_tokens for result in results),
        finish_reason=next(reason for reason in ("error", "length", "stop") if reason in reasons),
        error=failed.error if shared or not failed.error else f"The question {name!r}: {failed.error}",
        error_kind=failed.error_kind,
        answers=answers,
    )


def as_request(item: Request | str) -> Request:
    if not isinstance(item, (Request, str)):
        raise TypeError(f"Pass sparkvlm.Request objects or strings, not {type(item).__name__}.")
    return Request(item) if isinstance(item, str) else item


def _origin(request: Request, index: int) -> str:
    paths = (origin_of(os.fspath(image)) for image in images_of(request) if isinstance(image, (str, os.PathLike)))
    return request.origin or next(paths, f"Row {index}")
