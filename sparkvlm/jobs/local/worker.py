"""Answers a step in the child process, which keeps the model from one step to the next."""

from __future__ import annotations

import contextlib
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvlm.backends.cluster import WorkerContext
from sparkvlm.core.errors import TRANSIENT_ERRORS, RowError
from sparkvlm.core.request import Request, Result, failure
from sparkvlm.core.usage import Usage
from sparkvlm.images import pages
from sparkvlm.images.picture import harmless_image
from sparkvlm.images.reader import Reader, sources_in
from sparkvlm.images.sources import Access
from sparkvlm.images.video.video import Video
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import DONE, FINGERPRINT, PAGE, RETRY, TIME, VERSION
from sparkvlm.jobs.config import JobConfig
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Row, Split, Table, any_documents
from sparkvlm.jobs.plan import Plan
from sparkvlm.questions.cells import from_text

_GROUP_ROWS = 4096
_RUN_ROWS = 256  # of one key, such as a long video, that are held as Python's objects


class Place(NamedTuple):
    split: int
    key: str
    page: int  # among the key's rows, from 0


def page_times(reader: Reader, source: object) -> list[float | None]:
    """For each of the source's rows, its time if it is a video's frame."""
    if isinstance(source, str) and not any_documents([source]):
        return [None]
    try:
        if isinstance(document := reader.document(source), Video):
            return [frame.seconds for frame in document.frames.values()]
        return [None] * len(document.pages)
    except RowError:  # which is one row
        return [None]


@dataclass(frozen=True)
class Worker:
    config: JobConfig  # deployed
    reader: Reader | None  # None for decoded pixels
    key: str
    columns: Sequence[str]
    fields: Sequence[tuple[str, str]]
    choices_column: str | None
    schema: pa.Schema
    spent: Usage = field(default_factory=Usage)
    seconds_column: str | None = None

    @classmethod
    def of(cls, plan: Plan) -> Worker:
        table, config = plan.table, plan.config.deployed(plan.cluster)
        reader = plan.reader if table.has_files else None
        columns = table.key, table.columns, plan.fields, plan.choices_column
        return cls(config, reader, *columns, plan.schema, seconds_column=plan.seconds_column)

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
                of_key, packed, state = list[Row](), [], DONE
                for row in group:
                    state = RETRY if row["error_kind"] in TRANSIENT_ERRORS else state
                    of_key.append({**row, FINGERPRINT: fingerprint, TIME: micros})
                    if len(of_key) == _RUN_ROWS:
                        packed.append(pa.Table.from_pylist(of_key, self.schema))
                        of_key = []
                for table in packed:
                    writers[state].write_table(table)
                waiting[state] += of_key
                flush(_GROUP_ROWS)
            flush(1)

    def check(self) -> None:
        request = self.config.request(None, [harmless_image()], ["a"] * len(self.fields), ["a", "b"])
        list(replace(self.config, tally_file=None).answer(self._context, [(None, [request])]))

    def pick(self, table: Table, access: Access, count: int) -> list[Place]:
        """A uniform sample of the rows that the output will have. A document has one for each page."""
        paged = self.reader and self.reader.paging.mode == "each" and table.has_documents

        def places(number: int, split: Split) -> Iterator[Place]:
            if not (paged and self.reader):
                yield from (Place(number, key, 0) for key, _ in split.keys(self.key, access))
                return
            for row in split.rows(access):
                count = len(page_times(self.reader, row[IMAGE]))
                yield from (Place(number, row[self.key], at) for at in range(count))

        every = itertools.chain.from_iterable(itertools.starmap(places, enumerate(table.splits)))
        # The job orders its rows by another hash, so `--sample` does not show the rows that the fit saw.
        return heapq.nsmallest(count, every, lambda place: digest(f"fit {place.page} {place.key}"))

    def sample(self, table: Table, access: Access, places: Sequence[Place]) -> list[list[Result]]:
        picked = defaultdict(list)
        for place in sorted(places):
            picked[place.key].append(place.page)
        splits = (table.splits[number] for number in sorted({place.split for place in places}))
        rows = (row for split in splits for row in split.rows(access) if row[self.key] in picked)
        asked = ((None, [self._request(row, images)]) for row, _, images in self._images(rows, picked))
        return [results for _, results in self.config.answer(self._context, asked)]

    @property
    def _context(self) -> WorkerContext:
        return WorkerContext(spent=self.spent)

    def _kept(self, row: Row) -> dict[str, Any]:
        return {name: row[name] for name in (*self.columns, VERSION)}

    def _failed(self, rows: Iterable[Row], error: RowError) -> Iterator[Row]:
        return ({**self._kept(row), **self.config.cells([failure(error)])} for row in rows)

    def _answered(self, rows: Iterable[Row]) -> Iterator[Row]:
        found = self._images(rows)
        asked = (({**self._kept(row), **page}, [self._request(row, images)]) for row, page, images in found)
        answered = self.config.answer(self._context, asked)
        return ({**kept, **cells} for kept, results in answered for cells in self.config.rows(results))

    def _request(self, row: Row, images: list[object]) -> Request:
        cells = [from_text(row[column], kind) for column, kind in self.fields]
        return self.config.request(row[PROMPT], images, cells, row.get(self.choices_column or ""))

    def _place(self, page: pages.PageRecord) -> Row:
        return {PAGE: page.number, **({self.seconds_column: page.seconds} if self.seconds_column else {})}

    def _images(
        self, rows: Iterable[Row], picked: Mapping[str, Sequence[int]] | None = None
    ) -> Iterator[tuple[Row, Row, list[object]]]:
        if (reader := self.reader) is None:
            yield from ((row, {PAGE: None}, sources_in(row[IMAGE])) for row in rows)
            return
        locating: deque[Row] = deque()

        def cells() -> Iterator[list[object]]:
            for row in rows:
                locating.append(row)
                yield sources_in(row[IMAGE])

        for located in pages.locate(reader, cells()):
            if picked and reader.paging.mode == "each":
                first, *later = (located[min(at, len(located) - 1)] for at in picked[locating[0][self.key]])
                located = [replace(first, data=located[0].data, reference=located[0].reference), *later]
            row, rendered = locating.popleft(), pages.render(reader, located)
            if reader.paging.mode == "each":
                yield from ((row, self._place(page), [page.source]) for page in rendered)
            else:
                yield row, {PAGE: None}, [page.source for page in rendered]
