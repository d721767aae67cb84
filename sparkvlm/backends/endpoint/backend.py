"""Answers with a server: reads and shrinks images ahead, and keeps many requests in flight."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.backends.endpoint.asking import Part, body_for, content_for, fields_set_by
from sparkvlm.backends.endpoint.client import Client, Exchange
from sparkvlm.backends.endpoint.reading import result_of
from sparkvlm.backends.endpoint.reply import Reply
from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.core.serving import Serving
from sparkvlm.images.pages import FETCHES_AT_ONCE
from sparkvlm.images.reader import Reader
from sparkvlm.models.clips import FEWER_FRAMES, RowMedia
from sparkvlm.questions.question import Question, questions_in
from sparkvlm.questions.wording import check_request, choices_for
from sparkvlm.tasks.questions import Generate

_WINDOW = 4  # requests held for each in flight, so that one slow reply does not idle the others


@dataclass(frozen=True)
class _Row:
    request: Request  # without its images
    parts: Sequence[Part] = ()
    closing: str = ""
    has_clip: bool = False
    error: RowError | None = None


class EndpointBackend:
    def __init__(self, serving: Serving, client: Client) -> None:
        self._serving, self._client = serving, client
        self._check_models = functools.cache(client.connection.check_models)

    def answer(self, requests: Iterable[Request], task: Generate) -> Iterator[list[Result]]:
        self._check_models()
        questions, threads, stopped = questions_in(task), self._client.quota.concurrency, threading.Event()
        rows = map_ahead(functools.partial(self._read, task.reader, task), requests, FETCHES_AT_ONCE)
        asks = ((row, question) for row in rows for question in questions)
        try:
            results = map_ahead(lambda ask: self._ask(*ask, stopped), asks, _WINDOW * threads, threads)
            yield from map(list, zip(*[results] * len(questions), strict=True))
        finally:
            stopped.set()

    def _read(self, reader: Reader, task: Generate, request: Request) -> _Row:
        try:
            check_request(request, task)
            media = RowMedia.of(reader.row_pictures(images_of(request), task.max_images))
            return _Row(replace(request, images=()), *content_for(media, self._serving.max_image_side), media.has_clip)
        except RowError as error:
            return _Row(Request(), error=error)

    def _ask(self, row: _Row, question: Question, stopped: threading.Event) -> Result:
        if row.error:
            return failure(row.error)
        extra = self._serving.extra_body
        exchange, reply = Exchange({}, stopped, fields_set_by(question.options) | extra.keys()), Reply()
        try:
            choices = choices_for(row.request, question.options)
            body = {**body_for(row.request, row.parts, row.closing, question, choices), **extra}
            unwanted = [] if body["logprobs"] else ["top_logprobs"]
            if body.get("max_completion_tokens") and "max_tokens" not in exchange.fixed:
                unwanted.append("max_tokens")  # our default gives way to the user's limit
            exchange.body = {key: value for key, value in body.items() if value is not None and key not in unwanted}
            result = result_of(reply := self._client.send(exchange), question, choices)
        except RowError as error:
            message = self._client.connection.redacted(error.message)
            if row.has_clip and error.kind in ("prompt_too_long", "request_rejected"):
                message += f" (The row has a clip. If the server takes fewer images: {FEWER_FRAMES}.)"
            result = failure(RowError(error.kind, message))
        return replace(
            result,
            prompt_tokens=reply.prompt_tokens,
            served_output_tokens=reply.output_tokens,
            served_requests=exchange.cost.requests,
            served_tokens=exchange.cost.tokens,
        )
