"""Answers a step in the child process, which keeps the model from one step to the next."""

from __future__ import annotations

import contextlib
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvlm.backends.handles import Handle, WorkerContext
from sparkvlm.backends.local import info_of
from sparkvlm.backends.model import Model
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core import hardware
from sparkvlm.core.errors import TRANSIENT_ERRORS, RowError
from sparkvlm.core.protocols import Backend, ModelInfo
from sparkvlm.core.request import Request, Result, failure
from sparkvlm.core.usage import Usage
from sparkvlm.images import pages
from sparkvlm.images.picture import harmless_image
from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import Access
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import DONE, FINGERPRINT, PAGE, RETRY, TIME, VERSION
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Row, Split, Table, any_documents
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.rows import InputRow, RowAdapter, sources_in
from sparkvlm.questions.cells import from_text

_GROUP_ROWS = 4096
_models: dict[str, Model] = {}


class Place(NamedTuple):
    split: int
    key: str
    page: int  # among the key's rows, from 0


def _page_count(reader: Reader, source: object) -> int:
    try:
        return len(reader.document(source).pages)
    except RowError:  # which is one row
        return 1


@dataclass(frozen=True)
class _LocalHandle:
    bundle: Bundle
    engine: str
    device: str

    def backend(self, seat: WorkerContext) -> Backend:
        if (key := self.bundle.manifest.digest) not in _models:
            _models[key] = Model(self.bundle, self.engine, self.device, hardware.cores())
        return _models[key]._backend

    def info(self, result: Result) -> ModelInfo:
        return info_of(self.bundle.manifest, self.engine, self.device)


@dataclass(frozen=True)
class Worker:
    handle: Handle
    adapter: RowAdapter
    reader: Reader | None  # None for decoded pixels
    key: str
    columns: Sequence[str]
    fields: Sequence[tuple[str, str]]
    choices_column: str | None
    schema: pa.Schema
    spent: Usage = field(default_factory=Usage)

    @classmethod
    def of(cls, plan: Plan, bundle_of: Callable[[ModelSpec], Bundle] = ModelSpec.bundle) -> Worker:
        table = plan.table
        handle = plan.spec.handle(lambda spec: _LocalHandle(bundle_of(spec), spec.engine, spec.loading.device), 1)
        reader, fields, choices = plan.reader if table.has_files else None, plan.fields, plan.choices_column
        return cls(handle, plan.adapter, reader, table.key, table.columns, fields, choices, plan.schema)

    def write(self, staged: Iterator[Row], fingerprint: str, micros: int, error: RowError | None, folder: Path) -> None:
        """Write the step's rows to a file in `folder` for each state. A key's rows share a state."""
        rows = self._failed(staged, error) if error else self._answered(staged)
        waiting: dict[str, list[Row]] = {DONE: [], RETRY: []}
        with contextlib.ExitStack() as stack:
            writers = {state: stack.enter_context(pq.ParquetWriter(folder / state, self.schema)) for state in waiting}

            def flush(least: int) -> None:
                for state, some in waiting.items():
                    if len(some) >= least:
                        writers[state].write_table(pa.Table.from_pylist(some, self.schema))
                        some.clear()

            for _, group in itertools.groupby(rows, lambda row: row[self.key]):
                of_key = [{**row, FINGERPRINT: fingerprint, TIME: micros} for row in group]
                waiting[RETRY if any(row["error_kind"] in TRANSIENT_ERRORS for row in of_key) else DONE] += of_key
                flush(_GROUP_ROWS)
            flush(1)

    def check(self) -> None:
        row = InputRow([Request(None, [harmless_image()])], ["a"] * len(self.fields), ["a", "b"])
        list(replace(self.adapter, tally_file=None).answer(self._model, [row]))

    def pick(self, table: Table, access: Access, count: int) -> list[Place]:
        """That many of the output's rows, uniformly. Where there may be documents, their pages must be counted."""
        paged = self.reader and self.reader.paging.mode == "each" and table.has_documents

        def places(number: int, split: Split) -> Iterator[Place]:
            if not (paged and self.reader):
                yield from (Place(number, key, 0) for key, _ in split.keys(self.key, access))
                return
            for row in split.rows(access):
                is_single = isinstance(row[IMAGE], str) and not any_documents([row[IMAGE]])
                length = 1 if is_single else _page_count(self.reader, row[IMAGE])
                yield from (Place(number, row[self.key], at) for at in range(length))

        every = itertools.chain.from_iterable(itertools.starmap(places, enumerate(table.splits)))
        # By another hash than the job's own order, so that `--sample` shows rows that the fit did not favour.
        return heapq.nsmallest(count, every, lambda place: digest(f"fit {place.page} {place.key}"))

    def sample(self, table: Table, access: Access, places: Sequence[Place]) -> list[list[Result]]:
        picked = defaultdict(list)
        for place in sorted(places):
            picked[place.key].append(place.page)
        splits = (table.splits[number] for number in sorted({place.split for place in places}))
        rows = (row for split in splits for row in split.rows(access) if row[self.key] in picked)
        inputs = (self._input(row, images) for row, _, images in self._images(rows, picked))
        return [row.results for row in self.adapter.answer(self._model, inputs)]

    def _kept(self, row: Row) -> dict[str, Any]:
        return {name: row[name] for name in (*self.columns, VERSION)}

    def _failed(self, rows: Iterable[Row], error: RowError) -> Iterator[Row]:
        return ({**self._kept(row), **self.adapter.answered([], [failure(error)]).columns} for row in rows)

    def _answered(self, rows: Iterable[Row]) -> Iterator[Row]:
        in_flight: deque[Row] = deque()

        def inputs() -> Iterator[InputRow]:
            for row, page, images in self._images(rows):
                in_flight.append({**self._kept(row), PAGE: page})
                yield self._input(row, images)

        return ({**in_flight.popleft(), **row.columns} for row in self.adapter.answer(self._model, inputs()))

    def _input(self, row: Row, images: list[object]) -> InputRow:
        values = [from_text(row[column], kind) for column, kind in self.fields]
        return InputRow([Request(row[PROMPT], images)], values, row.get(self.choices_column or ""))

    def _images(
        self, rows: Iterable[Row], picked: Mapping[str, Sequence[int]] | None = None
    ) -> Iterator[tuple[Row, int | None, list[object]]]:
        if (reader := self.reader) is None:
            yield from ((row, None, sources_in(row[IMAGE])) for row in rows)
            return
        locating: deque[Row] = deque()

        def cells() -> Iterator[list[object]]:
            for row in rows:
                locating.append(row)
                yield sources_in(row[IMAGE])

        for located in pages.locate(reader, cells()):
            if picked and reader.paging.mode == "each":
                first, *later = (located[min(at, len(located) - 1)] for at in picked[locating[0][self.key]])
                located = [replace(first, data=located[0].data), *later]
            row, rendered = locating.popleft(), pages.render(reader, located)
            if reader.paging.mode == "each":
                yield from ((row, page.number, [page.source]) for page in rendered)
            else:
                yield row, None, [page.source for page in rendered]

    def _model(self) -> Model:
        return Model._of(self.handle.backend(WorkerContext(spent=self.spent)))
