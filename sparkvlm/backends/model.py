"""The whole product without Spark."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from sparkvlm.backends import hardware
from sparkvlm.backends.generator.choices import prompt_and_rounds, whole_length
from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.backends.generator.prompts import open_pictures
from sparkvlm.backends.generator.run import Run, as_request
from sparkvlm.backends.options import Options
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.bundles.source import Source
from sparkvlm.core.request import Request, Result

__all__ = ["Model", "load"]


class Model:
    """A loaded model. Get one from `sparkvlm.load`."""

    def __init__(self, bundle: Bundle, engine: str, device: str, threads: int, gpu: int = 0) -> None:
        self.name = bundle.manifest.name
        self.engine = engine
        self.precision = bundle.manifest.precision
        self.device = device
        self._loaded = LoadedModel(bundle, engine, threads, None if device == "cpu" else gpu)

    def generate(self, requests: Iterable[Request | str], **options: Any) -> Iterator[Result]:
        """Answer the requests lazily and in order. docs/parameters.md lists the options."""
        rows = [requests] if isinstance(requests, (Request, str)) else requests
        return Run(self._loaded, self._checked(options)).results(rows)

    def count_tokens(self, request: Request | str, **options: Any) -> int:
        """Return the prompt's length, images included, without running the model."""
        checked, row = self._checked(options), as_request(request)
        row, pictures = replace(row, prompt=None) if checked.questions else row, open_pictures(row, checked)
        return sum(
            whole_length(*prompt_and_rounds(self._loaded.family, row, pictures, asked))
            for asked in checked.asked().values()
        )

    def __repr__(self) -> str:
        return f"Model({self.name!r}, engine={self.engine!r}, precision={self.precision!r})"

    def _checked(self, keywords: dict[str, Any]) -> Options:
        options = Options(**keywords)
        options.check_for(self._loaded.family)
        return options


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
    hardware.check_threads(threads)
    engine = hardware.choose_engine(engine, device)
    source = Source.resolve(name, revision)
    bundle = source.bundle(hardware.choose_precision(precision, source, device))
    return Model(bundle, engine, device, threads or hardware.cores())
