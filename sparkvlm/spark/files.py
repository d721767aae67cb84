"""Lists, copies and deletes files wherever Spark can write, with Spark's own credentials."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from sparkvlm.images.sources import file_uri, local_path
from sparkvlm.jobs.claim import JobError
from sparkvlm.jobs.journal import Folder
from sparkvlm.jobs.storage import ArrowFolder
from sparkvlm.spark.session import is_connect
from sparkvlm.spark.udf.remote import remote_udf

_ABSENT = ("PATH_NOT_FOUND", "UNABLE_TO_INFER_SCHEMA", "DELTA_PATH_DOES_NOT_EXIST", "DELTA_TABLE_NOT_FOUND")
_OBJECT_STORES = ("s3", "s3a", "s3n", "gs", "oss", "cos", "obs")  # where a file appears whole when it is closed


def files_of(spark: SparkSession) -> HadoopFiles | ConnectFiles:
    return ConnectFiles(spark) if is_connect(spark) else HadoopFiles(spark)


def literal(path: str) -> str:
    """Escape a path for reading. Spark treats it as a glob when it reads, but not when it writes."""
    return re.sub(r"([][{}*?])", r"\\\1", path)


@contextlib.contextmanager
def unless_absent() -> Iterator[None]:
    """Suppress Spark's error for a path that does not exist or has no data."""
    try:
        yield
    except AnalysisException as error:
        if not any(reason in str(error) for reason in _ABSENT):
            raise


def files_under(spark: SparkSession, folder: str) -> list[str]:
    """The full paths of a folder's files, at any depth, except hidden ones."""
    with unless_absent():
        # With two paths and a schema, Spark 4 neither logs a missing path nor opens a file.
        reader = spark.read.schema("unused int").option("recursiveFileLookup", True)
        return sorted(set(map(unquote, reader.parquet(literal(folder), literal(folder)).inputFiles())))
    return []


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

    def can_make(self, folder: str) -> bool:
        """Tries it, and removes the folder again."""
        system, found = self._open(folder)
        try:
            return system.mkdirs(found) and system.delete(found, True)
        except Py4JJavaError:
            return False

    def upload(self, local: Path, path: str) -> None:
        system, found = self._open(path)
        system.copyFromLocalFile(False, True, self._open(file_uri(local))[1], found)

    def download(self, path: str, local: Path) -> None:
        system, found = self._open(path)
        system.copyToLocalFile(False, found, self._open(file_uri(local))[1], True)

    def in_folder(self, folder: str, change: Callable[[Folder], None]) -> None:
        whole = self.qualified(folder)
        change(ArrowFolder(local_path(whole)) if whole.startswith("file:") else _HadoopFolder(self, whole))

    def _open(self, path: str) -> tuple[Any, Any]:
        found = self._spark._jvm.org.apache.hadoop.fs.Path(path)
        return found.getFileSystem(self._spark._jsparkSession.sessionState().newHadoopConf()), found


class _HadoopFolder:
    """A `journal.Folder` that uses Hadoop's file systems, through the driver's JVM."""

    def __init__(self, files: HadoopFiles, root: str) -> None:
        self._system, self._jvm, self._gateway = files._open(root)[0], files._spark._jvm, files._spark._sc._gateway
        self._root, self._scheme = root, root.partition(":")[0]

    def exists(self, path: str) -> bool:
        return self._system.exists(self._path(path))

    def read(self, path: str) -> bytes:
        with contextlib.closing(self._system.open(self._path(path))) as file:
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(file))

    def write(self, path: str, data: bytes) -> None:
        with contextlib.closing(self._system.create(self._path(path), True)) as file:
            file.write(data)

    def replace(self, source: str, target: str) -> None:
        """Hadoop's plain rename does not overwrite. Outside HDFS and object stores, the target is briefly missing."""
        system, hadoop, old, new = self._system, self._jvm.org.apache.hadoop.fs, self._path(source), self._path(target)
        system.mkdirs(new.getParent())
        if self._scheme == "hdfs":
            options = self._gateway.new_array(hadoop.Options.Rename, 1)
            options[0] = hadoop.Options.Rename.OVERWRITE
            system.rename(old, new, options)
            return
        if self._scheme in _OBJECT_STORES:
            done = hadoop.FileUtil.copy(system, old, system, new, True, True, system.getConf())
        else:
            self.delete(target)
            done = system.rename(old, new)
        if not done:
            raise JobError(f"{self._root}/{source} could not be moved. Resume, which tries again.")

    def delete(self, path: str) -> None:
        if self.exists(path) and not self._system.delete(self._path(path), True):
            raise JobError(f"{self._root}/{path} could not be deleted. Resume, which tries again.")

    def _path(self, path: str) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path(f"{self._root}/{path}")


class ConnectFiles:
    """Spark Connect has no file API. To delete, this overwrites with no rows, which leaves an empty folder."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    def qualified(self, path: str) -> str:
        return path.rstrip("/")

    def names(self, folder: str) -> list[str]:
        """The folder's entries, except those that are hidden or hold no visible file."""
        own = folder.rstrip("/").rpartition("/")[2]
        return sorted({path.rpartition(f"/{own}/")[2].partition("/")[0] for path in files_under(self._spark, folder)})

    def in_folder(self, folder: str, change: Callable[[Folder], None]) -> None:
        """Run `change` on an executor, with pyarrow. `folder` must be a full path, and `change` must pickle."""
        call = remote_udf(functools.partial(_changed, folder, change), StringType())(F.struct("id"))
        if problem := self._spark.range(1, numPartitions=1).select(call).collect()[0][0]:
            raise JobError(problem)

    def delete(self, path: str) -> None:
        settings = {"partitionOverwriteMode": "static", "mapreduce.fileoutputcommitter.marksuccessfuljobs": "false"}
        nothing = self._spark.range(0).selectExpr("id", "id AS part")
        nothing.write.mode("overwrite").options(**settings).partitionBy("part").parquet(path)


def _changed(folder: str, change: Callable[[Folder], None], frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    for _ in frames:
        try:
            change(ArrowFolder(local_path(folder)))
            yield pd.Series([""])
        except (JobError, OSError, ValueError) as error:
            remedy = "On Spark Connect, Python on the executors must reach the output. Resume, or write a Delta table."
            yield pd.Series([f"The files of {folder} could not be replaced ({error}). {remedy}"])
