"""How rows are added, replaced and removed: in plain files, or in a format with transactions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkvlm.jobs.columns import DONE, STATE
from sparkvlm.spark import annotations as A
from sparkvlm.spark.files import files_of
from sparkvlm.spark.session import temporary_view
from sparkvlm.spark.writing.scratch import quoted
from sparkvlm.spark.writing.target import FILE, Target, lacking_columns

STALE, PRUNED = "sparkvlm_stale", "sparkvlm_pruned"
_ROWS_A_FILE = 200_000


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
        outdated = seen is not None and bool(lacking_columns(self.schema, seen.schema))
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
