"""Answers with a server: reads and shrinks images ahead, and keeps many requests in flight."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.backends.endpoint.asking import body_for, inline
from sparkvlm.backends.endpoint.client import Client, Exchange
from sparkvlm.backends.endpoint.reading import result_of
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import SERVED, Options
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.core.protocols import ModelInfo
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.core.serving import Serving
from sparkvlm.images.pages import FETCHES_AT_ONCE
from sparkvlm.images.reader import Reader, check_reading
from sparkvlm.questions import templates
from sparkvlm.questions.question import Question, questions_in
from sparkvlm.questions.wording import check_request, choices_for

_WINDOW = 4  # requests held for each in flight, so that one slow reply does not idle the others


def check_options(options: Options) -> None:
    if options.embeds:
        raise ValueError("An endpoint gives no vectors. Embed with SigLIP or CLIP.")
    check_reading(options)
    for asked in (question.options for question in questions_in(options)):
        if refused := [item.name for item in asked.set_beyond(()) if item.name not in SERVED]:
            raise ValueError(f"An endpoint takes no {refused[0]}. Remove it; extra_body sets a server's own fields.")
        if asked.schema_mode == "fields" or (asked.multi_label and templates.CHOICE in templates.fields(asked.prompt)):
            raise ValueError("An endpoint gets one request a question. Remove schema_mode='fields', or {choice}.")
        if not asked.do_sample and (asked.temperature not in (0, 1) or asked.top_p < 1):
            raise ValueError("temperature and top_p are for sampling. Set do_sample (doSample), or remove them.")
        if asked.most_new_tokens < 1:
            raise ValueError("An endpoint needs a max_new_tokens (maxOutputLength) of 1 or more.")


@dataclass(frozen=True)
class _Row:
    request: Request  # without its images
    images: Sequence[str] = ()
    error: RowError | None = None


class EndpointBackend:
    def __init__(self, info: ModelInfo, serving: Serving, client: Client) -> None:
        self.info, self._serving, self._client = info, serving, client
        self._verify = functools.cache(client.verify)

    def check(self, options: Options, row_choices: bool) -> None:
        check_options(options)

    def answer(self, requests: Iterable[Request], options: Options) -> Iterator[list[Result]]:
        self._verify()
        questions, threads, stopped = questions_in(options), self._client.quota.concurrency, threading.Event()
        rows = map_ahead(functools.partial(self._read, Reader.of(vars(options)), options), requests, FETCHES_AT_ONCE)
        asks = ((row, question) for row in rows for question in questions)
        try:
            results = map_ahead(lambda ask: self._ask(*ask, stopped), asks, _WINDOW * threads, threads)
            yield from map(list, zip(*[results] * len(questions), strict=True))
        finally:
            stopped.set()

    def count_tokens(self, request: Request, options: Options) -> int:
        raise ValueError("Only the server knows its tokenizer. Ask it, and read the result's prompt_tokens.")

    def _read(self, reader: Reader, options: Options, request: Request) -> _Row:
        try:
            check_request(request, options)
            pictures = reader.row_pictures(images_of(request), options.max_images)
            return _Row(replace(request, images=()), [inline(item, self._serving.max_image_side) for item in pictures])
        except RowError as error:
            return _Row(Request(), error=error)

    def _ask(self, row: _Row, question: Question, stopped: threading.Event) -> Result:
        if row.error:
            return failure(row.error)
        exchange, reply = Exchange({}, stopped), Reply()
        try:
            choices = choices_for(row.request, question.options)
            body = {**body_for(row.request, row.images, question, choices), **self._serving.extra_body}
            unwanted = () if body["logprobs"] else ("top_logprobs",)
            exchange.body = {key: value for key, value in body.items() if value is not None and key not in unwanted}
            result = result_of(reply := self._client.send(exchange), question, choices)
        except RowError as error:
            result = failure(RowError(error.kind, self._client.redacted(error.message)))
        return replace(
            result,
            prompt_tokens=reply.prompt_tokens,
            served_output_tokens=reply.output_tokens,
            served_requests=exchange.cost.requests,
            served_tokens=exchange.cost.tokens,
        )
