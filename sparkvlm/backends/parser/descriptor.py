"""Parses pages by their own text, by OCR, or with a model that writes DocTags."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

from sparkvlm.backends.cluster import Cluster, WorkerContext
from sparkvlm.backends.descriptor import Descriptor, ModelInfo
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.backends.ocr.descriptor import OcrModel, ocr_beside
from sparkvlm.backends.parser.backend import ParserBackend
from sparkvlm.backends.parser.doctags import check_installed
from sparkvlm.backends.parser.model import model_task
from sparkvlm.core.request import Result
from sparkvlm.models import DEFAULT_PARSER
from sparkvlm.models.family import VisionFamily
from sparkvlm.tasks.parse import Parse


@dataclass(frozen=True)
class PageParser(Descriptor):
    model: LocalModel
    ocr: OcrModel | None = None
    is_ocr_optional: bool = False  # it is, if the user did not choose it

    tasks = (Parse,)

    @classmethod
    def of(cls, model: LocalModel, ocr: str) -> PageParser:
        return cls(model, ocr_beside(ocr, model.loading), ocr == "auto")

    @property
    def name(self) -> str:
        return self.model.name

    def check(self, task: Parse, row_choices: bool) -> None:
        check_installed()
        family = self.model.family
        if not isinstance(family, VisionFamily) or "<doctag>" not in family.tokenizer.added:
            raise ValueError(f"{self.name} does not write DocTags. Use a model that does: {DEFAULT_PARSER}.")
        self.model.check(model_task(task), row_choices)

    def identities(self, cluster: Cluster) -> list[ModelIdentity]:
        return [*self.model.identities(cluster), *(self.ocr.identities(cluster) if self.ocr else ())]

    def fallback(self) -> PageParser | None:
        return PageParser(self.model) if self.ocr and self.is_ocr_optional else None

    def deployed(self, cluster: Cluster) -> PageParser:
        return replace(self, model=self.model.deployed(cluster), ocr=self.ocr and self.ocr.deployed(cluster))

    def info(self, result: Result | None = None) -> ModelInfo:
        return self.model.info()

    def open(self, context: WorkerContext) -> ParserBackend:
        return ParserBackend(
            functools.cache(functools.partial(self.model.open, context)),
            functools.cache(functools.partial(self.ocr.open, context)) if self.ocr else None,
        )
