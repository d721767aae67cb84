"""Settles, once for a job, which bundle and runtime every executor uses, and finds them there."""

from __future__ import annotations

import os
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType

from sparkvlm.backends.handles import Handle, Spec, WorkerContext
from sparkvlm.backends.local import info_of
from sparkvlm.backends.model import Model
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core import hardware
from sparkvlm.core.protocols import Backend, ModelInfo
from sparkvlm.core.request import Result
from sparkvlm.runtimes.processor import has_fast_int8
from sparkvlm.spark.session import ARROW_BATCH_ROWS, is_local, known_partitions, task_slots
from sparkvlm.spark.shipping.shipment import Shipment, ship
from sparkvlm.spark.udf.remote import remote_udf

_MODELS_KEPT = 2  # a reused worker may serve a notebook that tries one model after another
_PROBES = 16
_SAFE_BATCH_ROWS = 256  # of 8 MB each
_models: OrderedDict[tuple[Any, ...], Model] = OrderedDict()
_fast_int8: weakref.WeakKeyDictionary[SparkSession, bool] = weakref.WeakKeyDictionary()


def bundle_for(spark: SparkSession | None, spec: ModelSpec) -> Bundle:
    """At the precision that suits the session's executors; without a session, this machine."""

    def fast_int8() -> bool:
        if spark is None or is_local(spark):
            return has_fast_int8()
        if spark not in _fast_int8:
            count = min(task_slots(spark) or 2, _PROBES)
            probes = spark.range(count, numPartitions=count).select(remote_udf(_probe, BooleanType())(F.struct("id")))
            _fast_int8[spark] = all(row[0] for row in probes.collect())
        return _fast_int8[spark]

    return spec.bundle(fast_int8)


def deploy(
    spark: SparkSession | None, spec: Spec, shipping: str = "auto", workers: int = 1
) -> tuple[Handle, list[Any]]:
    """Return what a task needs to open the model, and the broadcasts that go with it."""
    broadcasts: list[Any] = []

    def local(model: ModelSpec) -> ModelHandle:
        bundle, start = bundle_for(spark, model), len(broadcasts)
        here = Shipment(bundle.manifest, str(bundle.folder)), list[Any]()
        shipment, own = here if spark is None else ship(spark, bundle, shipping)
        broadcasts.extend(own)
        span = slice(start, len(broadcasts))
        return ModelHandle(shipment, span, model.engine, model.loading.device, model.loading.threads)

    return spec.handle(local, workers), broadcasts


@dataclass(frozen=True)
class ModelHandle:
    shipment: Shipment
    span: slice  # of the task's broadcasts
    engine: str
    device: str
    threads: int | None

    def info(self, result: Result) -> ModelInfo:
        return info_of(self.shipment.manifest, self.engine, self.device)

    def backend(self, seat: WorkerContext) -> Backend:
        """Load it, unless this process has already."""
        context = TaskContext.get()
        threads = self.threads or (max(1, int(context.cpus())) if context else hardware.cores())
        gpu = task_gpu(context) if context and self.device != "cpu" else 0
        key = (self.shipment.manifest.digest, self.engine, self.device, threads, gpu)
        if key not in _models:
            while len(_models) >= _MODELS_KEPT:
                _models.popitem(last=False)
            bundle = self.shipment.open(seat.attachments[self.span])
            _models[key] = Model(bundle, self.engine, self.device, threads, gpu)
        _models.move_to_end(key)
        return _models[key]._backend


def task_gpu(context: TaskContext) -> int:
    """The index of the GPU that Spark gave this task; the first, where Spark does not schedule GPUs."""
    resource = context.resources().get("gpu")
    if resource is None or not resource.addresses:
        return 0
    # Some platforms also hide the other GPUs, which renumbers ours.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return visible.index(resource.addresses[0]) if resource.addresses[0] in visible else int(resource.addresses[0])


def _probe(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    return (pd.Series([has_fast_int8()] * len(frame)) for frame in frames)


def warn_of_large_batches(spark: SparkSession) -> None:
    """The overflow would come in the JVM, before any code of ours could prevent it."""
    prefix = "spark.sql.execution.arrow."
    try:
        rows = int(spark.conf.get(prefix + "maxRecordsPerBatch") or 0)
    except PySparkException:  # a serverless session hides the setting, and looks after it
        return
    if not 0 < rows <= _SAFE_BATCH_ROWS and spark.version.startswith("3."):  # Spark 4 caps a batch's bytes
        warnings.warn(
            f"{prefix}maxRecordsPerBatch is {rows}, and that many images can overflow an Arrow batch's 2 GiB. "
            f'Call spark.conf.set("{prefix}maxRecordsPerBatch", {ARROW_BATCH_ROWS}).',
            stacklevel=6,
        )


def warn_of_idle_cores(df: DataFrame) -> None:
    slots = task_slots(df.sparkSession) or 1
    if slots > 1 and 0 < (count := known_partitions(df) or 0) < slots:
        warnings.warn(
            f"The table has {count} partition(s) for {slots} workers, so the others will stand idle. "
            f"Call setNumPartitions({slots}) on the annotator.",
            stacklevel=6,
        )
