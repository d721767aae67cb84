"""Asks the first model about every row, and the second about those that the first is unsure of or fails on."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.backends.classifier.head import NONE_OF_THESE, Head
from sparkvlm.backends.descriptor import Backend
from sparkvlm.core.prefetch import map_grouped
from sparkvlm.core.request import Request, Result
from sparkvlm.questions.question import Question, questions_in
from sparkvlm.tasks.questions import QuestionTask

FIRST, SECOND = "first", "second"


@dataclass(frozen=True)
class Routing:
    cutoff: float | None  # the least confidence at which the first's answer stands; None if it never does
    heads: Sequence[Head] = ()  # for each question, in place of an embedder's own choice

    def applied(self, results: Sequence[Result], questions: Sequence[Question]) -> list[Result]:
        if results[0].error:
            return list(results)
        found = []
        for at, (own, question) in enumerate(zip(results, questions, strict=True)):
            choices = question.options.choices or ()
            if choices and own.text == NONE_OF_THESE and own.text not in choices:
                # A learnt classifier found the image unfamiliar, which is no answer that the second model could give.
                found.append(replace(own, confidence=None))
            else:
                found.append(self.heads[at].result(own, choices) if self.heads else own)
        return found


def least_confidence(results: Sequence[Result]) -> float:
    """It is -1, which is below every cut-off, if a question failed or has no confidence."""
    return min(-1.0 if item.error or item.confidence is None else item.confidence for item in results)


@dataclass(frozen=True)
class CascadeBackend:
    """Without a routing it is being fitted. Both models are then asked, and the first's result is the payload."""

    open_first: Callable[[], Backend]
    open_second: Callable[[], Backend]
    first_task: QuestionTask
    routing: Routing | None

    def answer(self, requests: Iterable[Request], task: QuestionTask) -> Iterator[list[Result]]:
        routing, ask_second = self.routing, functools.partial(_ask, self.open_second, task)
        first_task = replace(self.first_task, max_image_bytes=task.max_image_bytes)  # both get the same file
        for first, sent in map_grouped(ask_second, self._routed(requests, first_task)):
            if not sent:
                yield [replace(result, answered_by=FIRST, embedding=None) for result in first]
                continue
            yield [
                replace(
                    result,
                    answered_by=SECOND,
                    served_requests=result.served_requests + earlier.served_requests,
                    served_tokens=result.served_tokens + earlier.served_tokens,
                    payload=None if routing else earlier,
                )
                for result, earlier in zip(sent[0], first or [Result()] * len(sent[0]), strict=True)
            ]

    def _routed(self, requests: Iterable[Request], task: QuestionTask) -> Iterator[tuple[list[Result], list[Request]]]:
        """Each row's results from the first model, and its request if the second must answer it."""
        routing, held = self.routing or Routing(None), deque[Request]()
        if self.routing and routing.cutoff is None:
            yield from (([], [request]) for request in requests)
            return

        def noted() -> Iterator[Request]:
            for request in requests:
                held.append(request)
                yield request

        questions = questions_in(task)
        for own in _ask(self.open_first, task, noted()):
            results, request = routing.applied(own, questions), held.popleft()
            stands = routing.cutoff is not None and least_confidence(results) >= routing.cutoff
            yield results, [] if stands else [request]


def _ask(
    open_backend: Callable[[], Backend], task: QuestionTask, requests: Iterable[Request]
) -> Iterator[list[Result]]:
    """Each model gets only the part of a row that it reads."""
    fields = functools.cache(task.prompt_fields)

    def own(request: Request) -> Request:
        values = {name: value for name, value in request.values.items() if name in fields(request.choices is not None)}
        return replace(request, prompt=request.prompt if task.text_role else None, values=values)

    return open_backend().answer(map(own, requests), task)
