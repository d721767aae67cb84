"""Who answers. A descriptor stands for a backend before it is loaded, and is all that a job knows of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sparkvlm.backends.cluster import Cluster, WorkerContext
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.core.request import Request, Result
from sparkvlm.core.usage import ServerLimits
from sparkvlm.tasks.task import Task


@dataclass(frozen=True)
class ModelInfo:
    name: str
    engine: str
    precision: str
    device: str


class Backend(Protocol):
    def answer(self, requests: Iterable[Request], task: Any) -> Iterator[list[Result]]:
        """For each request, in order, the results that the task joins into one. It may read a bounded number ahead.

        `task` is one that its descriptor supports. A row's fault is a result with an error. Any other is raised.
        """


class Descriptor(ABC):
    """It must be small and pickle, since Spark sends it with every task."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def tasks(self) -> Sequence[type[Task]]:
        """Those that it supports. `Model.generate`, the column function and `sparkvlm run` ask for the first."""

    @abstractmethod
    def open(self, context: WorkerContext) -> Backend:
        """Load it, on the worker. It has been deployed by then."""

    @property
    def reads_images(self) -> bool:
        return True

    @property
    def reads_prompts(self) -> bool:
        return self.tasks[0].text_role == "prompt"

    @property
    def columns(self) -> Sequence[str]:
        """The keys of `core.outcome.OPTIONAL` that its results fill."""
        return ()

    @property
    def limits(self) -> ServerLimits:
        """What all of a job's workers share. It is false if there is no server."""
        return ServerLimits()

    def task(self, keywords: Mapping[str, Any], kind: type[Task] | None = None) -> Task:
        """A task of that kind, or else of its first, with those options."""
        if kind and kind not in self.tasks:
            raise ValueError(f"{self.name} {kind.if_unsupported}")
        if kind is None and self.tasks[0].text_role == "input":  # or a prompt would get an empty answer
            raise ValueError(f"{self.name} writes no text. Call embed with it.")
        return (kind or self.tasks[0]).of(keywords)

    def takes(self, option: str) -> bool:
        """Whether that keyword of `Model.generate` means anything to it."""
        return self.tasks[0].takes(option)

    def check(self, task: Any, row_choices: bool) -> None:  # noqa: B027
        """Raise ValueError for an option that it cannot honour, without loading it."""

    def verify(self) -> None:  # noqa: B027
        """Raise EndpointError if a server refuses the job. It runs on a worker, before any row is read."""

    def prompt_fields(self, row_choices: bool) -> list[str]:
        """The input's columns that it reads beside the task's."""
        return []

    def identities(self, cluster: Cluster) -> list[ModelIdentity]:
        """Its models, as a run's fingerprint records them."""
        return [ModelIdentity.by_name(self.name)]

    def settings(self) -> dict[str, Any]:
        """Its own settings that change answers, as a run's fingerprint records them."""
        return {}

    def fallback(self) -> Descriptor | None:
        """Itself without the OCR that `auto` chose, to resume an output that was made without."""
        return None

    def deployed(self, cluster: Cluster) -> Descriptor:
        """A copy that the cluster's workers can open. Its models have been converted, and their files sent."""
        return self

    def info(self, result: Result | None = None) -> ModelInfo:
        """About the model that gave that result. It has been deployed by then."""
        return ModelInfo(self.name, "none", "none", "cpu")

    def count_tokens(self, backend: Any, request: Request, task: Any) -> int:
        """The length of the request's prompts, images included. `backend` is what `open` returned."""
        raise ValueError(f"{self.name} cannot count tokens in advance. Ask it, and read the result's prompt_tokens.")
