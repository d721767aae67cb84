"""A served model, before any request is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from sparkvlm.backends.endpoint.backend import EndpointBackend, check_options
from sparkvlm.backends.endpoint.client import Client
from sparkvlm.backends.endpoint.limits import WorkerQuota
from sparkvlm.backends.handles import Handle, Spec, WorkerContext
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.core.options import SERVED, Options
from sparkvlm.core.outcome import USAGE
from sparkvlm.core.protocols import ModelInfo
from sparkvlm.core.request import Result
from sparkvlm.core.serving import Serving, checked_url
from sparkvlm.core.usage import Budget
from sparkvlm.questions.question import check_choices


@dataclass(frozen=True)
class EndpointSpec:
    url: str
    model: str
    serving: Serving

    reads_images, is_embedder, columns = True, False, tuple(USAGE)

    @classmethod
    def of(cls, url: str, model: Any, serving: Serving) -> EndpointSpec:
        if not (isinstance(model, str) and model.strip()):
            raise ValueError("An endpoint needs a model: the name that the server has for it.")
        return cls(checked_url(url), model.strip(), serving)

    @property
    def parts(self) -> Sequence[Spec]:
        return [self]

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(self.model, "endpoint", "unknown", "server")

    def fields(self, row_choices: bool) -> list[str]:
        return []

    def for_fingerprint(self) -> dict[str, Any]:
        return self.serving.for_fingerprint("settings")

    def takes(self, option: str) -> bool:
        return option in SERVED

    def check(self, options: Options, row_choices: bool) -> None:
        check_choices(options, row_choices)
        check_options(options)

    def handle(self, local: Callable[[Any], Handle], workers: int) -> Handle:
        return EndpointHandle(self, workers)

    def backend(self, quota: WorkerQuota) -> EndpointBackend:
        return EndpointBackend(self.info, self.serving, Client(self.url, self.model, self.serving, quota))

    def verify(self) -> None:
        """Raises EndpointError if the key or the model's name is seen to be wrong. It asks the model nothing."""
        Client(self.url, self.model, self.serving, WorkerQuota.of(self.serving)).verify()


@dataclass(frozen=True)
class EndpointHandle:
    spec: EndpointSpec
    workers: int

    def backend(self, seat: WorkerContext) -> EndpointBackend:
        return self.spec.backend(WorkerQuota.of(self.spec.serving, self.workers, seat))

    def info(self, result: Result) -> ModelInfo:
        return self.spec.info


def endpoints_in(*specs: Spec) -> list[EndpointSpec]:
    return [part for spec in specs for part in spec.parts if isinstance(part, EndpointSpec)]


def least_budget(endpoints: Iterable[EndpointSpec]) -> Budget:
    budgets = [Budget(), *(item.serving.budget for item in endpoints)]
    return Budget(min(item.requests for item in budgets), min(item.tokens for item in budgets))


def identities(spec: Spec, bundle_of: Callable[[Any], Any]) -> list[ModelIdentity]:
    return [
        ModelIdentity.by_name(part.model)
        if isinstance(part, EndpointSpec)
        else ModelIdentity(bundle_of(part).manifest, cast(Any, part).source.revision)
        for part in spec.parts
    ]
