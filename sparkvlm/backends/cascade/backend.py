"""Asks the first model about every row, and the second about those that the first is unsure of or fails on."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.backends.cascade.head import Head
from sparkvlm.core.options import Options
from sparkvlm.core.prefetch import map_grouped
from sparkvlm.core.protocols import Backend, ModelInfo
from sparkvlm.core.request import Request, Result
from sparkvlm.questions.question import Question, fields_in, questions_in

FIRST, SECOND = "first", "second"


@dataclass(frozen=True)
class Routing:
    cutoff: float | None  # the least confidence at which the first's answer stands; None sends every row up
    heads: Sequence[Head] = ()  # for each question, in place of an embedder's own choice

    def applied(self, results: Sequence[Result], questions: Sequence[Question]) -> list[Result]:
        if not self.heads or results[0].error:
            return list(results)
        return [
            replace(head.result(own.embedding or (), question.options.choices or ()), prompt_tokens=own.prompt_tokens)
            for head, own, question in zip(self.heads, results, questions, strict=True)
        ]


def least_confidence(results: Sequence[Result]) -> float:
    """Below every cut-off where a question failed, or has none."""
    return min(-1.0 if item.error or item.confidence is None else item.confidence for item in results)


@dataclass(frozen=True)
class Tier:
    load: Callable[[], Backend]  # the same one each time, since it holds the budget
    is_embedder: bool

    def asking(self, options: Options) -> Callable[[Iterable[Request]], Iterator[list[Result]]]:
        """Each model gets only the part of a row that it reads."""
        names = functools.cache(functools.partial(fields_in, options))

        def own(request: Request) -> Request:
            read = names(request.choices is not None)
            values = {name: value for name, value in request.values.items() if name in read}
            return replace(request, prompt=None if self.is_embedder else request.prompt, values=values)

        return lambda requests: self.load().answer(map(own, requests), options)


@dataclass(frozen=True)
class CascadeBackend:
    """Without a routing it is being fitted: both are asked, and the second's result carries the first's."""

    info: ModelInfo
    first: Tier
    second: Tier
    first_options: Options
    routing: Routing | None

    def check(self, options: Options, row_choices: bool) -> None:
        """Its spec has checked both, and loading either just for this would be a waste."""

    def answer(self, requests: Iterable[Request], options: Options) -> Iterator[list[Result]]:
        routing = self.routing
        first_options = replace(self.first_options, max_image_bytes=options.max_image_bytes)  # both get the same file
        for first, sent in map_grouped(self.second.asking(options), self._routed(requests, first_options)):
            if not sent:
                yield [replace(result, answered_by=FIRST, embedding=None) for result in first]
                continue
            yield [
                replace(
                    result,
                    answered_by=SECOND,
                    served_requests=result.served_requests + earlier.served_requests,
                    served_tokens=result.served_tokens + earlier.served_tokens,
                    _first=None if routing else earlier,
                )
                for result, earlier in zip(sent[0], first or [Result()] * len(sent[0]), strict=True)
            ]

    def count_tokens(self, request: Request, options: Options) -> int:
        return self.second.load().count_tokens(request, options)

    def _routed(self, requests: Iterable[Request], options: Options) -> Iterator[tuple[list[Result], list[Request]]]:
        """Each row's first results, and its request if that goes up."""
        routing, held = self.routing or Routing(None), deque[Request]()
        if self.routing and routing.cutoff is None:
            yield from (([], [request]) for request in requests)
            return

        def noted() -> Iterator[Request]:
            for request in requests:
                held.append(request)
                yield request

        questions = questions_in(options)
        for own in self.first.asking(options)(noted()):
            results, request = routing.applied(own, questions), held.popleft()
            stands = routing.cutoff is not None and least_confidence(results) >= routing.cutoff
            yield results, [] if stands else [request]
