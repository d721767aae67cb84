"""Where a resumable job writes: a path or a table."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, StructField, StructType

from sparkvlm.jobs import journal
from sparkvlm.jobs.columns import DONE, STATE
from sparkvlm.jobs.guards import check_folder
from sparkvlm.spark.files import HadoopFiles, files_of, files_under, literal, unless_absent
from sparkvlm.spark.session import changed_setting
from sparkvlm.spark.writing.scratch import (
    FolderScratch,
    SparkScratch,
    TableScratch,
    described,
    folder_beside,
    name_parts,
    quoted,
)

FILE = "sparkvlm_file"
_ATTEMPT = "mapreduce.job.application.attempt.id"
_FILE_FORMATS = ("parquet", "orc", "json", "csv", "avro", "hive")


@dataclass
class Target:
    spark: SparkSession
    name: str
    is_path: bool
    format: str | None
    _columns: StructType | None = None  # a Parquet folder's, since finding them takes a Spark job

    @classmethod
    def of(cls, spark: SparkSession, target: str | os.PathLike[str], format: str | None) -> Target:
        name = os.fspath(target)
        is_path = not isinstance(target, str) or "/" in name or "\\" in name or name.endswith(".parquet")
        if is_path and format not in (None, "parquet", "delta"):
            raise ValueError(f"A path is written as parquet or delta, not {format}. For other formats, name a table.")
        return cls(spark, name, is_path, format or ("parquet" if is_path else None))

    @property
    def identity(self) -> str:
        """The output's canonical name, for its lock. A local folder has the same one as it does without Spark."""
        if not self.is_path:
            *namespace, own = name_parts(self.name)
            database = self.spark.catalog.getDatabase(".".join(namespace) or self.spark.catalog.currentDatabase())
            return f"{database.locationUri} {database.catalog}.{database.name}.{own}".lower()
        path = files_of(self.spark).qualified(self.name)
        return os.path.realpath(path.removeprefix("file:")) if path.startswith(("file:", "/")) else path

    @property
    def scratch(self) -> SparkScratch:
        if not self.is_path:
            return TableScratch(self.spark, self.name)
        # Databricks refuses to write plain Parquet within a Delta table's folder.
        folder = None if self._is_folder else folder_beside(files_of(self.spark).qualified(self.name))
        return FolderScratch(self.spark, self.name, folder if folder and self._can_make(folder) else None)

    def _can_make(self, folder: str) -> bool:
        """A user may have leave to write only within the table. Spark Connect cannot tell without a job."""
        files = files_of(self.spark)
        return not isinstance(files, HadoopFiles) or files.can_make(f"{folder}_{secrets.token_hex(4)}")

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
            self.refresh()
            return self.spark.table(self.name)
        if self.format == "parquet" and not files_of(self.spark).names(self.name):
            return None
        with unless_absent():
            reader = self.spark.read.format(self.format or "parquet")
            reader = reader.schema(self._columns) if self._columns else reader
            table = reader.load(literal(self.name) if self._is_folder else self.name)
            self._columns = table.schema if self._is_folder else None
            return table if table.columns else None  # Connect looks only when asked for the columns
        return None

    def refresh(self) -> None:
        """Forget what is known of the output, after its files were changed."""
        self._columns = None
        if not self.is_path:
            with contextlib.suppress(PySparkException):  # a serverless session caches nothing, and refuses this
                self.spark.catalog.refreshTable(self.name)

    def write(self, rows: DataFrame, mode: str) -> None:
        writer = rows.write.mode(mode).partitionBy(STATE).option("maxRecordsPerFile", 0)
        writer = writer.format(self.format) if self.format else writer
        if mode == "overwrite":
            writer = writer.options(overwriteSchema="true", partitionOverwriteMode="static")
        # Hadoop commits every file in the attempt's folder, even a killed driver's, so use a new attempt id.
        attempt = str(1 + secrets.randbelow(1 << 30))
        if self.is_path:
            writer.option(_ATTEMPT, attempt).save(self.name)
            return
        with contextlib.ExitStack() as stack:
            # A serverless session refuses the setting. Its tables are Delta, which leaves no such files.
            with contextlib.suppress(PySparkException):
                stack.enter_context(changed_setting(self.spark, _ATTEMPT, attempt))
            writer.saveAsTable(self.name)

    def write_files(self, rows: DataFrame, by: str, folder: str) -> None:
        """Write files in the output's format under `folder`, partitioned by the column `by`."""
        kind = "parquet" if self.is_path else described(self.spark, self.in_sql)["Provider"].lower()
        if kind == "hive":
            raise ValueError(f"The rows of {self.name} cannot be replaced in Hive's format. Use Parquet or Delta.")
        writer = rows.write.format(kind).mode("overwrite").partitionBy(by)
        writer.options(maxRecordsPerFile=0, partitionOverwriteMode="static").save(folder)

    def add_partitions(self, states: Iterable[str]) -> None:
        """Register a table's partitions, since a catalogue does not find new folders by itself."""
        for state in () if self.is_path else states:
            with contextlib.suppress(AnalysisException):  # this catalogue does not track partitions
                self.spark.sql(f"ALTER TABLE {self.in_sql} ADD IF NOT EXISTS PARTITION ({STATE}='{state}')").collect()

    def prepare(self, schema: StructType, clear: bool) -> None:
        """Create the output if it is missing, empty it if `clear` is set, and add any columns that it lacks."""
        if self._is_folder:
            if clear:
                self._clear_folder()
        elif (found := self.read()) is None or clear:
            self.write(self.spark.createDataFrame([], schema), "append" if found is None else "overwrite")
        elif missing := missing_columns(schema, found.schema):
            columns = ", ".join(f"{quoted(item.name)} {_ddl(item.dataType)}" for item in missing)
            self.spark.sql(f"ALTER TABLE {self.in_sql} ADD COLUMNS ({columns})").collect()

    def keep_columns(self, schema: StructType) -> None:
        """Write an empty file if there is none, so that an output without rows still has a schema."""
        if self.read() is None:
            nothing = self.spark.createDataFrame([], schema).drop(STATE).repartition(1)
            nothing.write.mode("append").parquet(f"{self.name}/{STATE}={DONE}")

    def holds_plain_files(self) -> bool:
        return (
            self._is_folder if self.is_path else described(self.spark, self.in_sql)["Provider"].lower() in _FILE_FORMATS
        )

    def unfinished_commit(self) -> list[str]:
        """The files that a killed job left in the journal."""
        roots = {self.name.rstrip("/")} if self._is_folder else set()
        if not self.is_path and self.spark.catalog.tableExists(self.name) and self.holds_plain_files():
            roots = {
                location := described(self.spark, self.in_sql)["Location"],
                unquote(location),
            }  # Spark 3.5 escapes it
        folders = (f"{root}/{journal.FOLDER}" for root in roots)
        return [path for name in folders if files_of(self.spark).names(name) for path in files_under(self.spark, name)]

    def check_contents(self) -> None:
        """Refuse a folder that holds other data or another format, since Spark would append to it regardless."""
        names = files_of(self.spark).names(self.name) if self.is_path else []
        is_delta = self.is_path and bool(files_of(self.spark).names(f"{self.name}/_delta_log"))
        if is_delta and self._is_folder:  # removing its files as if they were plain Parquet would ruin it
            raise ValueError(f"{self.name} is a Delta table. Pass format='delta'.")
        if not is_delta:
            check_folder(self.name, names)
            if self.format == "delta" and any(name.startswith(STATE) for name in names):
                raise ValueError(f"{self.name} holds plain Parquet files. Remove format='delta', or write elsewhere.")

    @property
    def _is_folder(self) -> bool:
        return self.is_path and self.format == "parquet"

    def _clear_folder(self) -> None:
        files = files_of(self.spark)
        for name in files.names(self.name):
            if name.startswith(f"{STATE}="):
                files.delete(f"{self.name}/{name}")
        self.refresh()

    def table(self, schema: StructType) -> DataFrame:
        """The output with at least the schema's columns and, if it holds plain files, with FILE."""
        if (found := self.read()) is None:
            return self.spark.createDataFrame([], schema).withColumn(FILE, F.lit(""))
        if self._is_folder:
            whole = self.spark.read.schema(StructType([*schema, *missing_columns(found.schema, schema)]))
            return whole.parquet(literal(self.name)).withColumn(FILE, F.col("_metadata.file_path"))
        table = found.withColumn(FILE, F.input_file_name()) if self.holds_plain_files() else found
        return table.select(
            "*", *(F.lit(None).cast(c.dataType).alias(c.name) for c in missing_columns(schema, found.schema))
        )


def missing_columns(wanted: StructType, found: StructType) -> list[StructField]:
    return [item for item in wanted if item.name.lower() not in map(str.lower, found.names)]


def _ddl(kind: DataType) -> str:
    """Like `simpleString`, with the fields' names quoted."""
    if isinstance(kind, StructType):
        return f"struct<{', '.join(f'{quoted(item.name)}: {_ddl(item.dataType)}' for item in kind)}>"
    return f"array<{_ddl(kind.elementType)}>" if isinstance(kind, ArrayType) else kind.simpleString()
