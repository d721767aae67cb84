"""`sparkvlm learn`: matches labels to an input's rows, and reads those on this machine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from sparkvlm.backends.cluster import THIS_MACHINE, WorkerContext
from sparkvlm.core.request import Request, Result
from sparkvlm.images.reader import Reader, sources_in
from sparkvlm.jobs.changed_images import LabelledImage, split_by_change
from sparkvlm.jobs.columns import PAGE, RESERVED
from sparkvlm.jobs.config import JobConfig
from sparkvlm.jobs.inputs.headers import plain
from sparkvlm.jobs.inputs.table import IMAGE, Table
from sparkvlm.jobs.labels import SOLE_NAMES, Label, Labels, added_to_output, columns_to_read
from sparkvlm.jobs.local.worker import Place, Worker, page_times
from sparkvlm.jobs.outputs import Row

_ORDER, _PLACE, _TIME = "_sparkvlm_order", "_sparkvlm_place", "sparkvlm_seconds"


def labelled_rows(
    table: Table, config: JobConfig, labels: str, key: Sequence[str], tell: Callable[[str], object]
) -> list[Label]:
    """The labels that match one of the input's rows."""
    access = config.task.reader.access
    rows = ({**row, PAGE: None} for split in table.splits for row in split.rows(access))
    found = _matched(rows, labels, key, tell)
    images = ((label, _first(label.rows[0][IMAGE]), None, None) for label in found)
    return _unchanged(found, images, config.task.reader, tell)


def _matched(rows: Iterable[Row], labels: str, key: Sequence[str], tell: Callable[[str], object]) -> list[Label]:
    found = Labels(labels, key, "input").matched(rows)
    if unmatched := [str(label) for label in found if not label.rows]:
        tell(f"{len(unmatched)} label(s) match no document of the input, such as {unmatched[0]}.")
    return [label for label in found if label.rows]


def _unchanged(
    labels: list[Label], images: Iterable[LabelledImage], reader: Reader, tell: Callable[[str], object]
) -> list[Label]:
    current, changed = split_by_change(labels, images, reader)
    if changed:
        tell(f"{len(changed)} label(s) are left out, since their image has changed, such as {changed[0]}.")
    return current


def _first(cell: Any) -> object:
    return next(iter(sources_in(cell)), None)


def cells_for(names: Sequence[str], label: Label) -> Row:
    """The label's cells, under those names. The review page and `run` put `answer` before a name that is taken."""
    found = {}
    for name in names:
        prefixed = [column for column in label.cells if plain(column) == plain(f"answer_{name}")]
        bare = [column for column in label.cells if plain(column) == plain(name)]
        columns = prefixed if prefixed and name.lower() in RESERVED else [*prefixed, *bare]
        if columns := columns_to_read(columns, [label.cells]):
            found[name] = label.cells[columns[0]]
    return found


def answered(config: JobConfig, labels: Sequence[Label]) -> Iterator[Result]:
    rows: Iterator[tuple[Any, list[Request]]] = (
        (None, [Request(None, sources_in(label.rows[0][IMAGE]))]) for label in labels
    )
    return (results[0] for _, results in config.deployed(THIS_MACHINE).answer(WorkerContext(), rows))


class LabelledImages:
    """An input's images and pages, as `sparkvlm run` makes rows of them, and the labels that match those."""

    def __init__(
        self, table: Table, reader: Reader, labels: str, key: Sequence[str], tell: Callable[[str], object]
    ) -> None:
        self._table, self._reader = table, reader
        rows = ({**row, _ORDER: order} for order, row in enumerate(self._rows()))
        found = sorted(_matched(rows, labels, key, tell), key=lambda label: label.rows[0][_ORDER])
        self._labels = _unchanged(found, self._images(found), reader, tell)

    def labels(self, column: str | None) -> list[tuple[Label, Any]]:
        """Those that have a cell in that column, each with its cell, in the input's order."""
        names = list(dict.fromkeys(name for label in self._labels for name in label.cells))
        wanted = [plain(column)] if column else SOLE_NAMES
        own = [name for name in names if name not in ("path", PAGE)]  # the page exports those beside a row_id
        found = [name for name in names if plain(name) in wanted] or (own if len(own) == 1 and not column else [])
        if not found:
            raise ValueError(
                f"The labels have no filled column {column or 'label or answer'}. "
                f"Name one with --label-col: {', '.join(names) or 'they have none'}."
            )
        found = columns_to_read(found, [label.cells for label in self._labels])
        if found == ["answer"] and not column and (added := added_to_output(names, self._table.columns)):
            raise ValueError(
                "The labels are a copy of an output, so their column answer may be the model's. "
                f"Name the column of right answers with --label-col: {', '.join([*found, *added])}."
            )
        by_place: dict[Place, tuple[Label, Any]] = {}
        for label, cell in ((one, one.cells[name]) for one in self._labels for name in found if name in one.cells):
            first, earlier = by_place.setdefault(label.rows[0][_PLACE], (label, cell))
            if cell != earlier:
                raise ValueError(f"{first} and {label} are the same row, with different labels. Remove one.")
        return list(by_place.values())

    def answered(self, config: JobConfig, labels: Sequence[Label], others: int) -> tuple[list[Result], list[Result]]:
        """The results of those labels' rows, and of a random sample of the other rows."""
        table, access = self._table, self._reader.access
        reader = self._reader if table.has_files else None
        worker = Worker(config.deployed(THIS_MACHINE), reader, table.key, table.columns, (), None, pa.schema([]))
        places = {label.rows[0][_PLACE] for label in labels}
        sample = [place for place in worker.pick(table, access, others + len(places)) if place not in places][:others]
        labelled, unlabelled = ([row[0] for row in worker.sample(table, access, [*some])] for some in (places, sample))
        return labelled, unlabelled

    def _images(self, labels: Sequence[Label]) -> Iterator[LabelledImage]:
        by_row = defaultdict(list)
        for label in labels:
            by_row[label.rows[0][_PLACE][:2]].append(label)
        for number in sorted({number for number, _ in by_row}):
            for row in self._table.splits[number].rows(self._reader.access):
                for label in by_row.get((number, row[self._table.key]), ()):
                    yield label, _first(row[IMAGE]), label.rows[0][PAGE], label.rows[0][_TIME]

    def _rows(self) -> Iterator[Row]:
        table, reader = self._table, self._reader
        is_paged = table.has_files and table.has_documents and reader.paging.mode == "each"
        for number, split in enumerate(table.splits):
            for row in split.rows(reader.access):
                columns = {name: row[name] for name in table.columns}  # so that no image is kept in memory
                for at, seconds in enumerate(page_times(reader, row[IMAGE]) if is_paged else [None]):
                    yield {**columns, PAGE: at + 1, _TIME: seconds, _PLACE: Place(number, row[table.key], at)}
