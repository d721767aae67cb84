"""Runs a job without Spark. Its work list is an SQLite file, so that memory does not grow with the job."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import shutil
import socket
import sqlite3
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvlm.backends.endpoint.spec import endpoints_in
from sparkvlm.bundles.cache import cache_folder
from sparkvlm.core.errors import RowError, WorkerDied
from sparkvlm.core.outcome import USAGE
from sparkvlm.core.process import ChildProcess
from sparkvlm.core.usage import Usage
from sparkvlm.jobs import queries, steps
from sparkvlm.jobs.claim import Claim, JobError, digest
from sparkvlm.jobs.columns import DONE, PAGE, RETRY, STAMP, TIME, VERSION, check_same_columns
from sparkvlm.jobs.local.sink import LocalScratch, LocalSink
from sparkvlm.jobs.local.worker import Worker
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.stats import Tally
from sparkvlm.jobs.steps import Audit, Step, WorkList

_TABLES = """
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    CREATE TABLE listed (_job_key TEXT PRIMARY KEY, _job_version TEXT, split INTEGER);
    CREATE TABLE work (position INTEGER, _job_key TEXT, cells BLOB);
    CREATE INDEX by_position ON work (position, _job_key);
    CREATE TABLE output (_job_key, _job_version, page, micros, kind, error, state, redo, file, number);
    CREATE TABLE step (_job_key, kind, error, prompt_tokens, output_tokens, requests, tokens);
"""


class LocalRunner:
    workers = 1
    _database: sqlite3.Connection

    def __init__(self, plan: Plan) -> None:
        self._plan, self.name = plan, plan.parts
        self.identity = os.path.realpath(plan.parts)
        self._scratch, self._sink = LocalScratch(Path(plan.parts)), LocalSink(Path(plan.parts), plan.schema)
        self.claim = Claim(self._scratch, self.name)
        # On a local disk, which the output may not be, and where the next run finds what a killed one left.
        name, cache = digest(f"{socket.gethostname()} {self.identity}"), cache_folder()
        read_only = cache.exists() and not os.access(cache, os.W_OK)
        self._folder = Path(tempfile.gettempdir()) / f"sparkvlm-{name}" if read_only else cache / "jobs" / name
        self._worker, self._work_list = Worker.of(plan), self._folder / "work.db"
        self._child = ChildProcess()

    def stamps(self, overwrite: bool) -> Collection[str | None]:
        files = [] if overwrite else self._sink.files()
        batches = (batch for path in files for batch in self._sink.batches(path, [STAMP]))
        return {stamp for batch in batches for stamp in batch[STAMP].unique().to_pylist()}

    def check_columns(self, amending: bool) -> None:
        def types(schema: pa.Schema) -> dict[str, str]:
            return {item.name: _plain_type(item.type) for item in schema}

        found = pq.read_schema(self._sink.files()[0])
        check_same_columns(self.name, types(found), types(self._plan.schema), amending)

    @contextlib.contextmanager
    def stage(self, resume: bool) -> Iterator[WorkList]:
        for endpoint in endpoints_in(self._plan.spec):
            endpoint.verify()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True, mode=0o700)
        try:
            with contextlib.closing(sqlite3.connect(self._work_list)) as self._database:
                self._database.executescript(_TABLES)
                yield self._stage(resume)
        finally:
            self._child.close()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _stage(self, resume: bool) -> WorkList:
        table, database, access = self._plan.table, self._database, self._plan.reader.access
        try:
            for number, split in enumerate(table.splits):
                keys = ((key, version, number) for key, version in split.keys(table.key, access))
                database.executemany("INSERT INTO listed VALUES (?, ?, ?)", keys)
        except sqlite3.IntegrityError:
            raise ValueError(f"Two of the input's rows have the same {table.key}. Rename or remove one.") from None
        if resume:
            self._read_output()
        reasons = queries.REASONS.format(input="listed", output="output", redo_doubled=0)
        database.executescript(f"CREATE TABLE input AS {reasons}; CREATE UNIQUE INDEX by_key ON input (_job_key);")
        pending = "FROM input WHERE _job_reason IS NOT NULL"
        database.create_function("position", 1, lambda key: int(digest(key), 16) >> 1)
        database.executescript(
            f"CREATE TABLE picked AS SELECT _job_key, split, position(_job_key) AS position {pending} "
            f"ORDER BY position LIMIT {self._plan.sample or -1}; CREATE INDEX picked_by_key ON picked (_job_key);"
        )
        copy = "INSERT INTO work SELECT position, _job_key, ? FROM picked WHERE _job_key = ?"
        for (number,) in database.execute("SELECT DISTINCT split FROM picked").fetchall():
            for row in table.splits[number].rows(access):
                database.execute(copy, (pickle.dumps(row), row[table.key]))
        database.commit()
        work = WorkList(
            *map(self._value, ("COUNT(*) FROM input", f"COUNT(*) {pending}", "COALESCE(MAX(micros), 0) FROM output"))
        )
        if self._value("COUNT(*) FROM work") != self._value("COUNT(*) FROM picked"):
            raise JobError("A file of the input changed while it was being read. Run the job again.")
        return work

    def prepare(self, clear: bool) -> None:
        if clear:
            self._sink.clear()

    def next_step(self, after: int, keys: int) -> Step:
        query = "SELECT MAX(position), COUNT(*) FROM (SELECT position FROM work WHERE position > ? ORDER BY 1 LIMIT ?)"
        return Step(after, *self._database.execute(query, (after, keys)).fetchone())

    def commit(self, step: Step, stamp: str, micros: int, error: RowError | None, spent: Usage) -> Sequence[Tally]:
        database, folder = self._database, self._scratch.folder / self.claim.name("step")
        folder.mkdir(exist_ok=True)
        try:
            self._child.call(
                replace(self._worker, spent=spent).write, self._work_list, step, stamp, micros, error, folder
            )
        except MemoryError as exhausted:
            raise WorkerDied(str(exhausted)) from exhausted
        database.execute("DELETE FROM step")
        served = [name for name in USAGE if name in self._plan.spec.columns]
        for state in DONE, RETRY:
            names = [self._plan.table.key, "error_kind", "error", "prompt_tokens", "output_tokens", *served]
            for batch in self._sink.batches(folder / state, names):
                database.executemany(
                    f"INSERT INTO step VALUES (?, ?, ?, ?, ?, {'?, ?' if served else '0, 0'})", _tuples(batch)
                )
        database.commit()
        if (found := self._value("COUNT(DISTINCT _job_key) FROM step")) < step.keys:
            raise steps.lost_rows(step, found)
        self.claim.check()
        for state in DONE, RETRY:
            if pq.read_metadata(folder / state).num_rows:
                self._sink.add(folder / state, state)
        tallies = database.execute(
            f"SELECT kind, _job_reason <> '{queries.AGAIN}', COUNT(*), SUM(prompt_tokens), SUM(output_tokens),"
            " MAX(error), SUM(requests), SUM(tokens) FROM step JOIN input USING (_job_key) GROUP BY 1, 2"
        )
        return list(itertools.starmap(Tally, tallies))

    def check_workers(self, step: Step) -> None:
        self._child.call(self._worker.check)

    def finish(self, prune: bool, started: int) -> Audit:
        database, files = self._database, self._read_output()
        reviewed = queries.REVIEWED.format(input="input", output="output")
        database.executescript(
            f"CREATE TABLE dropped AS SELECT _job_key, gone, file, number FROM ({reviewed}) "
            f"WHERE stale = 1 OR gone * {int(prune)} = 1; CREATE INDEX by_file ON dropped (file);"
        )
        for path in files:
            self.claim.check()
            numbers = database.execute("SELECT number FROM dropped WHERE file = ?", [_file_name(path)])
            self._sink.remove_rows(path, [number for (number,) in numbers])
        if self._value("COUNT(*) FROM dropped"):
            self._read_output()
        audit = queries.AUDIT.format(input="input", output="output", started=started)
        missing, doubled = database.execute(audit).fetchone()
        tallies = database.execute("SELECT kind, 1, COUNT(*), 0, 0, MAX(error) FROM output GROUP BY kind")
        pruned = self._value("COUNT(DISTINCT _job_key) FROM dropped WHERE gone = 1") if prune else 0
        return Audit(missing, doubled, pruned, list(itertools.starmap(Tally, tallies)))

    def _read_output(self) -> list[Path]:
        self._database.execute("DELETE FROM output")
        files, kinds = self._sink.files(), self._plan.redo
        names = [self._plan.table.key, VERSION, PAGE, TIME, "error_kind", "error", "finish_reason"]
        for path in files:
            state, numbers = path.parent.name.partition("=")[2], itertools.count()
            for batch in self._sink.batches(path, names):
                batch = batch.set_column(names.index(TIME), TIME, batch[TIME].cast(pa.int64()).fill_null(0))
                lines = (
                    (*cells, kind, error, state, kind in kinds or ("cut_off" in kinds and reason == "length"))
                    for *cells, kind, error, reason in _tuples(batch)
                )
                self._database.executemany(
                    "INSERT INTO output VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    ((*line, _file_name(path), next(numbers)) for line in lines),
                )
        return files

    def _value(self, query: str) -> int:
        return self._database.execute(f"SELECT {query}").fetchone()[0]


def _file_name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def _tuples(batch: pa.Table) -> Iterator[tuple[object, ...]]:
    return zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _plain_type(kind: pa.DataType) -> str:
    """Less what differs between Spark's files and ours: units of time, and the names and nullability of items."""
    if pa.types.is_struct(kind):
        return f"struct<{','.join(f'{item.name}:{_plain_type(item.type)}' for item in kind)}>"
    if pa.types.is_map(kind):
        return f"map<{_plain_type(kind.item_type)}>"
    if pa.types.is_list(kind):
        return f"array<{_plain_type(kind.value_type)}>"
    return "timestamp" if pa.types.is_timestamp(kind) else str(kind)
