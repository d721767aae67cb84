"""Lists, copies and deletes files wherever Spark can write, with Spark's own credentials."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkvlm.spark.session import is_connect

_ABSENT = ("PATH_NOT_FOUND", "UNABLE_TO_INFER_SCHEMA", "DELTA_PATH_DOES_NOT_EXIST", "DELTA_TABLE_NOT_FOUND")


def files_of(spark: SparkSession) -> HadoopFiles | ConnectFiles:
    return ConnectFiles(spark) if is_connect(spark) else HadoopFiles(spark)


def literal(path: str) -> str:
    """Spark reads a path as a glob, though it writes to it as it stands."""
    return re.sub(r"([][{}*?])", r"\\\1", path)


@contextlib.contextmanager
def unless_absent() -> Iterator[None]:
    try:
        yield
    except AnalysisException as error:
        if not any(reason in str(error) for reason in _ABSENT):
            raise


class HadoopFiles:
    def __init__(self, spark: SparkSession) -> None:
        self._spark: Any = spark

    def qualified(self, path: str) -> str:
        system, found = self._open(path)
        return system.makeQualified(found).toString()

    def names(self, folder: str) -> list[str]:
        system, found = self._open(folder)
        return [item.getPath().getName() for item in system.listStatus(found)] if system.exists(found) else []

    def delete(self, path: str) -> None:
        system, found = self._open(path)
        system.delete(found, True)

    def upload(self, local: Path, path: str) -> None:
        system, found = self._open(path)
        system.copyFromLocalFile(False, True, self._open(f"file:{local}")[1], found)

    def download(self, path: str, local: Path) -> None:
        system, found = self._open(path)
        system.copyToLocalFile(False, found, self._open(f"file:{local}")[1], True)

    def _open(self, path: str) -> tuple[Any, Any]:
        found = self._spark._jvm.org.apache.hadoop.fs.Path(path)
        return found.getFileSystem(self._spark._jsparkSession.sessionState().newHadoopConf()), found


class ConnectFiles:
    """Connect has no file system. Deleting is overwriting with nothing, which leaves an empty folder."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    def qualified(self, path: str) -> str:
        return path.rstrip("/")

    def names(self, folder: str) -> list[str]:
        """Those that hold a file which is not hidden."""
        own = folder.rstrip("/").rpartition("/")[2]
        with unless_absent():
            # With two paths and a schema, Spark 4 neither logs an absent one nor opens a file.
            reader = self._spark.read.schema("unused int").option("recursiveFileLookup", True)
            found = reader.parquet(literal(folder), literal(folder)).inputFiles()
            return sorted({unquote(path).rpartition(f"/{own}/")[2].partition("/")[0] for path in found})
        return []

    def delete(self, path: str) -> None:
        settings = {"partitionOverwriteMode": "static", "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false"}
        nothing = self._spark.range(0).selectExpr("id", "id AS part")
        nothing.write.mode("overwrite").options(**settings).partitionBy("part").parquet(path)
