"""Shares an endpoint's limits among a job's tasks, and tells them what its earlier steps have spent."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import pandas as pd
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from sparkvlm.backends.endpoint.spec import EndpointSpec, endpoints_in, least_budget
from sparkvlm.backends.handles import Spec, WorkerContext
from sparkvlm.core.errors import EndpointError
from sparkvlm.core.usage import Usage
from sparkvlm.jobs.claim import digest
from sparkvlm.spark.session import changed_setting, known_partitions, task_slots
from sparkvlm.spark.udf.remote import remote_udf

_UNKNOWN_CLUSTER = 4  # workers, on Connect


@dataclass(frozen=True)
class Sharing:
    workers: int = 1
    setting: str | None = None  # in which a job says what it has spent
    is_strict: bool = False  # whether a task beyond `workers` would break a limit

    @classmethod
    def of_table(cls, df: DataFrame, spec: Spec, partitions: int | None) -> tuple[Sharing, DataFrame]:
        """Also return the table in no more partitions than there are workers, whatever the cluster grows to."""
        slots, count = task_slots(df.sparkSession), None if partitions else known_partitions(df)
        workers = _workers(spec, partitions, slots, count)
        # Without a shuffle, all that comes before would be held to those few tasks too.
        df = df.coalesce(workers) if count and workers in (slots, count) else df.repartition(workers)
        return cls(workers, _setting(spec)), df

    @classmethod
    def of_column(cls, spark: SparkSession, spec: Spec, wanted: int | None) -> Sharing:
        """A column cannot partition its table, so it counts on the session's slots to hold the tasks down."""
        slots = task_slots(spark)
        workers, held = _workers(spec, wanted, slots), [item.serving for item in endpoints_in(spec)]
        limited = any(item.max_concurrency or item.requests_per_minute for item in held)
        return cls(workers, _setting(spec), bool(_setting(spec) or (limited and workers != slots)))

    def seat(self, broadcasts: Sequence[Any]) -> WorkerContext:
        if (context := TaskContext.get()) is None:
            return WorkerContext(attachments=broadcasts)
        if self.is_strict and context.partitionId() >= self.workers:
            raise EndpointError(
                f"The endpoint's limits are shared among {self.workers} tasks, and the table has more partitions. "
                f"Call repartition({self.workers}) on it first, or use sparkvlm.write."
            )
        spent = context.getLocalProperty(self.setting) if self.setting else None
        if self.is_strict and self.setting and not spent:
            raise EndpointError("A column cannot tell how many shares of a budget it takes. Use it in sparkvlm.write.")
        return WorkerContext(context.partitionId(), Usage(*json.loads(spent)) if spent else None, broadcasts)


@contextlib.contextmanager
def publish_usage(spark: SparkSession, specs: Sequence[Spec], spent: Usage) -> Iterator[None]:
    """Spark hands a session's settings to each task. That reaches a column too, which cannot be built anew."""
    with contextlib.ExitStack() as stack:
        for name in set(filter(None, map(_setting, specs))):
            try:
                stack.enter_context(changed_setting(spark, name, json.dumps(astuple(spent))))
            except PySparkException:
                raise ValueError("A budget needs a session whose settings can be changed. Remove it.") from None
        yield


def verify(spark: SparkSession, specs: Sequence[Spec]) -> None:
    """From an executor, since the driver may have neither the key nor a route to the server."""
    for endpoint in endpoints_in(*specs):
        call = remote_udf(_problem_with, StringType(), endpoint)(F.struct("id"))
        if problem := spark.range(1, numPartitions=1).select(call).collect()[0][0]:
            raise EndpointError(problem)


def _problem_with(frames: Iterator[pd.DataFrame], endpoint: EndpointSpec) -> Iterator[pd.Series]:
    for _ in frames:
        try:
            endpoint.verify()
            yield pd.Series([""])
        except EndpointError as error:
            yield pd.Series([str(error)])


def _workers(spec: Spec, *limits: int | None) -> int:
    most = min(filter(None, limits), default=_UNKNOWN_CLUSTER)
    return min(most, *(item.serving.max_concurrency or most for item in endpoints_in(spec)))


def _setting(spec: Spec) -> str | None:
    endpoints = endpoints_in(spec)
    return f"spark.sparkvlm.spent.{digest(repr(endpoints))}" if least_budget(endpoints) else None
