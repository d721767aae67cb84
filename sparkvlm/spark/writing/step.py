"""Makes one step's rows, and checks that each of its keys has them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from sparkvlm.core.errors import RowError, WorkerDied
from sparkvlm.core.outcome import USAGE
from sparkvlm.core.usage import Usage
from sparkvlm.jobs import queries, steps
from sparkvlm.jobs.job import Step
from sparkvlm.jobs.stats import Tally
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import changed_setting
from sparkvlm.spark.udf import sharing
from sparkvlm.spark.writing import failures
from sparkvlm.spark.writing.outcome import outcome_columns
from sparkvlm.spark.writing.scratch import SparkScratch
from sparkvlm.spark.writing.sizes import in_one_task
from sparkvlm.spark.writing.work import Work
from sparkvlm.spark.writing.work_list import CELLS, KEY, KEY_VERSION, REASON, cells_of, key_of

_ROWS_A_PARTITION = 64  # where the cluster's size is unknown: enough to be worth loading the model for
_FILTERED = RowError("filtered_out", "A stage of the job dropped this row. To leave it out, filter the input.")
_GONE = RowError("file_not_found", "The file was deleted, or stopped matching the input's filter, while the job ran.")


class Verified(NamedTuple):
    rows: DataFrame  # with their keys' versions and reasons
    tallies: Sequence[Tally]
    replaces: bool  # whether any takes an older row's place


class StepRows:
    """`staged` is the step's part of the work list. What it stores in the scratch space has names from `prefix`."""

    def __init__(
        self, work: Work, step: Step, staged: DataFrame, scratch: SparkScratch, prefix: str, tasks: int | None
    ) -> None:
        self._work, self._step, self._staged, self._scratch, self._prefix = work, step, staged, scratch, prefix
        self._spark, self._tasks = staged.sparkSession, tasks or 1 + step.keys // _ROWS_A_PARTITION
        self._stored: list[str] = []

    def answered(self, spent: Usage) -> Verified:
        work, read = self._work, self._input()
        with failures.plain_errors(), sharing.publish_usage(self._spark, work.backends, spent):
            try:
                rows = self._answers(read)
            except Exception as error:
                if not (work.files and failures.is_missing_file(error)):
                    raise
                read = self._keep_found(read)
                rows = self._answers(read)
        joined, groups = self._compared(rows)
        if _missing(groups) and (work.files or work.has_foreign_code):
            joined, groups = self._compared(self._with_unanswered(rows, read))
        return self._verified(joined, groups)

    def failed(self, error: RowError) -> Verified:
        return self._verified(*self._compared(self._error_rows(self._staged, error)))

    def check_workers(self) -> None:
        row = failures.harmless(cells_of(self._input()).limit(1))
        try:
            with failures.plain_errors():
                self._work.transform(row.repartition(1), 1).collect()
        except WorkerDied as died:
            raise died.__cause__ or died from None
        except Exception:  # a stage may well refuse a made-up row, and its worker lived to say so
            return

    def drop(self) -> None:
        while self._stored:
            self._scratch.drop(self._stored.pop())

    def _input(self) -> DataFrame:
        return self._work.files.read(self._step, self._staged) if self._work.files else self._staged

    def _answers(self, read: DataFrame) -> DataFrame:
        return self._keep(self._work.transform(cells_of(read).repartition(self._tasks), self._tasks))

    def _with_unanswered(self, rows: DataFrame, read: DataFrame) -> DataFrame:
        """Add a failed row for each key whose file has gone, or that the user's code dropped."""
        left = self._staged.join(rows.select(key_of(self._work.key)), KEY, "left_anti")
        if self._work.files:
            found = self._keep_found(read.select(KEY))
            rows = rows.unionByName(self._error_rows(left.join(found, KEY, "left_anti"), _GONE))
            left = left.join(found, KEY, "left_semi")
        return rows.unionByName(self._error_rows(left, _FILTERED)) if self._work.has_foreign_code else rows

    def _error_rows(self, staged: DataFrame, error: RowError) -> DataFrame:
        return failures.error_rows(cells_of(staged), self._work.schema, self._work.kept, error)

    def _compared(self, rows: DataFrame) -> tuple[DataFrame, list[Row]]:
        """The step's keys joined with the rows, and the totals for each kind of error and each reason."""
        work, size = self._work, self._work.likely_rows(self._step.keys)
        keyed = in_one_task(rows.select("*", key_of(work.key), F.lit(True).alias("_job_answered")), size)
        asked = in_one_task(self._staged.select(KEY, KEY_VERSION, REASON), size)
        joined = asked.join(keyed.hint("merge"), KEY, "left")  # a broadcast would be a job of its own
        distinct = F.count_distinct(F.struct(KEY, *map(A.column, filter(None, [work.page]))))
        served = [
            F.sum(F.coalesce(name, F.lit(0)) if name in outcome_columns(work.backends) else F.lit(0)) for name in USAGE
        ]
        groups = joined.groupBy("_job_answered", "error_kind", REASON).agg(
            F.count(F.lit(1)), F.sum("prompt_tokens"), F.sum("output_tokens"), F.max("error"), distinct, *served
        )
        return joined, groups.collect()

    def _verified(self, joined: DataFrame, groups: Sequence[Row]) -> Verified:
        missing = _missing(groups)
        doubled = 0 if self._work.has_foreign_code else sum(int(group[3] - group[7]) for group in groups)
        if missing or doubled:
            raise steps.lost_rows(self._step, self._step.keys - missing + doubled)
        tallies = [
            Tally(
                kind, reason != queries.AGAIN, int(count), int(prompt or 0), int(output or 0), example, *map(int, used)
            )
            for _, kind, reason, count, prompt, output, example, _, *used in groups
        ]
        return Verified(joined, tallies, any(group[2] != queries.NEW for group in groups))

    def _keep_found(self, df: DataFrame) -> DataFrame:
        """Store the rows of the files that still exist. The setting must not reach a query with the user's code."""
        with changed_setting(self._spark, "spark.sql.files.ignoreMissingFiles", "true"):
            return self._keep(df, CELLS)

    def _keep(self, df: DataFrame, secret: str | None = None) -> DataFrame:
        self._stored.append(name := f"{self._prefix}_{len(self._stored)}")
        return self._scratch.keep(name, df, secret=secret)


def _missing(groups: Sequence[Row]) -> int:
    return sum(int(group[3]) for group in groups if not group[0])
