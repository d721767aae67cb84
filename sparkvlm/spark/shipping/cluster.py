"""A Spark session's executors, as the cluster that a job's models are deployed to."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType

from sparkvlm.backends.cluster import Cluster
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.runtimes.processor import has_fast_int8
from sparkvlm.spark.session import is_local, task_slots
from sparkvlm.spark.shipping.shipment import Shipment, ship
from sparkvlm.spark.udf.remote import remote_udf

_PROBES = 16
_fast_int8: weakref.WeakKeyDictionary[SparkSession, bool] = weakref.WeakKeyDictionary()


class SparkCluster(Cluster):
    def __init__(self, spark: SparkSession, shipping: str = "auto") -> None:
        self._spark, self._shipping = spark, shipping
        self.broadcasts: list[Any] = []  # of all that it has sent; a UDF that opens those models must carry them

    def has_fast_int8(self) -> bool:
        spark = self._spark
        if is_local(spark):
            return has_fast_int8()
        if spark not in _fast_int8:
            count = min(task_slots(spark) or 2, _PROBES)
            probes = spark.range(count, numPartitions=count).select(remote_udf(_probe, BooleanType())(F.struct("id")))
            _fast_int8[spark] = all(row[0] for row in probes.collect())
        return _fast_int8[spark]

    def send(self, bundle: Bundle) -> Shipment:
        (shipment, broadcasts), start = ship(self._spark, bundle, self._shipping), len(self.broadcasts)
        self.broadcasts += broadcasts
        return replace(shipment, span=(start, len(self.broadcasts)))


def _probe(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    return (pd.Series([has_fast_int8()] * len(frame)) for frame in frames)
