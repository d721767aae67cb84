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

from sparkvlm.backends.cluster import WorkerContext
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.core.errors import EndpointError
from sparkvlm.core.usage import ServerLimits, Usage
from sparkvlm.jobs.claim import digest
from sparkvlm.spark.session import changed_setting, known_partitions, task_slots
from sparkvlm.spark.udf.remote import remote_udf

_UNKNOWN_CLUSTER = 4  # workers, on Connect


@dataclass(frozen=True)
class Sharing:
    workers: int = 1
    setting: str | None = None  # the session's setting in which a job publishes what it has spent
    is_strict: bool = False  # whether a task beyond `workers` would break a limit

    @classmethod
    def of_table(cls, df: DataFrame, limits: ServerLimits, partitions: int | None) -> tuple[Sharing, DataFrame]:
        """Also return the table in no more partitions than there are workers, whatever the cluster grows to."""
        slots, count = task_slots(df.sparkSession), None if partitions else known_partitions(df)
        workers = _workers(limits, partitions, slots, count)
        # Without a shuffle, all that comes before would be held to those few tasks too.
        df = df.coalesce(workers) if count and workers in (slots, count) else df.repartition(workers)
        return cls(workers, _setting(limits)), df

    @classmethod
    def of_column(cls, spark: SparkSession, limits: ServerLimits, wanted: int | None) -> Sharing:
        """A column cannot partition its table, so it relies on the session's slots to limit its tasks."""
        if not limits:
            return cls()
        slots = task_slots(spark)
        workers, is_limited = _workers(limits, wanted, slots), limits.max_concurrency or limits.has_rate_limit
        return cls(workers, _setting(limits), bool(limits.budget or (is_limited and workers != slots)))

    def context(self, broadcasts: Sequence[Any]) -> WorkerContext:
        """Of the Spark task that this runs in, if any."""
        if (context := TaskContext.get()) is None:
            return WorkerContext(workers=self.workers, broadcasts=broadcasts)
        if self.is_strict and context.partitionId() >= self.workers:
            raise EndpointError(
                f"The endpoint's limits are shared among {self.workers} tasks, and the table has more partitions. "
                f"Call repartition({self.workers}) on it first, or use sparkvlm.write."
            )
        spent = context.getLocalProperty(self.setting) if self.setting else None
        if self.is_strict and self.setting and not spent:
            raise EndpointError("A column cannot tell how many shares of a budget it takes. Use it in sparkvlm.write.")
        gpus = context.resources().get("gpu")
        return WorkerContext(
            index=context.partitionId(),
            workers=self.workers,
            spent=Usage(*json.loads(spent)) if spent else None,
            threads=max(1, int(context.cpus())),
            gpu=gpus.addresses[0] if gpus and gpus.addresses else None,
            broadcasts=broadcasts,
        )


@contextlib.contextmanager
def publish_usage(spark: SparkSession, backends: Sequence[Descriptor], spent: Usage) -> Iterator[None]:
    """Tell the tasks what has been spent. A setting reaches them even through a column that was built earlier."""
    with contextlib.ExitStack() as stack:
        for name in set(filter(None, (_setting(backend.limits) for backend in backends))):
            try:
                stack.enter_context(changed_setting(spark, name, json.dumps(astuple(spent))))
            except PySparkException:
                raise ValueError("A budget needs a session whose settings can be changed. Remove it.") from None
        yield


def verify(spark: SparkSession, backends: Sequence[Descriptor]) -> None:
    """Check each server from an executor, since the driver may have neither the key nor a route to the server."""
    for backend in (backend for backend in backends if backend.limits):
        call = remote_udf(_problem_with, StringType(), backend)(F.struct("id"))
        if problem := spark.range(1, numPartitions=1).select(call).collect()[0][0]:
            raise EndpointError(problem)


def _problem_with(frames: Iterator[pd.DataFrame], backend: Descriptor) -> Iterator[pd.Series]:
    for _ in frames:
        try:
            backend.verify()
            yield pd.Series([""])
        except EndpointError as error:
            yield pd.Series([str(error)])


def _workers(limits: ServerLimits, *bounds: int | None) -> int:
    most = min(filter(None, bounds), default=_UNKNOWN_CLUSTER)
    return min(most, limits.max_concurrency or most)


def _setting(limits: ServerLimits) -> str | None:
    return f"spark.sparkvlm.spent.{digest(repr(limits.servers))}" if limits.budget else None
