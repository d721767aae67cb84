"""Where a resumable job writes: a path or a table."""

from __future__ import annotations

import os
import re
import secrets
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparkvlm.jobs.ledger import RETRY, STATE

_ATTEMPT = "mapreduce.job.application.attempt.id"
_ABSENT = ("PATH_NOT_FOUND", "UNABLE_TO_INFER_SCHEMA", "DELTA_PATH_DOES_NOT_EXIST", "DELTA_TABLE_NOT_FOUND")


@dataclass(frozen=True)
class Target:
    spark: SparkSession
    name: str
    is_path: bool
    format: str | None

    @classmethod
    def of(cls, spark: SparkSession, target: str | os.PathLike[str], format: str | None) -> Target:
        name = os.fspath(target)
        is_path = not isinstance(target, str) or "/" in name or "\\" in name or name.endswith(".parquet")
        if is_path and format not in (None, "parquet", "delta"):
            raise ValueError(f"A path is written as parquet or delta, not {format}. For other formats, name a table.")
        return cls(spark, name, is_path, format or ("parquet" if is_path else None))

    def read(self) -> DataFrame | None:
        if not self.is_path:
            return self.spark.table(self.name) if self.spark.catalog.tableExists(self.name) else None
        try:
            reader, literal = self.spark.read.format(self.format or "parquet"), self.name
            if self.format == "parquet":
                # Spark reads a path as a glob, though it writes to it as it stands.
                literal = re.sub(r"([][{}*?])", r"\\\1", self.name)
                # Asked for one absent path, Spark 4 logs a stack trace before it raises; asked for two, it does not.
                _ = self.spark.read.schema("unused int").parquet(literal, literal).columns
            table = reader.load(literal)
            return table if table.columns else None  # Connect looks only when asked for the columns
        except AnalysisException as error:
            if any(reason in str(error) for reason in _ABSENT):
                return None
            raise

    def append(self, rows: DataFrame) -> None:
        writer = rows.write.mode("append").partitionBy(STATE)
        writer = writer.format(self.format) if self.format else writer
        # Hadoop commits all it finds in the attempt's folder, a killed driver's leftovers included.
        previous = self.spark.conf.get(_ATTEMPT, None)
        if self.is_path:
            writer.option(_ATTEMPT, _fresh_attempt()).save(self.name)
            return
        self.spark.conf.set(_ATTEMPT, _fresh_attempt())
        try:
            writer.saveAsTable(self.name)
        finally:
            self.spark.conf.unset(_ATTEMPT) if previous is None else self.spark.conf.set(_ATTEMPT, previous)

    def drop_retries(self, existing: DataFrame) -> None:
        if self.is_path and self.format == "parquet":
            nothing = self.spark.createDataFrame([], existing.drop(STATE).schema)
            nothing.write.mode("overwrite").parquet(f"{self.name}/{STATE}={RETRY}")
            return
        if self.is_path:
            self.spark.sql(f"DELETE FROM delta.`{self.name.replace('`', '``')}` WHERE {STATE} = '{RETRY}'").collect()
            return
        table = {"name": self.name}
        try:
            self.spark.sql(f"DELETE FROM IDENTIFIER(:name) WHERE {STATE} = '{RETRY}'", table).collect()
        except AnalysisException:  # a plain Parquet table has no DELETE
            self.spark.sql(f"ALTER TABLE IDENTIFIER(:name) DROP PARTITION ({STATE} = '{RETRY}')", table).collect()


def _fresh_attempt() -> str:
    return str(1 + secrets.randbelow(1 << 30))
