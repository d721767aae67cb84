"""A model that each worker runs by itself. docs/performance.md gives the reasons for what `auto` means."""

from __future__ import annotations

import logging
import os
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from sparkvlm.backends.cluster import THIS_MACHINE, Cluster, SentBundle, WorkerContext
from sparkvlm.backends.descriptor import Backend, Descriptor, ModelInfo
from sparkvlm.backends.embedder import checks as embedder
from sparkvlm.backends.embedder import own_labels
from sparkvlm.backends.embedder.backend import EmbedderBackend
from sparkvlm.backends.embedder.texts import TextEmbedderBackend
from sparkvlm.backends.generator import checks as generator
from sparkvlm.backends.generator.backend import GeneratorBackend
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.backends.local import gpu_index, main_engine, runtime_for
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.bundles.source import Source
from sparkvlm.core import hardware
from sparkvlm.core.declaration import TURNED_OFF
from sparkvlm.core.options import Loading
from sparkvlm.core.request import Request, Result
from sparkvlm.models.bert import Bert
from sparkvlm.models.dual_encoder import DualEncoder
from sparkvlm.models.family import BaseFamily, Family
from sparkvlm.models.image_encoder import ImageEncoder
from sparkvlm.models.vit_classifier import VitClassifier
from sparkvlm.questions.question import questions_in
from sparkvlm.tasks.embed import Embed
from sparkvlm.tasks.questions import Classify, Generate
from sparkvlm.tasks.task import Task

_ENGINE_OF = {"cuda": "onnx", "gpu": "openvino"}
_FLOATS = ("fp32", "fp16")
_MODELS_KEPT = 2  # a cascade has two, and a notebook may try one model after another
_loaded: OrderedDict[tuple[Any, ...], Backend] = OrderedDict()
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalModel(Descriptor):
    source: Source
    loading: Loading
    sent: SentBundle | None = None  # once it is deployed

    def __post_init__(self) -> None:
        device = self.loading.device
        if _ENGINE_OF.get(device, self.engine) != self.engine:
            raise ValueError(f"device={device!r} runs on engine={_ENGINE_OF[device]!r}. Leave the engine at auto.")

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets no source. It is a folder on the driver, and a Windows path would not unpickle on Linux."""
        return {"loading": self.loading, "sent": self.sent}

    @classmethod
    def named(cls, name: str | os.PathLike[str], loading: Loading, revision: str | None) -> LocalModel:
        return cls(Source.resolve(name, revision), loading)

    @cached_property
    def family(self) -> BaseFamily:
        return self.source.family()

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def tasks(self) -> Sequence[type[Task]]:
        if isinstance(self.family, DualEncoder):
            return (Classify, Embed)
        if isinstance(self.family, VitClassifier):
            return (Classify,)
        return (Generate,) if isinstance(self.family, Family) else (Embed,)

    @property
    def reads_images(self) -> bool:
        return self.family.reads_images

    @property
    def engine(self) -> str:
        """On a CPU, `auto` is left for each worker to settle."""
        return _ENGINE_OF.get(self.loading.device, "auto") if self.loading.engine == "auto" else self.loading.engine

    def task(self, keywords: Mapping[str, Any], kind: type[Task] | None = None) -> Task:
        if isinstance(self.family, VitClassifier) and kind in (None, Classify):
            keywords = own_labels.keywords_for(self.family, keywords)
        return super().task(keywords, kind)

    def takes(self, option: str) -> bool:
        return own_labels.takes(option) if isinstance(self.family, VitClassifier) else super().takes(option)

    def check(self, task: Any, row_choices: bool) -> None:
        if isinstance(self.family, ImageEncoder):
            embedder.check_task(self.family, task, row_choices)
        elif isinstance(self.family, Bert):
            embedder.check_text_task(task)
        else:
            generator.check_task(cast(Family, self.family), task, self.loading.device)

    def identities(self, cluster: Cluster) -> list[ModelIdentity]:
        return [ModelIdentity(self.bundle(cluster).manifest, self.source.revision)]

    def settings(self) -> dict[str, Any]:
        """Prefixes that follow from the model's name are in none of its files, so its identity does not cover them."""
        implied = self.family.sentence.implied_prefixes(self.name) if isinstance(self.family, Bert) else {}
        return {"prefixes": dict(implied)} if implied else {}

    def task_settings(self, task: Any) -> dict[str, Any]:
        """A checkpoint's settings that the task turns off, and the version of a rule that an output must not mix."""
        if isinstance(self.family, Family):
            return {TURNED_OFF: off} if (off := generator.turned_off(task, self.family)) else {}
        has_bias = isinstance(self.family, DualEncoder) and self.family.label_bias is not None
        is_multi_label = isinstance(task, Classify) and any(item.options.multi_label for item in questions_in(task))
        return {"multi_label_rule": 2} if has_bias and is_multi_label else {}

    def bundle(self, cluster: Cluster = THIS_MACHINE) -> Bundle:
        """The model at the precision that suits the cluster, converted if that has not been done."""
        precision, device = self.loading.precision, self.loading.device
        if precision == "auto":
            precision = self._usual_precision(cluster)
        if precision == "int4" and not isinstance(self.family, Family):
            raise ValueError("int4 is for a decoder, and this model has none. Use int8 or fp32.")
        if device != "cpu" and precision not in _FLOATS:
            raise ValueError(f"{precision} runs on the CPU only. On a GPU, use precision='fp16' or 'fp32'.")
        return self.source.bundle(precision)

    def deployed(self, cluster: Cluster) -> LocalModel:
        bundle = self.bundle(cluster)
        return replace(self, source=Source.of(bundle), sent=cluster.send(bundle))

    def info(self, result: Result | None = None) -> ModelInfo:
        manifest = self._sent.manifest
        return ModelInfo(manifest.name, main_engine(self.engine), manifest.precision, self.loading.device)

    def open(self, context: WorkerContext) -> Backend:
        threads = self.loading.threads or context.threads or hardware.cores()
        gpu = None if self.loading.device == "cpu" else gpu_index(context.gpu)
        if not context.is_reused:
            return self._load(context, threads, gpu)
        key = (self._sent.manifest.digest, self.engine, self.loading.device, threads, gpu)
        if key not in _loaded:
            while len(_loaded) >= _MODELS_KEPT:
                _loaded.popitem(last=False)
            _loaded[key] = self._load(context, threads, gpu)
        _loaded.move_to_end(key)
        return _loaded[key]

    def count_tokens(
        self, backend: EmbedderBackend | TextEmbedderBackend | GeneratorBackend, request: Request, task: Any
    ) -> int:
        return backend.count_tokens(request, task)

    @property
    def _sent(self) -> SentBundle:
        assert self.sent is not None, "the model has not been deployed"
        return self.sent

    def _load(self, context: WorkerContext, threads: int, gpu: int | None) -> Backend:
        started, bundle, info = time.monotonic(), self._sent.open(context.broadcasts), self.info()
        family = Source.of(bundle).family() if context.is_reused else self.family  # which shares its tokenizer
        runtime = runtime_for(bundle, self.engine, threads, gpu)
        backend: Backend
        if isinstance(family, ImageEncoder):
            backend = EmbedderBackend(family, bundle, runtime, info.device, threads)
        elif isinstance(family, Bert):
            backend = TextEmbedderBackend(family, bundle, runtime)
        else:
            backend = GeneratorBackend(cast(Family, family), bundle, runtime, info.device)
        about = info.precision, info.engine, info.device, threads
        _log.info("Loaded %r (%s, %s, %s, %d thread(s)) in %.1f s.", info.name, *about, time.monotonic() - started)
        return backend

    def _usual_precision(self, cluster: Cluster) -> str:
        implied, device = self.source.precision, self.loading.device
        if implied and (device == "cpu" or implied in _FLOATS or self.source.base is None):
            return implied
        if isinstance(self.family, Bert):
            return "fp32"
        if device != "cpu":
            return "fp16" if device == "cuda" else "fp32"  # OpenVINO's GPU plugin halves a model by itself
        return "int8" if self.reads_images and cluster.has_fast_int8() else "fp32"
