"""What a job knows of its model: a spec where it is planned, and a handle where it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from sparkvlm.core.options import Options
from sparkvlm.core.protocols import Backend, ModelInfo
from sparkvlm.core.request import Result
from sparkvlm.core.usage import Usage


@dataclass(frozen=True)
class WorkerContext:
    """A worker's place in its job."""

    index: int = 0
    spent: Usage | None = None  # by the job's earlier steps; None outside a job
    attachments: Sequence[Any] = ()  # Spark's broadcasts


class Handle(Protocol):
    """It is small, and it pickles."""

    def backend(self, seat: WorkerContext) -> Backend: ...

    def info(self, result: Result) -> ModelInfo:
        """Of the model that gave that result."""


class Spec(Protocol):
    @property
    def reads_images(self) -> bool: ...

    @property
    def is_embedder(self) -> bool: ...

    @property
    def parts(self) -> Sequence[Spec]:
        """The local models and the endpoints that it is made of."""

    @property
    def columns(self) -> Sequence[str]:
        """The fields of a `Result` that it alone fills, each a column."""

    def fields(self, row_choices: bool) -> list[str]:
        """The columns that it reads beside those of the call's prompts."""

    def for_fingerprint(self) -> dict[str, Any]:
        """Its own settings that change answers."""

    def takes(self, option: str) -> bool:
        """Whether that keyword of `Model.generate` means anything to it."""

    def check(self, options: Options, row_choices: bool) -> None:
        """Raise ValueError for what it cannot honour, without loading it."""

    def handle(self, local: Callable[[Any], Handle], workers: int) -> Handle:
        """`local` makes the handle of a local model. An endpoint's limits are shared among `workers`."""
