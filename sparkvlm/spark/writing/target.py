"""Where a resumable job writes: a path or a table."""

from __future__ import annotations

import contextlib
import os
import secrets
from dataclasses import dataclass

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from sparkvlm.jobs.columns import STATE
from sparkvlm.spark.files import files_of, literal, unless_absent
from sparkvlm.spark.session import changed_setting
from sparkvlm.spark.writing.scratch import FolderScratch, SparkScratch, TableScratch, name_parts, quoted

FILE = "sparkvlm_file"
_ATTEMPT = "mapreduce.job.application.attempt.id"
_FILE_FORMATS = ("parquet", "orc", "json", "csv", "avro", "hive")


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
            with contextlib.suppress(PySparkException):  # a serverless session caches nothing, and refuses this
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
        with contextlib.ExitStack() as stack:
            # A serverless session refuses the setting. Its tables are Delta, which leaves nothing over.
            with contextlib.suppress(PySparkException):
                stack.enter_context(changed_setting(self.spark, _ATTEMPT, attempt))
            writer.saveAsTable(self.name)

    def prepare(self, schema: StructType, clear: bool) -> None:
        """Create the output if need be, or empty it, and give it the schema's columns."""
        if self.is_path and self.format == "parquet":
            files = files_of(self.spark)
            for name in files.names(self.name) if clear else ():
                if name.startswith(f"{STATE}="):
                    files.delete(f"{self.name}/{name}")
        elif (found := self.read()) is None or clear:
            self.write(self.spark.createDataFrame([], schema), "append" if found is None else "overwrite")
        elif lacking := lacking_columns(schema, found.schema):
            columns = ", ".join(f"{quoted(item.name)} {_ddl(item.dataType)}" for item in lacking)
            self.spark.sql(f"ALTER TABLE {self.in_sql} ADD COLUMNS ({columns})").collect()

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
            whole = self.spark.read.schema(StructType([*schema, *lacking_columns(found.schema, schema)]))
            return whole.parquet(literal(self.name)).withColumn(FILE, F.col("_metadata.file_path"))
        table = found.withColumn(FILE, F.input_file_name()) if self.holds_plain_files() else found
        return table.select(
            "*", *(F.lit(None).cast(c.dataType).alias(c.name) for c in lacking_columns(schema, found.schema))
        )


def lacking_columns(wanted: StructType, found: StructType) -> list[StructField]:
    return [item for item in wanted if item.name.lower() not in map(str.lower, found.names)]


def _ddl(kind: DataType) -> str:
    """Like `simpleString`, with the fields' names quoted."""
    if isinstance(kind, StructType):
        return f"struct<{', '.join(f'{quoted(item.name)}: {_ddl(item.dataType)}' for item in kind)}>"
    return f"array<{_ddl(kind.elementType)}>" if isinstance(kind, ArrayType) else kind.simpleString()
