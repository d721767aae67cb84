"""A bundle inside a saved stage. It is a Parquet table of parts, which any session can write anywhere."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from sparkvlm.bundles import transfer
from sparkvlm.bundles.bundle import Bundle, Manifest
from sparkvlm.spark.shipping.shipment import Shipment, ship
from sparkvlm.spark.udf.remote import remote_udf

_PARTS_A_READ = 2  # what the driver holds at once; Spark's default heap is only 1 GB


def save(spark: SparkSession, bundle: Bundle, path: str, shipping: str) -> None:
    shipment, broadcasts = ship(spark, bundle, shipping)
    read = remote_udf(functools.partial(_read_parts, shipment), BinaryType(), broadcasts)
    count = transfer.part_count(bundle.manifest)
    table = spark.range(count, numPartitions=count).select(F.col("id").alias("part"))
    table = table.withColumn("data", read(F.struct("part")))
    table.write.option("compression", "none").partitionBy("part").parquet(path)


def load(spark: SparkSession, manifest: Manifest, path: str) -> Bundle:
    def parts() -> Iterator[bytes]:
        table = spark.read.parquet(path)
        numbers = sorted(row.part for row in table.select("part").collect())
        for at in range(0, len(numbers), _PARTS_A_READ):
            rows = table.where(F.col("part").isin(numbers[at : at + _PARTS_A_READ])).collect()
            yield from (row.data for row in sorted(rows, key=lambda row: row.part))

    return transfer.receive(manifest, parts())


def _read_parts(shipment: Shipment, frames: Iterator[pd.DataFrame], broadcasts: Sequence[Any]) -> Iterator[pd.Series]:
    for frame in frames:
        for index in frame["part"]:
            yield pd.Series([transfer.read_part(shipment.open(broadcasts), int(index))], dtype=object)
