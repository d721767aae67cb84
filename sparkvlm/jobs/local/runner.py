"""Runs a job without Spark. Its work list is an SQLite file, so that memory does not grow with the job."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pickle
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvlm.core.errors import RowError, WorkerDied
from sparkvlm.core.outcome import USAGE
from sparkvlm.core.process import ChildProcess
from sparkvlm.core.usage import Usage
from sparkvlm.jobs import cascade, journal, queries, steps
from sparkvlm.jobs.claim import SCRATCH, Claim, JobError, digest
from sparkvlm.jobs.columns import DONE, FINGERPRINT, PAGE, RETRY, TIME, VERSION, check_same_columns
from sparkvlm.jobs.guards import check_folder
from sparkvlm.jobs.job import EXAMPLES, Answers, Audit, Overlap, Step, WorkList
from sparkvlm.jobs.local.database import private_database
from sparkvlm.jobs.local.sink import LocalScratch, LocalSink, state_of
from sparkvlm.jobs.local.worker import Worker
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.stats import Tally

_TABLES = """
    CREATE TABLE listed (_job_key TEXT PRIMARY KEY, _job_version TEXT, split INTEGER);
    CREATE TABLE work (position INTEGER, _job_key TEXT, cells BLOB);
    CREATE INDEX by_position ON work (position, _job_key);
    CREATE TABLE output (_job_key TEXT, _job_version, page, micros, kind, error, filled, state, redo, file, number);
    CREATE INDEX output_by_key ON output (_job_key);
    CREATE TABLE step (_job_key TEXT, page, kind, error, tokens, output_tokens, requests, served_tokens, filled);
"""
_REVIEWED = queries.REVIEWED.format(input="input", output="output")


class LocalRunner:
    workers = 1
    _database: sqlite3.Connection
    _resume: bool

    def __init__(self, plan: Plan) -> None:
        self._plan, self._options, self.name = plan, plan.options, plan.parts
        self.identity = os.path.realpath(plan.parts)
        self._sink = LocalSink(Path(plan.parts), plan.schema, plan.table.key)
        self.claim = Claim(LocalScratch(Path(plan.parts)), self.name)
        self._worker, self._child = Worker.of(plan), ChildProcess()

    def check_output(self) -> None:
        check_folder(self.name, os.listdir(self.name) if os.path.isdir(self.name) else ())

    def is_interrupted(self) -> bool:
        return self._sink.folder.exists(journal.FOLDER)

    def recover(self) -> None:
        journal.finish(self._sink.folder)

    def has_rows(self) -> bool:
        try:
            return any(map(self._sink.count, self._sink.files()))
        except pa.ArrowInvalid:  # a damaged output can still be overwritten
            return True

    def fingerprints(self) -> Collection[str | None]:
        batches = (batch for file in self._sink.files() for batch in self._sink.batches(file, [FINGERPRINT]))
        return {fingerprint for batch in batches for fingerprint in batch[FINGERPRINT].unique().to_pylist()}

    def check_columns(self, amending: bool, key_is_recorded: bool) -> None:
        def types(schema: pa.Schema) -> dict[str, str]:
            return {item.name: _plain_type(item.type) for item in schema}

        found = self._sink.schema_of(self._sink.files()[0])
        check_same_columns(self.name, types(found), types(self._plan.schema), amending)

    @contextlib.contextmanager
    def stage(self, overwrite: bool) -> Iterator[WorkList]:
        self._plan.config.backend.verify()
        self._resume = not overwrite
        with private_database() as self._database, contextlib.closing(self._child):
            self._database.executescript(_TABLES)
            yield self._stage()

    def _stage(self) -> WorkList:
        table, database, access = self._plan.table, self._database, self._plan.reader.access
        try:
            for number, split in enumerate(table.splits):
                keys = ((key, version, number) for key, version in split.keys(table.key, access))
                database.executemany("INSERT INTO listed VALUES (?, ?, ?)", keys)
        except sqlite3.IntegrityError:
            raise ValueError(f"Two of the input's rows have the same {table.key}. Rename or remove one.") from None
        if self._resume:
            self._read_output()
        reasons = queries.REASONS.format(input="listed", output="output", join="LEFT", redo_doubled=0)
        database.executescript(f"CREATE TABLE input AS {reasons}; CREATE UNIQUE INDEX by_key ON input (_job_key);")
        pending = "FROM input WHERE _job_reason IS NOT NULL"
        database.create_function("position", 1, lambda key: int(digest(key), 16) >> 1)
        database.executescript(
            f"CREATE TABLE picked AS SELECT _job_key, split, position(_job_key) AS position {pending} "
            f"ORDER BY position LIMIT {self._options.sample or -1}; CREATE INDEX picked_by_key ON picked (_job_key);"
        )
        copy = "INSERT INTO work SELECT position, _job_key, ? FROM picked WHERE _job_key = ?"
        for (number,) in database.execute("SELECT DISTINCT split FROM picked").fetchall():
            for row in table.splits[number].rows(access):
                database.execute(copy, (pickle.dumps(row), row[table.key]))
        database.commit()
        if self._value("COUNT(*) FROM work") != self._value("COUNT(*) FROM picked"):
            raise JobError("A file of the input changed while it was being read. Run the job again.")
        written = self._value("COUNT(DISTINCT _job_key) FROM output")
        gone = written - self._value("COUNT(_job_stale) FROM input")
        return WorkList(
            self._value("COUNT(*) FROM input"),
            self._value(f"COUNT(*) {pending}"),
            self._value("COALESCE(MAX(micros), 0) FROM output"),
            Overlap(written, gone, self._gone_keys),
        )

    def _gone_keys(self) -> list[str]:
        query = f"SELECT DISTINCT _job_key FROM ({_REVIEWED}) WHERE gone = 1 LIMIT {EXAMPLES}"
        return [key for (key,) in self._database.execute(query)]

    def start(self, fingerprint: str, resuming: bool) -> Usage:
        plan, spent = cascade.fitted(self._plan, fingerprint, resuming)
        self._worker = Worker.of(plan)
        return spent

    def prepare(self) -> int:
        return self._mend("stale = 1") if self._resume else 0

    def prune(self) -> None:
        self._read_output()
        self._mend("gone = 1")

    def _mend(self, unwanted: str) -> int:
        """Drop those rows, and record first versions. Return how many were recorded."""
        database = self._database
        database.executescript(
            f"DROP TABLE IF EXISTS changes; CREATE TABLE changes AS SELECT file, number, first_version FROM "
            f"({_REVIEWED}) WHERE {unwanted} OR first_version IS NOT NULL; CREATE INDEX by_file ON changes (file);"
        )
        for file in self._sink.files():
            self.claim.check()
            changes = dict(database.execute("SELECT number, first_version FROM changes WHERE file = ?", [file]))
            dropped = [number for number, version in changes.items() if version is None]
            self._sink.mend(file, dropped, {number: v for number, v in changes.items() if v is not None})
        if self._value("COUNT(*) FROM changes"):
            self._read_output()
        return self._value("COUNT(first_version) FROM changes")

    def next_step(self, after: int, keys: int) -> Step:
        query = "SELECT MAX(position), COUNT(*) FROM (SELECT position FROM work WHERE position > ? ORDER BY 1 LIMIT ?)"
        return Step(after, *self._database.execute(query, (after, keys)).fetchone())

    def answer(self, step: Step, fingerprint: str, micros: int, error: RowError | None, spent: Usage) -> Answers:
        folder = f"{SCRATCH}/{self.claim.name(f'step{micros}')}"
        (path := Path(self.name) / folder).mkdir()
        query = "SELECT cells FROM work WHERE position > ? AND position <= ? ORDER BY position"
        try:
            with contextlib.closing(self._database.execute(query, (step.after, step.last))) as found:
                rows = (pickle.loads(cells) for (cells,) in found)
                self._child.call(replace(self._worker, spent=spent).write, rows, fingerprint, micros, error, path)
        except MemoryError as exhausted:
            raise WorkerDied(str(exhausted)) from exhausted
        self._read_step(folder)
        if (count := self._value("COUNT(DISTINCT _job_key) FROM step")) < step.keys:
            raise steps.lost_rows(step, count)
        tallies = self._database.execute(
            f"SELECT kind, _job_reason <> '{queries.AGAIN}', COUNT(*), SUM(tokens), SUM(output_tokens), MAX(error),"
            " SUM(requests), SUM(served_tokens) FROM step JOIN input USING (_job_key) GROUP BY 1, 2"
        )
        return Answers(list(itertools.starmap(Tally, tallies)), functools.partial(self._commit, folder))

    def _commit(self, folder: str, clear: bool) -> int:
        """A key is committed once in a job, so what `output` says of it still holds."""
        self._read_step(folder)
        sink, lines = self._sink, "(SELECT * FROM step JOIN input USING (_job_key))"
        query = queries.KEPT.format(input=lines, output="output", redoing=int(self._options.redoes))
        kept = pa.array([key for (key,) in self._database.execute(query)], pa.string())
        homes = defaultdict(set)
        for key, file in self._database.execute(
            "SELECT DISTINCT _job_key, file FROM step JOIN output USING (_job_key)"
        ):
            homes[key].add(file)
        files = {state: f"{folder}/{state}" for state in (DONE, RETRY) if sink.count(f"{folder}/{state}")}
        self.claim.check()
        if clear:
            sink.overwrite(files)
        elif homes:
            rows, key = {state: sink.read(file) for state, file in files.items()}, self._plan.table.key
            sink.replace({state: new.filter(pc.invert(pc.is_in(new[key], kept))) for state, new in rows.items()}, homes)
        else:
            for state, file in files.items():
                sink.add(file, state)
        sink.folder.delete(folder)
        return len(kept)

    def check_workers(self, step: Step) -> None:
        self._child.call(self._worker.check)

    def audit(self, started: int) -> Audit:
        self._read_output()
        audit = queries.AUDIT.format(input="input", output="output", started=started)
        missing, doubled = self._database.execute(audit).fetchone()
        tallies = self._database.execute("SELECT kind, 1, COUNT(*), 0, 0, MAX(error) FROM output GROUP BY kind")
        return Audit(missing, doubled, list(itertools.starmap(Tally, tallies)))

    def _read_step(self, folder: str) -> None:
        served = [name for name in USAGE if name in self._plan.config.backend.columns]
        names = [self._plan.table.key, PAGE, "error_kind", "error", "prompt_tokens", "output_tokens", *served]
        insert = f"INSERT INTO step VALUES (?, ?, ?, ?, ?, ?, {'?, ?' if served else '0, 0'}, ?)"
        self._database.execute("DELETE FROM step")
        for state in DONE, RETRY:
            for batch in self._batches(f"{folder}/{state}", names):
                self._database.executemany(insert, _tuples(batch))

    def _batches(self, file: str, names: list[str]) -> Iterator[pa.Table]:
        """Those columns, and then `filled` as jobs/queries.py has it."""
        questions = list(
            {item.question: item.name for item in reversed(self._plan.config.outputs) if item.question}.values()
        )
        for batch in self._sink.batches(file, [*names, *questions]):
            filled = np.zeros(len(batch), np.int64)
            for at, name in enumerate(questions):
                filled |= np.array(batch[name].is_valid(), np.int64) << (at % queries.BITS)
            yield batch.select(names).append_column("filled", pa.array(filled))

    def _read_output(self) -> None:
        self._database.execute("DELETE FROM output")
        kinds = self._options.redo
        names = [self._plan.table.key, VERSION, PAGE, TIME, "error_kind", "error", "finish_reason"]
        for file in self._sink.files():
            state, numbers = state_of(file), itertools.count()
            for batch in self._batches(file, names):
                batch = batch.set_column(names.index(TIME), TIME, batch[TIME].cast(pa.int64()).fill_null(0))
                lines = (
                    (*cells, kind, error, filled, state, kind in kinds or ("cut_off" in kinds and reason == "length"))
                    for *cells, kind, error, reason, filled in _tuples(batch)
                )
                self._database.executemany(
                    "INSERT INTO output VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    ((*line, file, next(numbers)) for line in lines),
                )

    def _value(self, query: str) -> int:
        return self._database.execute(f"SELECT {query}").fetchone()[0]


def _tuples(batch: pa.Table) -> Iterator[tuple[object, ...]]:
    return zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _plain_type(kind: pa.DataType) -> str:
    """Without what differs between Spark's files and ours: units of time, and items' names and nullability."""
    if pa.types.is_struct(kind):
        return f"struct<{','.join(f'{item.name}:{_plain_type(item.type)}' for item in kind)}>"
    if pa.types.is_map(kind):
        return f"map<{_plain_type(kind.item_type)}>"
    if pa.types.is_list(kind):
        return f"array<{_plain_type(kind.value_type)}>"
    return "timestamp" if pa.types.is_timestamp(kind) else str(kind)
