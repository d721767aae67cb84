"""Rows, errors and tokens, read from the annotations themselves, with no need of a SparkContext."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from sparkvlm.jobs.ledger import JobStats
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import is_connect

TOKEN_COLUMNS = ("prompt_tokens", "output_tokens")


def outcome(annotations: Column) -> dict[str, Column]:
    """A row's first error and its token counts."""

    def values(key: str) -> Column:
        return F.array_compact(F.transform(annotations, lambda item: F.try_element_at(item["metadata"], F.lit(key))))

    columns = {key: F.try_element_at(values(key), F.lit(1)) for key in ("error", "error_kind")}
    for key in TOKEN_COLUMNS:
        total = F.aggregate(values(key), F.lit(0).cast("long"), lambda so_far, value: so_far + value.cast("long"))
        columns[key] = F.coalesce(total, F.lit(0))
    return columns


def totals(error: Column, *tokens: Column) -> Sequence[Column]:
    sums = (F.coalesce(F.sum(count), F.lit(0)).alias(name) for name, count in zip(TOKEN_COLUMNS, tokens, strict=True))
    return [F.count(F.lit(1)).alias("rows"), F.count(error).alias("errors"), *sums]


def measure(df: DataFrame, action: Callable[[DataFrame], object], column: str | None = None) -> JobStats:
    """Run `action(df)`, such as a write, and return the totals of the answers that passed through it.

    `column` is the annotator's output column; it may be left out when `df` has only one DOCUMENT column.
    """
    if is_connect(df.sparkSession) and df.sparkSession.version.startswith("3."):
        raise ValueError("Spark Connect 3.5 cannot observe a job. Use sparkvlm.write, which returns the same totals.")
    names = [column] if column else [item.name for item in df.schema if A.is_annotation(item.dataType, A.DOCUMENT)]
    if len(names) != 1:
        raise ValueError(f"Pass the annotator's output column as `column`. The DOCUMENT columns are: {names}.")
    found, observation = outcome(A.read_as(df, names[0], A.DOCUMENT)), Observation()
    observed = df.observe(observation, *totals(found["error"], *(found[key] for key in TOKEN_COLUMNS)))
    started = time.monotonic()
    action(observed)
    return JobStats(**observation.get, seconds=time.monotonic() - started)
