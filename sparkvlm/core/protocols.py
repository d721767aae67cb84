"""What `Model` needs from whoever answers: a local generator, an embedder or a server."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from sparkvlm.core.options import Options
from sparkvlm.core.request import Request, Result


@dataclass(frozen=True)
class ModelInfo:
    name: str
    engine: str
    precision: str
    device: str


class Backend(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    def check(self, options: Options, row_choices: bool) -> None:
        """Raise ValueError for what this backend cannot honour. `row_choices` says that rows may bring choices."""

    def answer(self, requests: Iterable[Request], options: Options) -> Iterator[list[Result]]:
        """For each request, in order, a result for each question. It may read a bounded number of requests ahead.

        If `options.embeds`, that is one result with an embedding. A row's fault is a result
        with an error. Any other fault is raised.
        """

    def count_tokens(self, request: Request, options: Options) -> int:
        """The length of the request's prompts, images included."""
