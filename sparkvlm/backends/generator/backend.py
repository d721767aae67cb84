"""Answers with a local language model: reads ahead, feeds the scheduler, and hands back each row's results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sparkvlm.backends.generator.answering import Answerer, Prepared, method_for
from sparkvlm.backends.generator.dialogue import PromptLayout
from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.backends.generator.prompts import RowPrompts
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.engine.scheduler import Scheduler, SequenceGroup
from sparkvlm.engine.sequence import Cache
from sparkvlm.images.pages import FETCHES_AT_ONCE
from sparkvlm.models.clips import RowMedia
from sparkvlm.models.family import Family
from sparkvlm.questions.question import questions_in
from sparkvlm.questions.wording import check_request
from sparkvlm.runtimes import Runtime
from sparkvlm.tasks.questions import Generate

_AUTO_BATCH = 32  # beyond this, a step's cost for each row hardly falls
_DECODED_AHEAD = 2  # few, since a tiled image's floats take 50 MB


class GeneratorBackend:
    def __init__(self, family: Family, bundle: Bundle, runtime: Runtime, device: str) -> None:
        self.loaded = LoadedModel(family, bundle, runtime, device)

    def answer(self, requests: Iterable[Request], task: Generate) -> Iterator[list[Result]]:
        loaded, reader = self.loaded, task.reader
        loaded.limit_reuse(task.reuse_bytes)
        slots = task.batch_size * task.num_beams if task.batch_size else _AUTO_BATCH
        batch = loaded.decoder.batch(slots, task.kv_cache_bytes)
        cache = Cache(batch, loaded.family.cache_shape, loaded.family.cache_rule, loaded.prefixes)
        answerers = [Answerer(loaded, cache, question) for question in questions_in(task)]

        def prepare(request: Request) -> list[Prepared]:
            try:
                check_request(request, task)
                pictures = RowMedia.of(reader.row_pictures(images_of(request), task.max_images)).pictures
            except RowError as error:
                return [Prepared(SequenceGroup.done(failure(error)))] * len(answerers)
            return [answerer.prepare(request, pictures) for answerer in answerers]

        rows = map_ahead(prepare, requests, FETCHES_AT_ONCE)
        rows = map_ahead(_decode_ahead, _with_new_image_flags(rows), _DECODED_AHEAD)
        results = Scheduler[Result](batch).run(prepared.group for row in rows for prepared in row)
        return map(list, zip(*[results] * len(answerers), strict=True))

    def count_tokens(self, request: Request, task: Generate) -> int:
        pictures = RowMedia.of(task.reader.row_pictures(images_of(request), task.max_images)).pictures
        total = 0
        for question in questions_in(task):
            prompts = RowPrompts(self.loaded.family, request, pictures, question.options)
            method = method_for(prompts, question)
            total += PromptLayout(prompts, method).length if method else len(prompts.build().token_ids)
        return total


def _with_new_image_flags(rows: Iterable[list[Prepared]]) -> Iterator[tuple[list[Prepared], bool]]:
    """Flag the rows whose image differs from the previous row's. The others will find theirs already encoded."""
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
        return [Prepared(SequenceGroup.done(item.group.failed(error))) for item in row]
    return row
