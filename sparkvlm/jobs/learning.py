"""`sparkvlm learn`: matches labels to an input's documents, and reads those on this machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sparkvlm.backends.cluster import THIS_MACHINE, WorkerContext
from sparkvlm.core.request import Request, Result
from sparkvlm.images.reader import sources_in
from sparkvlm.jobs.columns import PAGE
from sparkvlm.jobs.config import JobConfig
from sparkvlm.jobs.inputs.headers import plain
from sparkvlm.jobs.inputs.table import IMAGE, Table
from sparkvlm.jobs.labels import Label, Labels
from sparkvlm.jobs.outputs import Row


def labelled_rows(
    table: Table, config: JobConfig, labels: str, key: Sequence[str], tell: Callable[[str], object]
) -> list[Label]:
    """The labels that match one of the input's rows."""
    access = config.task.reader.access
    rows = ({**row, PAGE: None} for split in table.splits for row in split.rows(access))
    found = Labels(labels, key).matched(rows)
    if not any(label.rows for label in found):
        raise ValueError(f"No label's key is in the input; one is {next(map(str, found), '')!r}. Check --key.")
    if unmatched := [str(label) for label in found if not label.rows]:
        tell(f"{len(unmatched)} label(s) match no document of the input, such as {unmatched[0]}.")
    return [label for label in found if label.rows]


def cells_for(names: Sequence[str], label: Label) -> Row:
    """The label's cells, under those names. The review page and `run` put `answer` before a name that is taken."""
    cells = {plain(column): cell for column, cell in label.cells.items()}
    found = {name: cells.get(plain(f"answer_{name}"), cells.get(plain(name))) for name in names}
    return {name: cell for name, cell in found.items() if cell is not None}


def answered(config: JobConfig, labels: Sequence[Label]) -> Iterator[Result]:
    rows: Iterator[tuple[Any, list[Request]]] = (
        (None, [Request(None, sources_in(label.rows[0][IMAGE]))]) for label in labels
    )
    return (results[0] for _, results in config.deployed(THIS_MACHINE).answer(WorkerContext(), rows))
