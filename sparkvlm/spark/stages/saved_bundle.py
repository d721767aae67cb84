"""A bundle inside a saved stage. It is a Parquet table of parts, which any session can write anywhere.

A classic session copies the table's files, so that the model never passes through the JVM's heap, which is only 1 GB
by default. Connect has no file system, so there the parts travel as rows.
"""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from sparkvlm.bundles import transfer
from sparkvlm.bundles.bundle import Bundle, Manifest
from sparkvlm.spark.files import HadoopFiles, literal, unless_absent
from sparkvlm.spark.session import is_connect
from sparkvlm.spark.shipping.shipment import Shipment, ship
from sparkvlm.spark.udf.remote import remote_udf


def save(spark: SparkSession, bundle: Bundle, path: str, shipping: str) -> None:
    count = transfer.part_count(bundle.manifest)
    if is_connect(spark):
        shipment, broadcasts = ship(spark, bundle, shipping)
        read = remote_udf(functools.partial(_read_parts, shipment), BinaryType(), broadcasts)
        table = spark.range(count, numPartitions=count).select(F.col("id").alias("part"))
        table.withColumn("data", read(F.struct("part"))).write.partitionBy("part").parquet(path, compression="none")
        return
    # Makes the folder, or refuses one that exists, in Spark's own words.
    spark.range(0).selectExpr("id", "id AS part").write.partitionBy("part").parquet(path)
    with tempfile.TemporaryDirectory() as folder:
        for number, data in enumerate(transfer.parts(bundle)):
            local, settings = Path(folder) / "part", {"use_dictionary": False, "write_statistics": False}
            pq.write_table(pa.table({"data": [data]}), local, compression="none", **settings)
            HadoopFiles(spark).upload(local, f"{path}/part={number}/part-00000.parquet")


def load(spark: SparkSession, manifest: Manifest, path: str) -> Bundle:
    read = _collected if is_connect(spark) else _downloaded
    parts = (data for number in range(transfer.part_count(manifest)) for data in read(spark, f"{path}/part={number}"))
    return transfer.receive(manifest, parts)


def _downloaded(spark: SparkSession, folder: str) -> Iterator[bytes]:
    files = HadoopFiles(spark)
    for name in filter(lambda name: name.endswith(".parquet"), files.names(folder)):
        with tempfile.TemporaryDirectory() as scratch:
            files.download(f"{folder}/{name}", local := Path(scratch) / "part")
            yield from pq.read_table(local)["data"].to_pylist()


def _collected(spark: SparkSession, folder: str) -> Iterator[bytes]:
    with unless_absent():
        yield from (row.data for row in spark.read.parquet(literal(folder)).collect())


def _read_parts(shipment: Shipment, frames: Iterator[pd.DataFrame], broadcasts: Sequence[Any]) -> Iterator[pd.Series]:
    for frame in frames:
        for index in frame["part"]:
            yield pd.Series([transfer.read_part(shipment.open(broadcasts), int(index))], dtype=object)
