"""`sparkvlm.write`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkvlm.core.usage import ServerLimits
from sparkvlm.jobs import steps
from sparkvlm.jobs.job import Job
from sparkvlm.jobs.options import MAX_ERROR_RATE, MAX_PRUNE, JobOptions
from sparkvlm.jobs.stats import JobStats
from sparkvlm.spark import annotations as A
from sparkvlm.spark.writing.answering import Answering, work_of
from sparkvlm.spark.writing.calls import ColumnAnswering, FunctionAnswering
from sparkvlm.spark.writing.runner import SparkRunner
from sparkvlm.spark.writing.target import Target


def write(
    pipeline_model: Any,
    df: DataFrame,
    table_or_path: str | os.PathLike[str],
    key: str | Sequence[str],
    resume: bool = False,
    *,
    keep: str | Sequence[str] = (),
    format: str | None = None,
    version: str | Sequence[str] | None = None,
    redo: str | Column | Sequence[str | Column] | None = None,
    prune: bool = False,
    overwrite: bool = False,
    maxErrorRate: float | None = MAX_ERROR_RATE,
    maxPrune: float | None = MAX_PRUNE,
    rowsPerStep: int | None = None,
    numPartitions: int | None = None,
    progress: Callable[[JobStats], object] | None = None,
) -> JobStats:
    """Answer each row of `df`, and write the key, the `keep` columns and the new columns, each key once.

    `pipeline_model` is a fitted pipeline; or a column of `functions.generate`, or a list of them; or a function
    from a DataFrame to a DataFrame that adds such columns.

    With `resume`, keys that are done are skipped, unless their `version` column has changed. `redo` picks done
    rows to answer again, with these settings: a kind of error, or a condition on the output's columns, or a list
    of those. `prune` removes keys that `df` no longer has, and refuses if they are more than ten and more than
    `maxPrune` of the output's. Both imply `resume`. `overwrite` starts again. `progress` is called after each step.
    docs/long-jobs.md has the details.
    """
    if not hasattr(df, "sparkSession"):
        raise TypeError(f"df is a Spark DataFrame, not {type(df).__name__}. Make one with spark.createDataFrame(...).")
    kinds, condition = _redo(redo)
    options = JobOptions(
        resume=resume,
        overwrite=overwrite,
        prune=prune,
        max_prune=maxPrune,
        redo=kinds,
        redo_where=condition,
        max_error_rate=maxErrorRate,
        rows_per_step=rowsPerStep,
        num_partitions=numPartitions,
    )
    keys, kept, versions = (
        [A.find_field(df, name, "write").name for name in ([names] if isinstance(names, str) else names or ())]
        for names in (key, keep, version)
    )
    if not keys:
        raise ValueError("write needs a key: a column, or several, that tell the rows apart.")
    kept = list(dict.fromkeys([*keys, *kept]))
    target = Target.of(df.sparkSession, table_or_path, format)
    answering = _answering(pipeline_model, df, keys, kept, None if options.redoes else target)

    def attempt(chosen: Answering) -> JobStats:
        work = work_of(chosen, df, keys, kept, versions)
        runner = SparkRunner(target, work, options)
        budget = ServerLimits.strictest(backend.limits for backend in chosen.backends).budget
        job = Job(replace(chosen.fingerprint(kept), key=keys), options, budget, is_fallback=chosen is not answering)
        return steps.run(job, runner, progress)

    return steps.run_or_fall_back(attempt, answering, answering.fallback())


def _answering(given: Any, df: DataFrame, key: Sequence[str], kept: Sequence[str], output: Target | None) -> Answering:
    """`output` is None if nothing in it may be used again."""
    if A.is_column(given) or isinstance(given, (list, tuple)):
        columns = [given] if A.is_column(given) else given
        if not all(map(A.is_column, columns)):
            raise TypeError("A list holds columns of functions.generate. Put stages in a PipelineModel.")
        return ColumnAnswering(columns, df, kept)
    if callable(given):
        return FunctionAnswering(given, df)
    # Only now, since some clusters that allow the column function forbid pyspark.ml.
    from sparkvlm.spark.writing.chunks import ChunkAnswering, has_chunker
    from sparkvlm.spark.writing.pipeline import PipelineAnswering

    return ChunkAnswering(given, df, key, kept, output) if has_chunker(given) else PipelineAnswering(given, df)


def _redo(redo: Any) -> tuple[list[str], Column | None]:
    """A bare word is a kind of error. Other text is SQL."""
    kinds, condition = [], None
    for item in [] if redo is None else redo if isinstance(redo, (list, tuple, set)) else [redo]:
        if isinstance(item, str) and item.isidentifier() and item.lower() != "true":
            kinds.append(item)
        elif isinstance(item, str) or A.is_column(item):
            picked = F.expr(item) if isinstance(item, str) else item
            condition = picked if condition is None else condition | picked
        else:
            raise ValueError(f"redo takes kinds of error, or conditions as SQL or columns; got {item!r}.")
    return kinds, condition
