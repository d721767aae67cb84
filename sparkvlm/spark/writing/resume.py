"""Writes a pipeline's results in steps, so that a job that dies loses only the step it was in."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from sparkvlm.jobs import ledger
from sparkvlm.jobs.ledger import JobStats
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import task_slots
from sparkvlm.spark.stages.generator import Generator
from sparkvlm.spark.stages.stage import Stage, flatten
from sparkvlm.spark.writing.stats import TOKEN_COLUMNS, outcome, totals
from sparkvlm.spark.writing.target import Target

_BUCKETS = 1 << 30
_ROWS_A_PARTITION = 64  # where the cluster's size is unknown: enough to be worth loading the model for
_OUTCOME = ("error", "error_kind", *TOKEN_COLUMNS)
_PROMPT_PARAMS = ("prompt", "systemPrompt", "questions")


def write(
    pipeline_model: PipelineModel,
    df: DataFrame,
    table_or_path: str | os.PathLike[str],
    key: str | Sequence[str],
    resume: bool = False,
    *,
    keep: str | Sequence[str] = (),
    format: str | None = None,
    maxErrorRate: float | None = 0.5,
    rowsPerStep: int | None = None,
    numPartitions: int | None = None,
    progress: Callable[[JobStats], object] | None = None,
) -> JobStats:
    """Run the pipeline over `df`, and write the key, the `keep` columns and the pipeline's new columns.

    With `resume`, keys that are already done are skipped. `progress` is called after each step.
    docs/long-jobs.md has the details.
    """
    stages = flatten(pipeline_model)
    if not any(isinstance(stage, Generator) for stage in stages):
        raise ValueError("The pipeline has no sparkvlm annotator. Use df.write for it.")
    keys, kept = ([A.find_field(df, name, "write").name for name in _names(names)] for names in (key, keep))
    if not keys:
        raise ValueError("write needs a key: a column, or several, that tell the rows apart.")
    columns = list(dict.fromkeys([*keys, *kept]))

    def transform(rows: DataFrame) -> DataFrame:
        rows = _run_stages(stages, rows)
        added = [item for item in rows.schema if item.name not in (*df.columns, *_own(_OUTCOME))]
        names = [*columns, *(item.name for item in added if not A.is_annotation(item.dataType, A.IMAGE))]
        if taken := set(names) & {*_OUTCOME, ledger.STAMP, ledger.STATE}:
            raise ValueError(f"write adds a column {taken.pop()!r} of its own. Rename yours.")
        return rows.select(
            *map(A.column, names), *(F.col(own).alias(name) for name, own in zip(_OUTCOME, _own(_OUTCOME), strict=True))
        )

    transform(df.repartition(2))  # checks the wiring before any job starts; each step repartitions too
    target = Target.of(df.sparkSession, table_or_path, format)
    job = Steps(target, keys, _stamp(stages, df, columns), maxErrorRate, rowsPerStep, numPartitions)
    return job.run(df, transform, resume, progress)


def _run_stages(stages: Sequence[Any], rows: DataFrame) -> DataFrame:
    """Transform, noting each row's outcome on the way, since a Finisher may drop the annotations."""
    first = True
    for stage in stages:
        rows = stage.transform(rows)
        if isinstance(stage, Generator):
            found = outcome(A.column(stage._required("outputCol")))
            for name, own in zip(_OUTCOME, _own(_OUTCOME), strict=True):
                if not first:
                    found[name] = F.col(own) + found[name] if name in TOKEN_COLUMNS else F.coalesce(own, found[name])
                rows = rows.withColumn(own, found[name])
            first = False
    return rows


@dataclass(frozen=True)
class Steps:
    target: Target
    keys: Sequence[str]
    stamp: str
    max_error_rate: float | None
    rows_per_step: int | None
    partitions: int | None

    def run(
        self,
        df: DataFrame,
        transform: Callable[[DataFrame], DataFrame],
        resume: bool,
        progress: Callable[[JobStats], object] | None,
    ) -> JobStats:
        ledger.check_limits(self.max_error_rate, self.rows_per_step, self.partitions)
        started = time.monotonic()
        total = self._count_unique(df)
        retried = self._reopen(resume)
        before, _ = self._totals()
        pending = int(self._pending(df).count()) if before.rows else total
        slots = self.partitions or task_slots(df.sparkSession)
        watch = ledger.ErrorWatch(self.max_error_rate, pending, retried)
        stats, now, example, low = JobStats(skipped=total - pending), before, None, 0
        # A step is a range of the keys' hashes, which makes each a fair sample of the input.
        bucket = F.pmod(F.xxhash64(*map(A.column, self.keys)), F.lit(_BUCKETS))
        for end in ledger.step_ends(pending, slots or 1, self.rows_per_step):
            high = end * _BUCKETS // pending
            rows = df.where((bucket >= low) & (bucket < high))
            rows = self._pending(rows) if before.rows else rows
            size = (high - low) * pending // _BUCKETS
            self._commit(transform(rows.repartition(slots or 1 + size // _ROWS_A_PARTITION)))
            now, example = self._totals()
            counts = {name: getattr(now, name) - getattr(before, name) for name in ("rows", "errors", *TOKEN_COLUMNS)}
            stats, low = replace(stats, **counts, seconds=time.monotonic() - started), high
            if progress:
                progress(stats)
            watch.step(stats, example)
        if pending:
            watch.check(now.rows, now.errors, example)
        return stats

    def _count_unique(self, df: DataFrame) -> int:
        keys = [A.column(name) for name in self.keys]
        rows, distinct = df.agg(F.count(F.lit(1)), F.count_distinct(*keys)).collect()[0]
        if rows != distinct:
            raise ValueError(
                f"The key {', '.join(self.keys)} is null or repeated in {rows - distinct} row(s), so a resumed "
                "job could not tell which are done. Drop those rows, or add a column to the key."
            )
        return int(rows)  # Connect 3.5 gives numpy's integers, and then refuses them in a filter

    def _reopen(self, resume: bool) -> int:
        """Check what is there, and clear the rows to be tried again. Return how many they were."""
        existing, name = self.target.read(), self.target.name
        if existing is None:
            return 0
        if not resume:
            raise ValueError(f"{name} exists already. Pass resume=True to continue it, or write elsewhere.")
        if ledger.STAMP not in existing.columns:
            raise ValueError(f"{name} was not written by sparkvlm.write, so it cannot be resumed. Write elsewhere.")
        groups = existing.groupBy(ledger.STAMP, ledger.STATE).count().collect()
        ledger.check_stamps((group[0] for group in groups), self.stamp, name)
        retried = sum(group[2] for group in groups if group[1] == ledger.RETRY)
        if retried:
            self.target.drop_retries(existing)
        return retried

    def _pending(self, df: DataFrame) -> DataFrame:
        existing = self.target.read()
        assert existing is not None
        return df.join(existing.select(*map(A.column, self.keys)), list(self.keys), "left_anti")

    def _commit(self, rows: DataFrame) -> None:
        # The window also brings a key's rows (a document's pages) into one file, to be committed as one.
        passing = F.max(F.col("error_kind").isin(*ledger.TRANSIENT_ERRORS))
        again = passing.over(Window.partitionBy(*map(A.column, self.keys)))
        state = F.when(again, ledger.RETRY).otherwise(ledger.DONE)
        self.target.append(rows.withColumns({ledger.STAMP: F.lit(self.stamp), ledger.STATE: state}))

    def _totals(self) -> tuple[JobStats, str | None]:
        existing = self.target.read()
        if existing is None:
            return JobStats(), None
        columns = totals(F.col("error"), *map(F.col, TOKEN_COLUMNS))
        example = F.coalesce(F.max(F.when(F.col(ledger.STATE) == ledger.RETRY, F.col("error"))), F.max("error"))
        *counts, message = existing.agg(*columns, example).collect()[0]
        return JobStats(*map(int, counts)), message


def _own(names: Sequence[str]) -> list[str]:
    return [f"_sparkvlm_{name}" for name in names]


def _names(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def _stamp(stages: Sequence[Any], df: DataFrame, columns: Sequence[str]) -> str:
    models, prompts, settings = [], [], []
    for stage in stages:
        if isinstance(stage, Stage):
            values = stage._result_params()
        else:
            values = {param.name: value for param, value in stage.extractParamMap().items()}
        if isinstance(stage, Generator):
            models.append(stage._spec().bundle(df.sparkSession).manifest.content)
            prompts.append({name: values.pop(name) for name in _PROMPT_PARAMS if name in values})
        settings.append([type(stage).__name__, values])
    return ledger.stamp(models, prompts, [settings, columns])
