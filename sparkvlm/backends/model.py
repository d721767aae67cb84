"""The whole product without Spark."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from sparkvlm.backends.embedder.backend import EmbedderBackend
from sparkvlm.backends.endpoint.limits import WorkerQuota
from sparkvlm.backends.endpoint.spec import EndpointSpec
from sparkvlm.backends.generator.backend import GeneratorBackend
from sparkvlm.backends.local import info_of, runtime_for
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.bundles.source import Source
from sparkvlm.core import hardware
from sparkvlm.core.declaration import takes_options
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import EMBEDDING, EmbeddingOptions, Loading, Options
from sparkvlm.core.piece import Cell
from sparkvlm.core.protocols import Backend
from sparkvlm.core.request import Request, Result, images_of
from sparkvlm.core.serving import Serving
from sparkvlm.images.reader import origin_in
from sparkvlm.models.dual_encoder import DualEncoder
from sparkvlm.models.family import Family
from sparkvlm.questions.question import joined


class Model:
    """A loaded model. Get one from `sparkvlm.load` or `sparkvlm.connect`."""

    name: str
    engine: str
    precision: str
    device: str

    def __init__(self, bundle: Bundle, engine: str, device: str, threads: int, gpu: int = 0) -> None:
        family, info = Source.of(bundle).family(), info_of(bundle.manifest, engine, device)
        runtime = runtime_for(bundle, engine, threads, None if device == "cpu" else gpu)
        if isinstance(family, DualEncoder):
            self._attach(EmbedderBackend(family, bundle, info, runtime, threads))
        else:
            self._attach(GeneratorBackend(cast(Family, family), bundle, info, runtime))

    @classmethod
    def _of(cls, backend: Backend) -> Model:
        model = cls.__new__(cls)
        model._attach(backend)
        return model

    @takes_options(Options)
    def generate(self, requests: Iterable[Request | str] | Request, **options: Any) -> Iterator[Result]:
        """Answer the requests lazily and in order."""
        _check_rows(requests, "generate")
        if hasattr(requests, "dtype"):  # a frame's column
            requests = (Cell(item) if isinstance(item, str) else item for item in cast(Iterable[Any], requests))
        return self._answer(requests, Options(**options))

    @takes_options(*EMBEDDING)
    def embed(self, requests: Iterable[Request | str] | Request, **options: Any) -> Iterator[Result]:
        """Give each image or text a unit vector, lazily and in order. A string is a text, and never a path."""
        _check_rows(requests, "embed")
        return self._answer(requests, EmbeddingOptions(**options))

    @takes_options(Options)
    def count_tokens(self, request: Request | str, **options: Any) -> int:
        """Return the prompt's length, images included, without running the model."""
        checked = Options(**options)
        self._backend.check(checked, True)
        return self._backend.count_tokens(_as_request(request, checked), checked)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, engine={self.engine!r}, precision={self.precision!r})"

    def _attach(self, backend: Backend) -> None:
        self._backend = backend
        vars(self).update(vars(backend.info))

    def _answer(self, requests: Iterable[Request | str] | Request, options: Options) -> Iterator[Result]:
        items, origins = [requests] if isinstance(requests, Request) else requests, deque[str]()
        known = isinstance(items, (list, tuple)) and items
        self._backend.check(options, not known or any(getattr(item, "choices", None) is not None for item in items))

        def named() -> Iterator[Request]:
            for index, item in enumerate(items):
                request = _as_request(item, options)
                origins.append(_origin(request, index))
                yield request

        def result_of(answers: list[Result]) -> Result:
            result, origin = joined(options, answers), origins.popleft()
            if result.error_kind and options.on_error == "fail":
                raise RowError(result.error_kind, f"{origin}: {result.error}")
            return result

        return _mapped(result_of, self._backend.answer(named(), options))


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
    spec = ModelSpec(Source.resolve(name, revision), loading)
    return Model(spec.bundle(), spec.engine, device, threads or hardware.cores())


@takes_options(Serving)
def connect(url: str, model: str, **options: Any) -> Model:
    """A model behind a server that speaks OpenAI's chat completions. `url` usually ends in /v1.

    The limits and the budget hold for all calls on the returned model together.
    """
    spec = EndpointSpec.of(url, model, Serving(**options))
    return Model._of(spec.backend(WorkerQuota.of(spec.serving)))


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


def _mapped(function: Callable[[list[Result]], Result], answers: Iterator[list[Result]]) -> Iterator[Result]:
    try:
        yield from map(function, answers)
    finally:
        del answers  # a traceback would keep it alive, and with it the requests that wait to be sent


def _as_request(item: Request | str, options: Options) -> Request:
    if not isinstance(item, (Request, str)):
        raise TypeError(
            f"Pass sparkvlm.Request objects or strings, not {type(item).__name__}. An image is Request(None, [image])."
        )
    request = Request(item) if isinstance(item, str) else item
    return replace(request, prompt=None) if options.questions else request


def _origin(request: Request, index: int) -> str:
    return request.origin or next(filter(None, map(origin_in, images_of(request))), f"Row {index}")
