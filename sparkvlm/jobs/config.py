"""A job's configuration: a task, who answers it, and the columns that it reads and writes.

The stages, the column function and the command each call `configure`, and their workers each call `answer`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sparkvlm.backends import answers
from sparkvlm.backends.cluster import Cluster, WorkerContext
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.core.piece import Cell
from sparkvlm.core.prefetch import map_grouped
from sparkvlm.core.request import Request, Result
from sparkvlm.questions import templates
from sparkvlm.questions.cells import cell_to_text
from sparkvlm.questions.choices import Choices, choices_in
from sparkvlm.tasks.columns import OutputColumn
from sparkvlm.tasks.task import Task

K = TypeVar("K")
# From the task, whether rows bring their own choices, and the backend's optional columns, to the output's columns.
ColumnLayout = Callable[[Task, bool, Sequence[str]], list[OutputColumn]]


@dataclass(frozen=True)
class JobConfig:
    backend: Descriptor
    task: Task
    row_choices: bool  # whether each row may bring its own choices
    fields: Sequence[str]  # the input's columns that the prompts read
    outputs: Sequence[OutputColumn]
    allows_markup: bool = False  # whether a row's text may be a whole conversation in markup, as in Spark NLP
    tally_file: str | None = None  # gets a byte for each finished row, for a progress bar on the same machine

    def deployed(self, cluster: Cluster) -> JobConfig:
        return replace(self, backend=self.backend.deployed(cluster))

    def settings(self, options: dict[str, Any]) -> dict[str, Any]:
        """The settings in a run's fingerprint: those options, and what the task and the backend add to them."""
        return {**self.task.as_recorded(options), **self.backend.settings(), **self.backend.task_settings(self.task)}

    def request(
        self,
        text: str | None,
        images: Sequence[object],
        cells: Sequence[object] = (),
        choices: Iterable[str] | str | None = None,
        origin: str | None = None,
    ) -> Request:
        """From a row of the input. `cells` are its values for `fields`."""
        values = dict(zip(self.fields, map(cell_to_text, cells), strict=True))
        text = templates.own_text(text, values)
        fixed: Choices | None = getattr(self.task, "choices", None)
        return Request(
            Cell(text) if isinstance(text, str) and not self.allows_markup else text,
            images,
            values=values,
            choices=choices_in(choices, fixed) if self.row_choices else None,
            origin=origin,
        )

    def answer(
        self, context: WorkerContext, rows: Iterable[tuple[K, Sequence[Request]]]
    ) -> Iterator[tuple[K, list[Result]]]:
        """Answer each row's requests, in order and in one batch. With nothing to ask, no model is loaded.

        Whatever comes with a row's requests comes back with its results.
        """
        backend = functools.cache(functools.partial(self.backend.open, context))
        for row in map_grouped(lambda requests: answers.answer(backend(), self.task, requests), rows):
            if self.tally_file:
                with open(self.tally_file, "ab") as tally:
                    tally.write(b".")
            yield row

    def cells(self, results: Sequence[Result]) -> dict[str, Any]:
        """A row's value in each output column, from its first result."""
        return {column.name: column.value(results[0]) if results else None for column in self.outputs}

    def rows(self, results: Sequence[Result]) -> list[dict[str, Any]]:
        """The cells of the output rows that an input row gives. There is one, unless the task has a `row_number`."""
        return [self.cells([part]) for part in results[0].payload] if self.task.row_number else [self.cells(results)]


def configure(
    backend: Descriptor,
    keywords: Mapping[str, Any],
    layout: ColumnLayout,
    *,
    task_type: type[Task] | None = None,
    row_choices: bool = False,
    allows_markup: bool = False,
) -> JobConfig:
    """Check everything that can be checked before a job starts. By default the task is the backend's first."""
    task = backend.task(keywords, task_type)
    task.check(row_choices)
    backend.check(task, row_choices)
    fields = list(dict.fromkeys([*task.prompt_fields(row_choices), *backend.prompt_fields(row_choices)]))
    return JobConfig(backend, task, row_choices, fields, layout(task, row_choices, backend.columns), allows_markup)
