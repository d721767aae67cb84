"""A row's error and token counts, read from its answers, and their totals for any action."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.core.errors import ERROR_KINDS, TRANSIENT_ERRORS
from sparkvlm.core.outcome import FINISH_REASONS, MERGED, OUTCOME, USAGE
from sparkvlm.jobs.stats import JobStats
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import is_connect
from sparkvlm.spark.udf.worker import OUTCOME_PREFIX


def outcome_columns(backends: Sequence[Descriptor]) -> list[str]:
    """The columns that `write` adds in a job that has those backends."""
    return [name for name in MERGED if name in OUTCOME or any(name in backend.columns for backend in backends)]


def with_outcome(rows: DataFrame, outcomes: Sequence[Mapping[str, Column]]) -> DataFrame:
    """Merge these with the outcome that the rows have so far, as `core.outcome.merged` does."""
    if OUTCOME_PREFIX + "error" in rows.columns:
        outcomes = [{name: F.col(OUTCOME_PREFIX + name) for name in outcomes[0]}, *outcomes]

    def values(key: str) -> Column:
        return F.array(*(outcome[key] for outcome in outcomes))

    merged = outcomes[0] if len(outcomes) == 1 else {name: _merged(name, values) for name in outcomes[0]}
    return rows.withColumns({OUTCOME_PREFIX + name: value for name, value in merged.items()})


def outcome_of_annotations(annotations: Column) -> dict[str, Column]:
    """For a table that `write` did not make, or made in format 1, where only the annotations hold it."""

    def values(key: str) -> Column:
        return F.transform(annotations, lambda item: F.try_element_at(item["metadata"], F.lit(key)))

    return {name: _merged(name, values) for name in MERGED}


def _merged(name: str, array: Callable[[str], Column]) -> Column:
    values, field = F.array_compact(array(name)), MERGED[name]
    if field.merge == "sum":
        zero = F.lit(0).cast(field.type)
        return F.coalesce(F.aggregate(values, zero, lambda total, value: total + value.cast(field.type)), zero)
    if field.merge == "worst":
        return F.try_element_at(F.array_intersect(F.array(*map(F.lit, FINISH_REASONS)), values), F.lit(1))
    # A transient error comes first, or a resume would not try the row again.
    transient = F.transform(F.array_compact(array("error_kind")), lambda kind: kind.isin(*TRANSIENT_ERRORS))
    return F.try_element_at(values, F.greatest(F.array_position(transient, True), F.lit(1)).cast("int"))


def measure(df: DataFrame, action: Callable[[DataFrame], object], column: str | None = None) -> JobStats:
    """Run `action(df)`, such as a write, and return the totals of the answers that passed through it.

    `column` is the annotator's output column; it may be left out when `df` has only one DOCUMENT column.
    """
    if is_connect(df.sparkSession) and df.sparkSession.version.startswith("3."):
        raise ValueError("Spark Connect 3.5 cannot observe a job. Use sparkvlm.write, which returns the same totals.")
    names = [column] if column else [item.name for item in df.schema if A.is_annotation(item.dataType, A.DOCUMENT)]
    if len(names) != 1:
        raise ValueError(f"Pass the annotator's output column as `column`. The DOCUMENT columns are: {names}.")
    found, observation = outcome_of_annotations(A.read_as(df, names[0], A.DOCUMENT)), Observation()
    totals = {
        "rows": F.count(F.lit(1)),
        "errors": F.count(found["error"]),
        **{name: F.coalesce(F.sum(found[name]), F.lit(0)) for name in ("prompt_tokens", "output_tokens", *USAGE)},
        **{kind: F.count(F.when(found["error_kind"] == kind, 1)) for kind in ERROR_KINDS},
    }
    observed = df.observe(observation, *(total.alias(name) for name, total in totals.items()))
    started = time.monotonic()
    action(observed)
    counts = dict(observation.get)
    kinds = {kind: count for kind in ERROR_KINDS if (count := counts.pop(kind))}
    return JobStats(**counts, seconds=time.monotonic() - started, errors_by_kind=kinds)
