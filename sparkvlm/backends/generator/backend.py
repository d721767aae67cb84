"""Answers with a local language model: reads ahead, feeds the scheduler, and hands back each row's results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sparkvlm.backends.generator.answering import Answerer, Prepared, method_for
from sparkvlm.backends.generator.checks import check_options
from sparkvlm.backends.generator.dialogue import PromptLayout
from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.backends.generator.prompts import RowPrompts
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.core.protocols import ModelInfo
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.engine.scheduler import Scheduler, SequenceGroup
from sparkvlm.engine.sequence import Cache
from sparkvlm.images.pages import FETCHES_AT_ONCE
from sparkvlm.images.reader import Reader
from sparkvlm.models.family import Family
from sparkvlm.questions.question import questions_in
from sparkvlm.questions.wording import check_request
from sparkvlm.runtimes import Runtime

_AUTO_BATCH = 32  # beyond this, a step's cost for each row hardly falls
_DECODED_AHEAD = 2  # few, since a tiled image's floats take 50 MB


class GeneratorBackend:
    def __init__(self, family: Family, bundle: Bundle, info: ModelInfo, runtime: Runtime) -> None:
        self.info = info
        self.loaded = LoadedModel(family, bundle, runtime, info.device)

    def check(self, options: Options, row_choices: bool) -> None:
        check_options(self.loaded.family, options)
        if self.loaded.on_gpu and (options.num_beams > 1 or self.loaded.family.cache_rule.window):
            raise ValueError("Beam search and EvaByte rewrite the KV cache, which is not done on a GPU. Use the CPU.")

    def answer(self, requests: Iterable[Request], options: Options) -> Iterator[list[Result]]:
        loaded, reader = self.loaded, Reader.of(vars(options))
        loaded.limit_reuse(options.reuse_bytes)
        slots = options.batch_size * options.num_beams if options.batch_size else _AUTO_BATCH
        batch = loaded.decoder.batch(slots, options.kv_cache_bytes)
        cache = Cache(batch, loaded.family.cache_shape, loaded.family.cache_rule, loaded.prefixes)
        answerers = [Answerer(loaded, cache, question) for question in questions_in(options)]

        def prepare(request: Request) -> list[Prepared]:
            try:
                check_request(request, options)
                pictures = reader.row_pictures(images_of(request), options.max_images)
            except RowError as error:
                return [Prepared(SequenceGroup.done(failure(error)))] * len(answerers)
            return [answerer.prepare(request, pictures) for answerer in answerers]

        rows = map_ahead(prepare, requests, FETCHES_AT_ONCE)
        rows = map_ahead(_decode_ahead, _first_sightings(rows), _DECODED_AHEAD)
        results = Scheduler[Result](batch).run(prepared.group for row in rows for prepared in row)
        return map(list, zip(*[results] * len(answerers), strict=True))

    def count_tokens(self, request: Request, options: Options) -> int:
        pictures = Reader.of(vars(options)).row_pictures(images_of(request), options.max_images)
        total = 0
        for question in questions_in(options):
            prompts = RowPrompts(self.loaded.family, request, pictures, question.options)
            method = method_for(prompts, question)
            total += PromptLayout(prompts, method).length if method else len(prompts.build().token_ids)
        return total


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
        return [Prepared(SequenceGroup.done(item.group.failed(error))) for item in row]
    return row
