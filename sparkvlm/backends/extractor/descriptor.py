"""Extracts fields from a PDF's own text or OCR's words, with a model to fall back on."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sparkvlm.backends.cluster import THIS_MACHINE, Cluster, WorkerContext
from sparkvlm.backends.descriptor import Backend, Descriptor, ModelInfo
from sparkvlm.backends.extractor.backend import ExtractorBackend, Fallback
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.backends.ocr.descriptor import OcrModel, ocr_beside
from sparkvlm.core.options import Loading
from sparkvlm.core.request import Result
from sparkvlm.core.usage import ServerLimits
from sparkvlm.fields.learnt import Learnt
from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.questions.schemas import as_json_schema
from sparkvlm.tasks.extract import Extract
from sparkvlm.tasks.questions import Generate
from sparkvlm.tasks.task import Task

_NAME = "extractor"


class _AskForFields(Generate):
    default_new_tokens = 2048  # the answer may hold a table


@dataclass(frozen=True, kw_only=True)
class Extractor(Descriptor):
    ocr: OcrModel | None
    is_ocr_optional: bool = False  # it is, if the user did not choose it
    loading: Loading = field(default_factory=Loading)
    learnt: Learnt = field(default_factory=Learnt)
    # Without a model of the user's, the default one reads scans that OCR cannot. A worker fetches it at the first.
    model: Descriptor | None = None
    model_keywords: Mapping[str, Any] = field(default_factory=dict)
    only_reads: bool = False  # for learning: each result's payload is then the document's pages

    tasks = (Extract,)

    @classmethod
    def of(cls, ocr: str, loading: Loading, learnt: Learnt | None = None, **more: Any) -> Extractor:
        chosen = ocr_beside(ocr, loading)
        return cls(ocr=chosen, is_ocr_optional=ocr == "auto", loading=loading, learnt=learnt or Learnt(), **more)

    @property
    def name(self) -> str:
        return _NAME

    @property
    def columns(self) -> Sequence[str]:
        return self.model.columns if self.model else ()

    @property
    def limits(self) -> ServerLimits:
        return self.model.limits if self.model else ServerLimits()

    def task(self, keywords: Mapping[str, Any], kind: type[Task] | None = None) -> Task:
        """What it was learnt for need not be given again, and may not be changed."""
        for name, value in self.learnt.options.items():
            given = keywords.get(name)
            if (
                given
                and (as_json_schema(given) if name == "output_schema" else list(given) if name == "checks" else given)
                != value
            ):
                raise ValueError(
                    f"This extractor was learnt with another {name}. Remove it here, or learn again with it."
                )
        return super().task({**keywords, **self.learnt.options}, kind)

    def check(self, task: Extract, row_choices: bool) -> None:
        if self.model:
            if self.model.tasks[0] is not Generate or not self.model.reads_images:
                raise ValueError(
                    f"{self.model.name} cannot be asked about a page. Pass a vision model that writes text."
                )
            if given := [
                name for name in ("prompt", "questions", "choices", "output_schema") if self.model_keywords.get(name)
            ]:
                raise ValueError(f"The extractor says what its fallback is asked. Remove the fallback's {given[0]}.")
            self.model.check(self._asking(task), False)

    def verify(self) -> None:
        if self.model:
            self.model.verify()

    def identities(self, cluster: Cluster) -> list[ModelIdentity]:
        others = (model.identities(cluster) for model in (self.ocr, self.model) if model)
        return [ModelIdentity.by_name(_NAME), *(item for some in others for item in some)]

    def settings(self) -> dict[str, Any]:
        asking = Generate(**self.model_keywords)
        parts = [self.model.settings(), *map(asking.for_fingerprint, ("prompt", "settings"))] if self.model else None
        return {_NAME: [self.learnt.digest, parts]}

    def fallback(self) -> Extractor | None:
        return replace(self, ocr=None) if self.ocr and self.is_ocr_optional else None

    def deployed(self, cluster: Cluster) -> Extractor:
        return replace(
            self, ocr=self.ocr and self.ocr.deployed(cluster), model=self.model and self.model.deployed(cluster)
        )

    def info(self, result: Result | None = None) -> ModelInfo:
        return ModelInfo(_NAME, "none", "none", "cpu")

    def open(self, context: WorkerContext) -> ExtractorBackend:
        load = functools.cache(functools.partial(self._open_model, context))
        ocr = functools.cache(functools.partial(self.ocr.open, context)) if self.ocr else None
        return ExtractorBackend(ocr, self.learnt, Fallback(load, self._asking, bool(self.model)), self.only_reads)

    def _open_model(self, context: WorkerContext) -> Backend:
        return (self.model or LocalModel.named(DEFAULT_MODEL, self.loading, None).deployed(THIS_MACHINE)).open(context)

    def _asking(self, task: Extract) -> Generate:
        own = {
            "output_schema": task.output_schema,
            "date_order": task.date_order,
            "max_image_pixels": task.max_image_pixels,
        }
        return _AskForFields(**{**self.model_keywords, **own})


def named(name: str | os.PathLike[str], loading: Loading, revision: str | None) -> Extractor | None:
    """For the registry. It returns None for anything but a folder that `sparkvlm learn --schema` wrote."""
    learnt = None if revision else Learnt.in_folder(name)
    return Extractor.of(learnt.ocr, loading, learnt) if learnt else None
