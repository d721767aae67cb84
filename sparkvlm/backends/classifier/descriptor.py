"""An embedder, and what labels have taught about its vectors."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.backends.classifier.backend import ClassifierBackend
from sparkvlm.backends.classifier.head import decoded
from sparkvlm.backends.classifier.learnt import EmbedderRef, LearntClassifier
from sparkvlm.backends.cluster import Cluster, WorkerContext
from sparkvlm.backends.descriptor import Descriptor, ModelInfo
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.bundles.source import Source
from sparkvlm.core.errors import CheckpointError
from sparkvlm.core.options import Labelling, Loading
from sparkvlm.core.request import Request, Result
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.models.dinov2 import WHOLE_IMAGE
from sparkvlm.models.dual_encoder import DualEncoder
from sparkvlm.models.image_encoder import ImageEncoder
from sparkvlm.tasks.embed import Embed
from sparkvlm.tasks.questions import Classify
from sparkvlm.tasks.task import Task


@dataclass(frozen=True)
class ClassifierModel(Descriptor):
    embedder: LocalModel
    learnt: LearntClassifier | None = None  # None while it is being learnt

    tasks = (Classify,)

    @classmethod
    def of(cls, source: Source, loading: Loading, learnt: LearntClassifier | None) -> ClassifierModel:
        """On a CPU, `auto` is the precision of the vectors that the head was trained on."""
        is_open = loading.precision == "auto" and loading.device == "cpu" and source.base is not None
        if learnt and is_open and learnt.embedder.precision != "fp16":
            loading = replace(loading, precision=learnt.embedder.precision)
        return cls(LocalModel(source, loading), learnt)

    @property
    def name(self) -> str:
        return self.embedder.name

    @property
    def has_zero_shot(self) -> bool:
        return isinstance(self.embedder.family, DualEncoder)

    def task(self, keywords: Mapping[str, Any], kind: type[Task] | None = None) -> Task:
        """What it was learnt for need not be given again, and may not be changed."""
        if keywords.get("questions"):
            raise ValueError("A learnt classifier answers one question. Remove questions, and learn one for each.")
        if WHOLE_IMAGE in self.embedder.family.preprocessor_keys:  # what decides a label may be at the edge
            keywords = {**keywords, "preprocessor": {WHOLE_IMAGE: True, **keywords.get("preprocessor", {})}}
        options = self.learnt.options if self.learnt else {}
        for name, value in options.items():
            if keywords.get(name) is not None and not _is_same(name, keywords[name], value):
                shown = json.dumps(value, ensure_ascii=False)[:200]
                raise ValueError(f"This classifier was learnt with {name}={shown}. Remove {name}, or learn again.")
        return super().task({**keywords, **options}, kind)

    def check(self, task: Classify, row_choices: bool) -> None:
        if not isinstance(family := self.embedder.family, ImageEncoder) or Embed not in self.embedder.tasks:
            raise ValueError(f"{self.name} gives no vectors for images. Pass an embedder, such as {DEFAULT_EMBEDDER}.")
        if not task.choices:
            raise ValueError("A classifier needs the choices that it is to learn. Give them.")
        if not self.has_zero_shot and task.label_template != Labelling.label_template:
            raise ValueError(f"{family.name} reads no text, so label_template has no effect. Remove it.")
        self.embedder.check(task, False)

    def identities(self, cluster: Cluster) -> list[ModelIdentity]:
        self._check_embedder(cluster)
        return self.embedder.identities(cluster)

    def settings(self) -> dict[str, Any]:
        return {"classifier": self.learnt and self.learnt.digest}

    def deployed(self, cluster: Cluster) -> ClassifierModel:
        self._check_embedder(cluster)
        return replace(self, embedder=self.embedder.deployed(cluster))

    def info(self, result: Result | None = None) -> ModelInfo:
        return self.embedder.info(result)

    def open(self, context: WorkerContext) -> ClassifierBackend:
        return ClassifierBackend(self.embedder.open(context), self.learnt.head if self.learnt else None)

    def count_tokens(self, backend: Any, request: Request, task: Classify) -> int:
        return self.embedder.count_tokens(backend.embedder, request, task)

    def reference(self, name: str, cluster: Cluster) -> EmbedderRef:
        """How a learnt classifier finds its embedder again. `name` is what the user called it."""
        manifest, folder = self.embedder.bundle(cluster).manifest, os.path.expanduser(name)
        name = os.path.abspath(folder) if os.path.isdir(folder) else name
        return EmbedderRef(name, manifest.revision, manifest.precision)

    def _check_embedder(self, cluster: Cluster) -> None:
        """On another model's vectors, a head would give well-formed nonsense."""
        if self.learnt is None:
            return
        head, wanted, family = self.learnt.head, self.learnt.embedder, self.embedder.family
        if self.embedder.bundle(cluster).manifest.revision != wanted.revision:
            raise CheckpointError(
                f"{wanted.name} has changed since the classifier was learnt. Restore it, or learn again."
            )
        if not isinstance(family, ImageEncoder) or len(decoded(head.weights)) != (family.dimension + 1) * len(
            head.names
        ):
            raise CheckpointError(f"The classifier's head does not fit {wanted.name}. Learn it again from its labels.")


def source_of(embedder: EmbedderRef) -> Source:
    """A model on the hub may have moved on, and is then fetched at the commit that was learnt from."""
    is_folder = os.path.isabs(embedder.name)
    if is_folder and not os.path.isdir(embedder.name):
        raise CheckpointError(f"The classifier needs its embedder in {embedder.name}. Put it back, or learn again.")
    source = Source.resolve(embedder.name)
    if is_folder or source.adapter or source.revision == embedder.revision:
        return source
    return Source.resolve(embedder.name, embedder.revision)


def untrained(name: str, loading: Loading) -> ClassifierModel:
    if learnt := LearntClassifier.in_folder(name):
        raise ValueError(
            f"{name} is a learnt classifier, and learning does not add to one. Pass its embedder, "
            f"{learnt.embedder.name}, and all of the labels, old and new."
        )
    return ClassifierModel.of(Source.resolve(name), loading, None)


def named(name: str | os.PathLike[str], loading: Loading, revision: str | None) -> ClassifierModel | None:
    """For the registry. It returns None for anything but a folder that `sparkvlm learn --choices` wrote."""
    learnt = None if revision else LearntClassifier.in_folder(name)
    return ClassifierModel.of(source_of(learnt.embedder), loading, learnt) if learnt else None


def _is_same(name: str, given: Any, learnt: Any) -> bool:
    """Choices may come in any order, and without their descriptions."""
    if name == "choices" and isinstance(given, (list, tuple)):
        return set(given) == set(learnt)
    return (list(given) if isinstance(given, tuple) else given) == learnt
