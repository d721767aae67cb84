"""Has a backend answer a stream of requests, with one result for each."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator

from sparkvlm.backends.descriptor import Backend
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Request, Result, images_of
from sparkvlm.images.reader import origin_in
from sparkvlm.tasks.task import Task


def answer(backend: Backend, task: Task, requests: Iterable[Request]) -> Iterator[Result]:
    """Lazily and in order. Under `on_error="fail"`, a row's fault is raised with the row's name."""
    origins = deque[str]()

    def prepared() -> Iterator[Request]:
        for index, request in enumerate(requests):
            origins.append(request.origin or next(filter(None, map(origin_in, images_of(request))), f"Row {index}"))
            yield task.prepared(request)

    def results(answers: Iterator[list[Result]]) -> Iterator[Result]:
        try:
            for result in map(task.joined, answers):
                origin = origins.popleft()
                if result.error_kind and task.on_error == "fail":
                    raise RowError(result.error_kind, f"{origin}: {result.error}")
                yield result
        finally:
            del answers  # a traceback would keep it alive, and with it the requests that wait to be sent

    return results(backend.answer(prepared(), task))
