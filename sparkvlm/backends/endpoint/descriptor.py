"""A model behind a server."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparkvlm.backends.cluster import WorkerContext
from sparkvlm.backends.descriptor import Descriptor, ModelInfo
from sparkvlm.backends.endpoint.backend import EndpointBackend
from sparkvlm.backends.endpoint.client import Client
from sparkvlm.backends.endpoint.connection import Connection
from sparkvlm.backends.endpoint.limits import WorkerQuota
from sparkvlm.backends.endpoint.room import ReasoningRoom
from sparkvlm.core.options import SERVED
from sparkvlm.core.outcome import USAGE
from sparkvlm.core.request import Result
from sparkvlm.core.serving import Serving, checked_url
from sparkvlm.core.usage import ServerLimits
from sparkvlm.questions import templates
from sparkvlm.questions.question import questions_in
from sparkvlm.tasks.questions import Generate


@dataclass(frozen=True)
class ServedModel(Descriptor):
    url: str
    model: str
    serving: Serving

    tasks = (Generate,)

    @classmethod
    def of(cls, url: str, model: Any, serving: Serving) -> ServedModel:
        if not (isinstance(model, str) and model.strip()):
            raise ValueError("An endpoint needs a model: the name that the server has for it.")
        return cls(checked_url(url), model.strip(), serving)

    @property
    def name(self) -> str:
        return self.model

    @property
    def columns(self) -> Sequence[str]:
        return tuple(USAGE)

    @property
    def limits(self) -> ServerLimits:
        serving = self.serving
        return ServerLimits((repr(self),), serving.budget, serving.max_concurrency, bool(serving.requests_per_minute))

    def takes(self, option: str) -> bool:
        return option in SERVED

    def check(self, task: Generate, row_choices: bool) -> None:
        for asked in (question.options for question in questions_in(task)):
            if refused := [item.name for item in asked.set_beyond(()) if item.name not in SERVED]:
                raise ValueError(
                    f"An endpoint takes no {refused[0]}. Remove it; extra_body sets a server's own fields."
                )
            asks_each_choice = asked.multi_label and templates.CHOICE in templates.fields(asked.prompt)
            if asked.schema_mode == "fields" or asks_each_choice:
                raise ValueError("An endpoint gets one request a question. Remove schema_mode='fields', or {choice}.")
            if not asked.do_sample and (asked.temperature not in (0, 1) or asked.top_p < 1):
                raise ValueError("temperature and top_p are for sampling. Set do_sample (doSample), or remove them.")
            if asked.most_new_tokens < 1:
                raise ValueError("An endpoint needs a max_new_tokens (maxOutputLength) of 1 or more.")

    def verify(self) -> None:
        Connection(self.url, self.model, self.serving).verify()

    def settings(self) -> dict[str, Any]:
        return self.serving.for_fingerprint("settings")

    def info(self, result: Result | None = None) -> ModelInfo:
        return ModelInfo(self.model, "endpoint", "unknown", "server")

    def open(self, context: WorkerContext) -> EndpointBackend:
        serving = self.serving
        seen = _kept_flag(self.url, self.model, repr(serving.extra_body)) if context.is_reused else threading.Event()
        connection, quota = Connection(self.url, self.model, serving), WorkerQuota.of(serving, context)
        return EndpointBackend(serving, Client(connection, serving, quota, ReasoningRoom(seen)))


@functools.lru_cache(64)
def _kept_flag(*server: str) -> threading.Event:
    """A worker's later tasks know what its earlier ones saw of that server's reasoning."""
    return threading.Event()
