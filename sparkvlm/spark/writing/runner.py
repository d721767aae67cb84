"""Runs a job's steps on Spark."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, BinaryType, StructField, StructType

from sparkvlm.core.errors import TRANSIENT_ERRORS, RowError
from sparkvlm.core.usage import Usage
from sparkvlm.images.addresses import shown
from sparkvlm.jobs import journal, queries
from sparkvlm.jobs.claim import Claim
from sparkvlm.jobs.columns import BOOKKEEPING, DONE, FINGERPRINT, RETRY, STATE, TIME, VERSION, check_same_columns
from sparkvlm.jobs.job import EXAMPLES, Answers, Audit, Overlap, Step, WorkList
from sparkvlm.jobs.options import JobOptions
from sparkvlm.jobs.stats import Tally
from sparkvlm.spark import annotations as A
from sparkvlm.spark.files import files_of
from sparkvlm.spark.session import task_slots, temporary_view
from sparkvlm.spark.udf import sharing
from sparkvlm.spark.writing import failures
from sparkvlm.spark.writing.sinks import FIRST_VERSION, STALE, FileSink, MergeSink, Sink
from sparkvlm.spark.writing.sizes import in_few_tasks, in_one_task
from sparkvlm.spark.writing.step import StepRows
from sparkvlm.spark.writing.target import FILE, Target
from sparkvlm.spark.writing.work import Work
from sparkvlm.spark.writing.work_list import (
    CELLS,
    KEY,
    KEY_VERSION,
    POSITION,
    REASON,
    Staged,
    Stager,
    in_step,
    key_of,
)


class SparkRunner:
    _staged: Staged
    _overwriting: bool

    def __init__(self, target: Target, work: Work, options: JobOptions) -> None:
        self._target, self._work, self._options = target, work, options
        self._spark, self.name = target.spark, target.name
        self._slots = task_slots(target.spark)
        self._tasks = options.num_partitions or self._slots  # in a step
        self.workers = self._tasks or 1
        self._scratch = target.scratch
        self.claim = Claim(self._scratch, self.name)
        own = target.spark.createDataFrame([], ", ".join(map(" ".join, BOOKKEEPING.items()))).schema
        self._schema = StructType([StructField(c.name, c.dataType, True, c.metadata) for c in (*work.schema, *own)])
        self._views = contextlib.ExitStack()
        self._unused = False
        self._newest: int | None = None  # the latest time in the output, if it has rows to build on

    @property
    def identity(self) -> str:
        return self._target.identity

    def check_output(self) -> None:
        self._target.refresh()
        self._target.check_contents()
        if (existing := self._target.read()) is None:
            if self._target.is_path and self._target.format == "delta":  # before any scratch space is in its folder
                self._target.prepare(self._schema, False)
        elif FINGERPRINT not in existing.columns:
            raise ValueError(f"{self.name} was not written by sparkvlm.write, so it is left as it is. Write elsewhere.")

    def is_interrupted(self) -> bool:
        return bool(self._target.unfinished_commit())

    def recover(self) -> None:
        for path in self._target.unfinished_commit()[:1]:
            files_of(self._spark).in_folder(path.rpartition(f"/{journal.FOLDER}/")[0], journal.finish)
            self._target.refresh()

    def has_rows(self) -> bool:
        return (existing := self._target.read()) is not None and not existing.isEmpty()

    def fingerprints(self) -> Collection[str | None]:
        if (existing := self._target.read()) is None:
            return ()
        # Without groups, the shuffle has one partition. A set drops nulls, but not a struct that holds one.
        totals = F.collect_set(F.struct(FINGERPRINT)), F.coalesce(F.max(F.unix_micros(TIME)), F.lit(0))
        distinct, latest = self._target.table(self._schema).agg(*totals).collect()[0]
        found = [row[0] for row in distinct]
        self._newest = int(latest) if found else None
        # An empty output may change its schema.
        self._unused = not found and _types(existing.schema) != _types(self._schema)
        return found

    def check_columns(self, amending: bool, key_is_recorded: bool) -> None:
        existing = self._target.read()
        assert existing is not None
        found = {**dict.fromkeys(map(str.lower, self._work.required), "absent"), **_types(existing.schema)}
        check_same_columns(self.name, found, _types(self._schema), amending)
        try:
            _ = None if self._options.redo_where is None else self._output()[1].columns
        except AnalysisException as error:
            reason = str(error).partition(";")[0]
            raise ValueError(f"redo must be a condition on the columns of {self.name}: {reason}") from None
        if not key_is_recorded:
            self._check_key()

    def _check_key(self) -> None:
        """Formats 1 and 2 do not record it. Under a key with fewer columns, different rows would look like copies."""
        work, kinds = self._work, {item.name: item.dataType for item in self._schema}
        others = [name for name in work.kept if name not in work.key and isinstance(kinds[name], AtomicType)]
        others = [name for name in others if not isinstance(kinds[name], BinaryType)]
        if not others or others[0] in work.version:  # a longer key would begin with that column
            return
        done = self._target.table(self._schema).where(F.col(STATE) == DONE)
        rows = done.select(key_of(work.key), F.struct(*map(A.column, others)).alias("others")).distinct()
        if shared := rows.groupBy(KEY).count().where("count > 1").count():
            raise ValueError(
                f"In {self.name}, {shared:,} value(s) of the key ({', '.join(work.key)}) have several rows that "
                f"differ in {' or '.join(others)}, so it seems to have been written with a longer key. Pass that key. "
                "If this one is right, remove the rows with the earlier sparkvlm_time."
            )

    @contextlib.contextmanager
    def stage(self, overwrite: bool) -> Iterator[WorkList]:
        sharing.verify(self._spark, self._work.backends)
        self._overwriting = overwrite
        with self._views:
            compare = None if self._newest is None else self._compared
            work, stager = self._work, Stager(self._work.key, compare, self._keep, self._slots)
            if work.files:
                self._staged = stager.of_listing(work.files.listing())
            else:
                self._staged = stager.of_rows(work.input, self._options.sample)
            counts = self._staged.counts
            overlap = Overlap(counts.written, counts.gone, self._gone_keys)
            yield WorkList(counts.keys, counts.pending, self._newest or 0, overlap)

    def _compared(self, keys: DataFrame) -> DataFrame:
        redo_doubled = int(not self._target.holds_plain_files())
        output = in_few_tasks(self._output()[1], self._slots, F.col(KEY))
        found = self._query(queries.REASONS, keys, output, join="FULL", redo_doubled=redo_doubled)
        # A run without versions must not take a row's away.
        return found.withColumn(KEY_VERSION, F.coalesce(KEY_VERSION, "_job_last_version")).drop("_job_last_version")

    def _gone_keys(self) -> list[str]:
        keys = self._reviewed().where("gone = 1").select(f"{KEY}.*").distinct().limit(EXAMPLES).collect()
        return ["/".join(shown(str(cell)) for cell in key) for key in keys]

    def start(self, fingerprint: str, resuming: bool) -> Usage:
        return self._work.start(fingerprint, resuming)

    def prepare(self) -> int:
        if not (self._overwriting and self.has_rows()):  # otherwise it stays as it is until a step overwrites it
            self._target.prepare(self._schema, self._overwriting or self._unused)
        counts = self._staged.counts
        if self._newest is not None:
            flags = (F.col("stale") == 1).alias(STALE), F.col("first_version").alias(FIRST_VERSION)
            self._sink.mend(lambda: self._reviewed().select("_job_row.*", *flags), counts.stale, counts.unversioned)
        return counts.unversioned

    @functools.cached_property
    def _sink(self) -> Sink:
        kind = FileSink if self._target.holds_plain_files() else MergeSink
        return kind(self._target, self._work.key, self._schema, self.claim.check, self._keep)

    def next_step(self, after: int, keys: int) -> Step:
        positions = self._staged.rows.select(POSITION).where(F.col(POSITION) > after).orderBy(POSITION).limit(keys)
        last, count = positions.agg(F.max(POSITION), F.count(POSITION)).collect()[0]
        return Step(after, int(last or 0), int(count))

    def answer(self, step: Step, fingerprint: str, micros: int, error: RowError | None, spent: Usage) -> Answers:
        answering = self._step_rows(step, f"step{micros}")
        rows, tallies, replaces = answering.failed(error) if error else answering.answered(spent)
        count = sum(tally.rows for tally in tallies)

        def commit(clear: bool) -> int:
            new, kept = rows, 0
            if replaces and any(tally.error_kind for tally in tallies):
                keys = self._keep(f"kept{micros}", self._kept_keys(rows))
                new, kept = rows.join(keys, KEY, "left_anti"), keys.count()
            if not replaces:
                (self._sink.overwrite if clear else self._sink.append)(
                    self._with_bookkeeping(new, fingerprint, micros), count
                )
            elif kept < step.keys:
                self._sink.replace(self._with_bookkeeping(new, fingerprint, micros), count)
            answering.drop()
            return int(kept)

        return Answers(tallies, commit)

    def _kept_keys(self, rows: DataFrame) -> DataFrame:
        cells = (F.col("error_kind").alias("kind"), self._filled())
        lines = rows.select(KEY, REASON, self._page(), *cells)
        return self._query(queries.KEPT, lines, self._output()[1], redoing=int(self._options.redoes))

    def _with_bookkeeping(self, rows: DataFrame, fingerprint: str, micros: int) -> DataFrame:
        again = F.max(F.col("error_kind").isin(*TRANSIENT_ERRORS)).over(Window.partitionBy(KEY))
        return rows.select(
            *map(A.column, self._work.schema.names),
            F.lit(fingerprint).alias(FINGERPRINT),
            F.col(KEY_VERSION).alias(VERSION),
            F.timestamp_micros(F.lit(micros)).alias(TIME),
            F.when(again, RETRY).otherwise(DONE).alias(STATE),
        )

    def check_workers(self, step: Step) -> None:
        self._step_rows(step, "check").check_workers()

    def prune(self) -> None:
        gone = self._reviewed().where("gone = 1")
        self._sink.remove(gone.select(*(F.col(KEY)[f"_{at}"].alias(name) for at, name in enumerate(self._work.key))))

    def audit(self, started: int) -> Audit:
        counts = self._staged.counts
        if not counts.keys:
            self._target.keep_columns(self._schema)
        if not (counts.pending or self._sink.has_changed_rows):  # the work list's comparison still holds
            return Audit(0, 0, ())
        size = self._work.likely_rows(counts.keys + counts.gone)
        keys, table, output = (in_one_task(df, size) for df in (self._staged.keys, *self._output()))
        missing, doubled = self._query(queries.AUDIT, keys, output, started=started).collect()[0]
        groups = table.groupBy("error_kind").agg(F.count(F.lit(1)), F.max("error")).collect()
        tallies = [Tally(kind, True, int(count), example=example) for kind, count, example in groups]
        return Audit(int(missing), int(doubled), tallies)

    def _reviewed(self) -> DataFrame:
        return self._query(queries.REVIEWED, self._staged.keys, self._output()[1])

    def _filled(self) -> Column:
        work = self._work
        return failures.filled([item for item in work.schema if item.name not in (*work.kept, work.page)]).alias(
            "filled"
        )

    def _page(self) -> Column:
        return (A.column(self._work.page) if self._work.page else F.lit(0)).alias("page")

    def _output(self) -> tuple[DataFrame, DataFrame]:
        """The output with all of the job's columns, and its lines as jobs/queries.py has them."""
        table, work = self._target.table(self._schema), self._work
        # A table names no files. Any second row of a page then counts as a copy, unless the user's code can make one.
        place = F.lit(0) if work.has_foreign_code else F.monotonically_increasing_id()
        picked = F.col("error_kind").isin(*self._options.redo) if self._options.redo else F.lit(False)
        if "cut_off" in self._options.redo:
            picked |= failures.cut_short(table)
        if self._options.redo_where is not None:
            picked |= self._options.redo_where
        return table, table.select(
            key_of(work.key),
            F.col(VERSION).alias(KEY_VERSION),
            self._page(),
            (F.col(FILE) if FILE in table.columns else place).alias("file"),
            F.coalesce(F.unix_micros(TIME), F.lit(0)).alias("micros"),
            F.col(STATE).alias("state"),
            F.col("error_kind").alias("kind"),
            self._filled(),
            F.when(picked, 1).otherwise(0).alias("redo"),
            F.struct(*map(A.column, table.columns)).alias("_job_row"),
        )

    def _query(self, query: str, keys: DataFrame, output: DataFrame, **values: object) -> DataFrame:
        views = {
            name: self._views.enter_context(temporary_view(df)) for name, df in (("input", keys), ("output", output))
        }
        return self._spark.sql(query.format(**views, **values))

    def _step_rows(self, step: Step, name: str) -> StepRows:
        staged = self._staged.rows.where(in_step(step))
        return StepRows(self._work, step, staged, self._scratch, self.claim.name(name), self._tasks)

    def _keep(self, name: str, df: DataFrame) -> DataFrame:
        return self._scratch.keep(self.claim.name(name), df, secret=CELLS)  # which may hold signed URLs


def _types(schema: StructType) -> dict[str, str]:
    return {item.name.lower(): item.dataType.simpleString() for item in schema}
