"""Where a job keeps its claim, its work list and its current step: in a folder, or in tables beside the output."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import secrets
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from sparkvlm.images.sources import file_uri, local_path
from sparkvlm.jobs.claim import SCRATCH, JobError, Scratch
from sparkvlm.spark.files import files_of, files_under, literal
from sparkvlm.spark.session import is_connect, task_slots

# Small pages and row groups, so that a step reads its own rows and few others, and holds few images at once.
_PARQUET_OPTIONS = {
    "parquet.block.size": str(8 << 20),
    "parquet.page.size": str(64 << 10),
    "parquet.page.size.row.check.min": "1",
    "parquet.enable.dictionary": "false",
}
_PROBES_PER_WORKER = 2
_ROOTS = re.compile(r"(\w+:(//[^/]*)?)?(/Volumes(/[^/]+){3}|(/dbfs)?(/mnt/[^/]+)?)")  # of a store, a volume or a mount
_log = logging.getLogger(__name__)


class SparkScratch(Scratch):
    def __init__(self, spark: SparkSession, output: str) -> None:
        self._spark, self._output = spark, output

    def keep(self, name: str, df: DataFrame, secret: str | None = None) -> DataFrame:
        """Store the rows, and return a DataFrame that reads them back.

        Columns are stored by position, since some formats forbid some names. Strings in the columns whose names begin
        with `secret` are encrypted, with a key that is never stored.
        """
        places = {f"_{at}": item for at, item in enumerate(df.schema)}
        kinds = {place: item.dataType for place, item in places.items() if item.dataType.simpleString() != "void"}
        key = F.lit(secrets.token_bytes(16))
        keys = {place: key for place, item in places.items() if secret and item.name.startswith(secret)}
        stored = df.toDF(*places).select(
            *(_stored(F.col(place), kind, keys.get(place)).alias(place) for place, kind in kinds.items())
        )
        # A filter skips whole Parquet pages of the filtered column, so with images its pages must have few rows.
        images = any("binary" in kind.simpleString() for kind in kinds.values())
        self._save(
            name, stored.write.options(**_PARQUET_OPTIONS).option("parquet.page.row.count.limit", 2 if images else 200)
        )
        cells = {place: _restored(F.col(place), kind, keys.get(place)) for place, kind in kinds.items()}
        return self._load(name, stored).select(
            *(cells.get(place, F.lit(None)).alias(item.name, metadata=item.metadata) for place, item in places.items())
        )

    def mark(self, name: str) -> None:
        """Write a marker from many tasks, which also tests that the driver sees what the executors write."""
        count = _PROBES_PER_WORKER * (task_slots(self._spark) or 2)
        if (found := self._count_probes(name, self._spark.range(count, numPartitions=count))) != count:
            raise JobError(
                f"The executors wrote {count} test rows for {self._output}, and the driver sees {found}. "
                "Write to a path that the driver and every executor share."
            )

    @abstractmethod
    def _count_probes(self, name: str, probes: DataFrame) -> int:
        """Store rows that have a task each, and count those that the driver then sees."""

    @abstractmethod
    def _save(self, name: str, writer: DataFrameWriter) -> None: ...

    @abstractmethod
    def _load(self, name: str, like: DataFrame) -> DataFrame: ...


class FolderScratch(SparkScratch):
    def __init__(self, spark: SparkSession, output: str, folder: str | None = None) -> None:
        super().__init__(spark, output)
        self._folder, self._files = folder or f"{output.rstrip('/')}/{SCRATCH}", files_of(spark)

    def names(self) -> list[str]:
        return self._files.names(self._folder)

    def drop(self, name: str) -> None:
        self._files.delete(f"{self._folder}/{name}")

    def close(self) -> None:
        self._files.delete(self._folder)
        if not is_connect(self._spark) and not self._files.names(self._output):
            self._files.delete(self._output)

    def _count_probes(self, name: str, probes: DataFrame) -> int:
        self._save(name, probes.write)
        return len(files_under(self._spark, f"{self._folder}/{name}"))

    def _save(self, name: str, writer: DataFrameWriter) -> None:
        writer.parquet(f"{self._folder}/{name}")

    def _load(self, name: str, like: DataFrame) -> DataFrame:
        return self._spark.read.schema(like.schema).parquet(literal(f"{self._folder}/{name}"))


class TableScratch(SparkScratch):
    """Scratch tables in the session's default format, since a managed table's folder may not be writable."""

    def __init__(self, spark: SparkSession, output: str) -> None:
        super().__init__(spark, output)
        *self._namespace, own = name_parts(output)
        self._prefix = re.sub(r"\W", "_", own.lower()) + f"{SCRATCH}_"

    def names(self) -> list[str]:
        inside = f"IN {quoted(*self._namespace)}" if self._namespace else ""
        found = self._spark.sql(f"SHOW TABLES {inside} LIKE '{self._prefix}*'").collect()
        return [row.tableName.lower().removeprefix(self._prefix) for row in found]

    def drop(self, name: str) -> None:
        """Without PURGE, Iceberg forgets a table and leaves its files, which hold the pending images."""
        statement, folder = f"DROP TABLE IF EXISTS {self._table(name)}", self._iceberg_folder(name)
        try:
            self._spark.sql(f"{statement} PURGE").collect()
        except Exception as refusal:  # each catalogue has its own error for an option that it lacks
            _log.debug(f"The catalogue did not purge {self._table(name)}: {type(refusal).__name__}.")
            self._spark.sql(statement).collect()
        if folder:  # PURGE misses the files of a task that was never committed, as when its host was lost
            with contextlib.suppress(Exception):  # only the catalogue may have the store's credentials
                files_of(self._spark).delete(folder)

    def _iceberg_folder(self, name: str) -> str | None:
        """The table's folder, if it is Iceberg's and is named after the table, and so holds nothing else."""
        with contextlib.suppress(AnalysisException):  # the table has gone
            found = described(self._spark, self._table(name))
            is_own = self._prefix + name in found.get("Location", "").rpartition("/")[2]
            if is_own and found.get("Provider") == "iceberg" and not is_connect(self._spark):
                return found["Location"]
        return None

    def close(self) -> None:
        """There is no folder to remove."""

    def _count_probes(self, name: str, probes: DataFrame) -> int:
        return len(self.keep(name, probes).collect())

    def _save(self, name: str, writer: DataFrameWriter) -> None:
        writer.saveAsTable(self._table(name))

    def _load(self, name: str, like: DataFrame) -> DataFrame:
        return self._spark.table(self._table(name))

    def _table(self, name: str) -> str:
        return quoted(*self._namespace, self._prefix + name)


def folder_beside(output: str) -> str | None:
    """A hidden folder next to the output, or None if the output is a root, and so has nothing next to it."""
    if output.startswith("file:"):
        path = Path(local_path(output)).resolve()  # so that jobs which name it by different links see each other
        if os.path.ismount(path):
            return None
        output = file_uri(path)
    if _ROOTS.fullmatch(output := output.rstrip("/")):
        return None
    parent, slash, own = output.rpartition("/")
    return f"{parent}{slash}_{own}{SCRATCH}"


def _stored(column: Column, kind: DataType, key: Column | None) -> Column:
    def stored(value: Column, is_text: bool) -> Column:
        value = value.cast("binary")
        return _between_sentinels(F.aes_encrypt(value, key) if is_text and key is not None else value)

    return _map_values(column, kind, _as_bytes(kind, key), stored)


def _restored(column: Column, kind: DataType, key: Column | None) -> Column:
    def restored(cell: Column, is_text: bool) -> Column:
        value = F.aes_decrypt(cell[1], key) if is_text and key is not None else cell[1]
        return value.cast("string") if is_text else value

    return _map_values(column, kind, _as_bytes(kind, key), restored)


def _as_bytes(kind: DataType, key: Column | None) -> tuple[str, ...]:
    """The types to store as bytes within a column of this type. Strings count, since one may be a base64 image."""
    return (
        ("binary", "string") if key is not None or kind.simpleString() in ("string", "array<string>") else ("binary",)
    )


def _between_sentinels(value: Column) -> Column:
    """Put the value between two short ones, which then become the minimum and maximum in Parquet's statistics.

    The writer keeps those of every row group until the file ends, so large images would fill the heap. Before
    Spark 4, no option turns that off.
    """
    return F.array(F.expr("X''"), value, F.expr("X'FFFFFFFFFFFFFFFF'"))


def _map_values(
    column: Column, kind: DataType, types: tuple[str, ...], change: Callable[[Column, bool], Column]
) -> Column:
    """Changes each value of those types, at any depth of arrays, structs and the values of maps."""
    if kind.simpleString() in types:
        return change(column, kind.simpleString() == "string")
    if not any(name in kind.simpleString() for name in types):
        return column
    if isinstance(kind, ArrayType):
        return F.transform(column, lambda item: _map_values(item, kind.elementType, types, change))
    if isinstance(kind, MapType):
        return F.transform_values(column, lambda _, item: _map_values(item, kind.valueType, types, change))
    if isinstance(kind, StructType):
        fields = (_map_values(column[item.name], item.dataType, types, change).alias(item.name) for item in kind)
        return F.when(column.isNotNull(), F.struct(*fields))
    return column


def described(spark: SparkSession, table: str) -> dict[str, str]:
    """A table's properties. They are listed after its columns, and so win over a column of the same name."""
    return {row[0]: row[1] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {table}").collect()}


def name_parts(table: str) -> list[str]:
    parts = re.findall(r"`((?:[^`]|``)+)`|([^.`]+)", table)
    return [inside.replace("``", "`") or bare.strip() for inside, bare in parts]


def quoted(*parts: str) -> str:
    return ".".join(f"`{part.replace('`', '``')}`" for part in parts)
