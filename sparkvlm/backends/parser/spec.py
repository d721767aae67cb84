"""A model that writes DocTags, and how pages are to be read with it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sparkvlm.backends.handles import Handle, Spec, WorkerContext
from sparkvlm.backends.parser.backend import ParserBackend, model_options
from sparkvlm.backends.parser.markdown import check_installed
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.core.options import Options, Parsing
from sparkvlm.core.outcome import PAGE_COLUMNS
from sparkvlm.core.protocols import ModelInfo
from sparkvlm.core.request import Result
from sparkvlm.models import DEFAULT_PARSER
from sparkvlm.models.family import VisionFamily


@dataclass(frozen=True)
class ParserSpec:
    model: ModelSpec
    parsing: Parsing

    reads_images = True
    is_embedder = False
    columns = tuple(PAGE_COLUMNS)

    @property
    def parts(self) -> Sequence[Spec]:
        return [self.model]

    def fields(self, row_choices: bool) -> list[str]:
        return []

    def for_fingerprint(self) -> dict[str, Any]:
        return {"parsing": self.parsing.for_fingerprint("settings")}

    def takes(self, option: str) -> bool:
        return self.model.takes(option)

    def check(self, options: Options, row_choices: bool) -> None:
        check_installed()
        family = self.model.source.family()
        if not isinstance(family, VisionFamily) or "<doctag>" not in family.tokenizer.added:
            raise ValueError(
                f"{self.model.source.name} does not write DocTags. Use a model that does: {DEFAULT_PARSER}."
            )
        self.model.check(model_options(options, self.parsing), row_choices)

    def handle(self, local: Callable[[Any], Handle], workers: int) -> Handle:
        return ParserHandle(local(self.model), self.parsing)


@dataclass(frozen=True)
class ParserHandle:
    model: Handle
    parsing: Parsing

    def backend(self, seat: WorkerContext) -> ParserBackend:
        load = functools.cache(functools.partial(self.model.backend, seat))
        return ParserBackend(self.info(Result()), load, self.parsing)

    def info(self, result: Result) -> ModelInfo:
        return self.model.info(result)
