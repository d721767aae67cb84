"""Parses pages by their own text, or else with a model that writes DocTags."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from sparkvlm.backends.cluster import Cluster, WorkerContext
from sparkvlm.backends.descriptor import Descriptor, ModelInfo
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.backends.parser.backend import ParserBackend, model_task
from sparkvlm.backends.parser.markdown import check_installed
from sparkvlm.core.request import Result
from sparkvlm.models import DEFAULT_PARSER
from sparkvlm.models.family import VisionFamily
from sparkvlm.tasks.parse import Parse


@dataclass(frozen=True)
class PageParser(Descriptor):
    model: LocalModel

    tasks = (Parse,)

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
        return self.model.identities(cluster)

    def deployed(self, cluster: Cluster) -> PageParser:
        return PageParser(self.model.deployed(cluster))

    def info(self, result: Result | None = None) -> ModelInfo:
        return self.model.info()

    def open(self, context: WorkerContext) -> ParserBackend:
        return ParserBackend(functools.cache(functools.partial(self.model.open, context)))
