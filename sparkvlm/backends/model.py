"""The whole product without Spark."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from sparkvlm.backends import answers, registry
from sparkvlm.backends.cluster import THIS_MACHINE, WorkerContext
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.backends.endpoint.descriptor import ServedModel
from sparkvlm.core.declaration import takes_options
from sparkvlm.core.options import Loading, Options
from sparkvlm.core.piece import Cell
from sparkvlm.core.request import Request, Result
from sparkvlm.core.serving import Serving
from sparkvlm.tasks.embed import Embed
from sparkvlm.tasks.task import Task


class Model:
    """A loaded model. Get one from `sparkvlm.load` or `sparkvlm.connect`."""

    name: str
    engine: str
    precision: str
    device: str

    def __init__(self, descriptor: Descriptor) -> None:
        self._descriptor = descriptor.deployed(THIS_MACHINE)
        self._backend = self._descriptor.open(WorkerContext(is_reused=False))
        vars(self).update(vars(self._descriptor.info()))

    @takes_options(Options)
    def generate(self, requests: Iterable[Request | str] | Request, **options: Any) -> Iterator[Result]:
        """Answer the requests lazily and in order."""
        _check_rows(requests, "generate")
        if hasattr(requests, "dtype"):  # a frame's column
            requests = (Cell(item) if isinstance(item, str) else item for item in cast(Iterable[Any], requests))
        return self._answer(requests, self._descriptor.task(options))

    @takes_options(Embed)
    def embed(self, requests: Iterable[Request | str] | Request, **options: Any) -> Iterator[Result]:
        """Give each image or text a unit vector, lazily and in order. A string is a text, and never a path."""
        _check_rows(requests, "embed")
        return self._answer(requests, self._descriptor.task(options, Embed))

    @takes_options(Options)
    def count_tokens(self, request: Request | str, **options: Any) -> int:
        """Return the prompt's length, images included, without running the model."""
        self._descriptor.check(task := self._descriptor.task(options, self._descriptor.tasks[0]), True)
        return self._descriptor.count_tokens(self._backend, task.prepared(_as_request(request)), task)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, engine={self.engine!r}, precision={self.precision!r})"

    def _answer(self, requests: Iterable[Request | str] | Request, task: Task) -> Iterator[Result]:
        items = [requests] if isinstance(requests, Request) else requests
        # The rows of a stream are not known yet, so they may have choices.
        known = isinstance(items, (list, tuple)) and items
        self._descriptor.check(task, not known or any(getattr(item, "choices", None) is not None for item in items))
        return answers.answer(self._backend, task, map(_as_request, items))


def load(
    name: str | os.PathLike[str],
    *,
    engine: str = "auto",
    precision: str = "auto",
    device: str = "cpu",
    threads: int | None = None,
    revision: str | None = None,
) -> Model:
    """Load a Hugging Face id, a checkpoint folder or a bundle, converting it on first use."""
    loading = Loading(engine=engine, precision=precision, device=device, threads=threads)
    return Model(registry.resolve(name, loading, revision))


@takes_options(Serving)
def connect(url: str, model: str, **options: Any) -> Model:
    """A model behind a server that speaks OpenAI's chat completions. `url` usually ends in /v1.

    The limits and the budget hold for all calls on the returned model together.
    """
    return Model(ServedModel.of(url, model, Serving(**options)))


def _check_rows(requests: object, method: str) -> None:
    """Iterating over any of these gives no error, but names of columns or single letters in place of rows."""
    if isinstance(requests, (str, bytes, os.PathLike)):
        right = f"{method}([text]), or for an image {method}([Request(None, [image])])"
    elif isinstance(requests, Mapping):
        right = f"{method}(texts.values()), or for images {method}(Request(None, [image]) for image in images.values())"
    elif hasattr(requests, "columns"):
        right = (
            f"{method}(frame['text']), or for images {method}(Request(None, [image]) for image in frame['path']). "
            f"For a Spark DataFrame, use sparkvlm.functions.{method}"
        )
    else:
        return
    raise TypeError(f"{method} takes a list of rows, not a {type(requests).__name__}. Call {right}.")


def _as_request(item: Request | str) -> Request:
    if not isinstance(item, (Request, str)):
        raise TypeError(
            f"Pass sparkvlm.Request objects or strings, not {type(item).__name__}. An image is Request(None, [image])."
        )
    return Request(item) if isinstance(item, str) else item
