"""Where a resumable job writes: plain files, or a format with transactions; at a path, or as a table."""

from __future__ import annotations

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from sparkvlm.jobs.columns import DONE, STATE
from sparkvlm.spark import annotations as A
from sparkvlm.spark.files import files_of, literal, unless_absent
from sparkvlm.spark.session import temporary_view
from sparkvlm.spark.writing.scratch import FolderScratch, SparkScratch, TableScratch, name_parts, quoted

FILE, STALE, PRUNED = "sparkvlm_file", "sparkvlm_stale", "sparkvlm_pruned"
_ATTEMPT = "mapreduce.job.application.attempt.id"
_FILE_FORMATS = ("parquet", "orc", "json", "csv", "avro", "hive")
_ROWS_A_FILE = 200_000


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

    @property
    def identity(self) -> str:
        """The same for any spelling, and for a local folder the same as without Spark."""
        if not self.is_path:
            *namespace, own = name_parts(self.name)
            database = self.spark.catalog.getDatabase(".".join(namespace) or self.spark.catalog.currentDatabase())
            return f"{database.locationUri} {database.catalog}.{database.name}.{own}".lower()
        path = files_of(self.spark).qualified(self.name)
        return os.path.realpath(path.removeprefix("file:")) if path.startswith(("file:", "/")) else path

    @property
    def scratch(self) -> SparkScratch:
        return FolderScratch(self.spark, self.name) if self.is_path else TableScratch(self.spark, self.name)

    @property
    def in_sql(self) -> str:
        return (
            quoted("delta", files_of(self.spark).qualified(self.name))
            if self.is_path
            else quoted(*name_parts(self.name))
        )

    def read(self) -> DataFrame | None:
        if not self.is_path:
            if not self.spark.catalog.tableExists(self.name):
                return None
            self.spark.catalog.refreshTable(self.name)
            return self.spark.table(self.name)
        if self.format == "parquet" and not files_of(self.spark).names(self.name):
            return None
        with unless_absent():
            reader = self.spark.read.format(self.format or "parquet")
            table = reader.load(literal(self.name) if self.format == "parquet" else self.name)
            return table if table.columns else None  # Connect looks only when asked for the columns
        return None

    def write(self, rows: DataFrame, mode: str = "append") -> None:
        writer = rows.write.mode(mode).partitionBy(STATE).option("maxRecordsPerFile", 0)
        writer = writer.format(self.format) if self.format else writer
        if mode == "overwrite":
            writer = writer.options(overwriteSchema="true", partitionOverwriteMode="static")
        # Hadoop commits all it finds in the attempt's folder, a killed driver's leftovers included.
        attempt = str(1 + secrets.randbelow(1 << 30))
        if self.is_path:
            writer.option(_ATTEMPT, attempt).save(self.name)
            return
        previous = self.spark.conf.get(_ATTEMPT, None)
        self.spark.conf.set(_ATTEMPT, attempt)
        try:
            writer.saveAsTable(self.name)
        finally:
            self.spark.conf.unset(_ATTEMPT) if previous is None else self.spark.conf.set(_ATTEMPT, previous)

    def sink(self, schema: StructType, keys: Sequence[str], clear: bool) -> Sink:
        """Create the output if need be, or empty it, and give it the schema's columns."""
        if self.is_path and self.format == "parquet":
            files = files_of(self.spark)
            for name in files.names(self.name) if clear else ():
                if name.startswith(f"{STATE}="):
                    files.delete(f"{self.name}/{name}")
            return FileSink(self, keys, schema)
        if (found := self.read()) is None or clear:
            self.write(self.spark.createDataFrame([], schema), "append" if found is None else "overwrite")
        elif lacking := _lacking(schema, found.schema):
            columns = ", ".join(f"{quoted(item.name)} {_ddl(item.dataType)}" for item in lacking)
            self.spark.sql(f"ALTER TABLE {self.in_sql} ADD COLUMNS ({columns})").collect()
        return (FileSink if self.holds_plain_files() else MergeSink)(self, keys, schema)

    def holds_plain_files(self) -> bool:
        if self.is_path:
            return self.format == "parquet"
        described = self.spark.sql(f"DESCRIBE TABLE EXTENDED {self.in_sql}").collect()
        return [row[1].lower() for row in described if row[0] == "Provider"][-1] in _FILE_FORMATS

    def check_format(self) -> None:
        """Removing a Delta table's files as if they were plain Parquet would ruin it."""
        if self.is_path and self.format == "parquet" and files_of(self.spark).names(f"{self.name}/_delta_log"):
            raise ValueError(f"{self.name} is a Delta table. Pass format='delta'.")

    def table(self, schema: StructType) -> DataFrame:
        """The output with at least the schema's columns and, if it holds plain files, with FILE."""
        if (found := self.read()) is None:
            return self.spark.createDataFrame([], schema).withColumn(FILE, F.lit(""))
        if self.is_path and self.format == "parquet":
            whole = self.spark.read.schema(StructType([*schema, *_lacking(found.schema, schema)]))
            return whole.parquet(literal(self.name)).withColumn(FILE, F.col("_metadata.file_path"))
        table = found.withColumn(FILE, F.input_file_name()) if self.holds_plain_files() else found
        return table.select("*", *(F.lit(None).cast(c.dataType).alias(c.name) for c in _lacking(schema, found.schema)))


class Sink(ABC):
    def __init__(self, target: Target, keys: Sequence[str], schema: StructType) -> None:
        self._target, self._keys, self.schema = target, keys, schema

    def append(self, rows: DataFrame, count: int) -> None:
        """A key's rows, such as a document's pages, go to one file, and so appear together."""
        self._target.write(rows.repartition(1 + count // _ROWS_A_FILE, *map(A.column, self._keys)))

    @abstractmethod
    def replace(self, rows: DataFrame, count: int) -> None:
        """Add the rows, in place of any that their keys have."""

    @abstractmethod
    def remove(self, rows: DataFrame, check_claim: Callable[[], None]) -> bool:
        """`rows` are all of the output's, with FILE, and with STALE and PRUNED, which mark those to remove.

        Return whether the output changed.
        """


class FileSink(Sink):
    """Plain files have no transactions. New rows are added first, and the job's end removes those they replaced.

    A file is deleted only once its other rows are in a new one. So a kill leaves rows twice, never missing, and
    the next run finds the copies stale.
    """

    def replace(self, rows: DataFrame, count: int) -> None:
        self.append(rows, count)

    def remove(self, rows: DataFrame, check_claim: Callable[[], None]) -> bool:
        target, unwanted = self._target, F.col(STALE) | F.col(PRUNED)
        # Readers take a folder's columns from its first file, so old files are rewritten if that lacks some.
        seen = target.read()
        outdated = seen is not None and bool(_lacking(self.schema, seen.schema))
        dirty = rows.groupBy(FILE).agg(F.count(F.when(~unwanted, 1)).alias("kept"), F.max(unwanted).alias("dirty"))
        counts = {row[0]: row[1] for row in dirty.where(F.col("dirty") | F.lit(outdated)).collect()}
        if counts:
            check_claim()
            names = target.spark.createDataFrame([[path] for path in counts], f"{FILE} string")
            kept = rows.where(~unwanted).join(names, FILE, "left_semi")
            self.append(kept.drop(FILE, STALE, PRUNED), sum(counts.values()))
        for path in counts:
            check_claim()
            files_of(target.spark).delete(unquote(path))
        if (target.read() if counts else seen) is None:  # an empty output still has its columns
            nothing = target.spark.createDataFrame([], self.schema).drop(STATE).repartition(1)
            nothing.write.mode("append").parquet(f"{target.name}/{STATE}={DONE}")
        return bool(counts)


class MergeSink(Sink):
    """Delta, and other formats with MERGE. A step replaces its keys' rows in one transaction."""

    def replace(self, rows: DataFrame, count: int) -> None:
        # A key's rows may differ in number from those they replace, so the old are deleted and the new inserted.
        old = rows.select(*map(A.column, self._keys)).distinct().withColumn(STALE, F.lit(True))
        source = rows.withColumn(STALE, F.lit(False)).unionByName(old, allowMissingColumns=True)
        names = [quoted(name) for name in rows.columns]
        values = ", ".join(f"s.{name}" for name in names)
        self._merge(source, f"WHEN NOT MATCHED AND NOT s.{STALE} THEN INSERT ({', '.join(names)}) VALUES ({values})")

    def remove(self, rows: DataFrame, check_claim: Callable[[], None]) -> bool:
        gone = rows.where(F.col(PRUNED)).select(*map(A.column, self._keys)).distinct()
        if gone.isEmpty():
            return False
        check_claim()
        self._merge(gone.withColumn(STALE, F.lit(True)), "")
        return True

    def _merge(self, source: DataFrame, insert: str) -> None:
        same = " AND ".join(f"t.{quoted(name)} = s.{quoted(name)}" for name in self._keys)
        with temporary_view(source) as view:
            self._target.spark.sql(
                f"MERGE INTO {self._target.in_sql} t USING {view} s ON s.{STALE} AND {same} "
                f"WHEN MATCHED THEN DELETE {insert}"
            ).collect()


def _lacking(wanted: StructType, found: StructType) -> list[StructField]:
    return [item for item in wanted if item.name.lower() not in map(str.lower, found.names)]


def _ddl(kind: DataType) -> str:
    """Like `simpleString`, with the fields' names quoted."""
    if isinstance(kind, StructType):
        return f"struct<{', '.join(f'{quoted(item.name)}: {_ddl(item.dataType)}' for item in kind)}>"
    return f"array<{_ddl(kind.elementType)}>" if isinstance(kind, ArrayType) else kind.simpleString()
