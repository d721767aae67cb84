"""Reads a job's input once, and keeps its keys and its pending rows in the scratch space."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DateType, IntegralType, StringType, TimestampType

from sparkvlm.jobs.job import Step
from sparkvlm.jobs.queries import GIVES_VERSION, NEW
from sparkvlm.spark import annotations as A
from sparkvlm.spark.writing.sizes import in_few_tasks, in_one_task, sent_to_all

# The names are those of jobs/queries.py.
KEY, KEY_VERSION, REASON, POSITION = "_job_key", "_job_version", "_job_reason", "_job_position"
_STALE, _UNVERSIONED, _IS_BAD = "_job_stale", "_job_unversioned", "_job_is_bad"
CELLS = "_job_cell_"  # prefixes the input's own columns, so that they cannot clash with those above
# A query plan with one of these nodes runs the user's code.
_USER_CODE = re.compile(r"EvalPython|InPandas|InArrow|DeserializeToObject|UDF\(")
_FILE, FILE_HASH = "_job_file", "xxhash64(_metadata.file_path)"  # stands for the file that a row comes from
NAMED_FILES = 20_000  # the most in one filter, which Spark takes a second or two to plan


class Input(Protocol):
    def keys(self) -> DataFrame | None:
        """KEY and KEY_VERSION, without reading images. None if getting them would run the user's UDFs."""

    def rows(self, pending: DataFrame | None) -> DataFrame:
        """KEY, KEY_VERSION and the input's columns. Given `pending`, a subset of `keys()`, it may skip other rows."""


@dataclass(frozen=True)
class FrameInput:
    df: DataFrame
    key: Sequence[str]
    version: Sequence[str]
    columns: Sequence[str]

    def keys(self) -> DataFrame | None:
        bounded = [A.column(name).alias(f"bound_{at}") for at, name in enumerate(self._bounded)]
        keys = self.df.select(*self.identity(), *bounded)
        if _USER_CODE.search(plan := physical_plan(keys)):
            return None
        if self.names_files(plan):
            return self.df.select(*self.identity(), *bounded, F.expr(FILE_HASH).alias(_FILE))
        return keys

    def names_files(self, plan: str) -> bool:
        """Whether FILE_HASH can be selected. `plan` is that of a query on the input."""
        # A cached table's files need not be there any longer, and naming them would read them again.
        if "InMemoryFileIndex" in plan and "InMemoryRelation" not in plan:
            with contextlib.suppress(AnalysisException):  # a view or a union hides its rows' files
                _ = self.df["_metadata"]["file_path"]  # this fails quietly, and Spark 4 logs a failure in SQL
                return bool(self.df.select(F.expr(FILE_HASH)).columns)  # Spark Connect resolves names only when asked
        return False

    def rows(self, pending: DataFrame | None) -> DataFrame:
        df = self.df
        if pending is not None:
            count, within = self._extent(pending)
            # On the key's own columns, which lets Spark move the join below the user's UDFs.
            wanted = pending.select(*(F.col(KEY)[f"_{at}"].alias(name) for at, name in enumerate(self.key)))
            df = df.where(within & _in_files_of(pending)).join(sent_to_all(wanted, count), list(self.key), "left_semi")
        return df.select(*self.identity(), *as_cells(df, self.columns))

    @property
    def _bounded(self) -> list[str]:
        ordered = (IntegralType, StringType, TimestampType, DateType)
        return [name for name in (*self.key, *self.version) if isinstance(self.df.schema[name].dataType, ordered)]

    def _extent(self, pending: DataFrame) -> tuple[int, Column]:
        """The number of pending keys, and a filter on their range and their versions', by which files are skipped."""
        places = [F.col(f"bound_{at}") for at in range(len(self._bounded))]
        ends = [F.array(F.min(place), F.max(place)).cast("array<string>") for place in places]
        ranges = [F.when(F.count(place) == F.count(KEY), end) for place, end in zip(places, ends, strict=True)]
        within, (count, *bounds) = F.lit(True), pending.coalesce(1).agg(F.count(KEY), *ranges).collect()[0]
        for name, found in zip(self._bounded, bounds, strict=True):
            if found is not None:  # None if the column has nulls, which a range would drop
                within &= A.column(name).between(*(F.lit(end).cast(self.df.schema[name].dataType) for end in found))
        return int(count), within

    def identity(self) -> list[Column]:
        texts = [F.coalesce(self._text(name), F.lit("null")) for name in self.version]
        version = F.concat_ws(" ", *texts) if texts else F.lit(None).cast("string")
        return [key_of(self.key), version.alias(KEY_VERSION)]

    def _text(self, name: str) -> Column:
        kind, column = self.df.schema[name].dataType, A.column(name)
        if isinstance(kind, TimestampType):  # as text, it would change with the session's time zone
            return F.unix_micros(column).cast("string")
        return F.sha2(column, 256) if isinstance(kind, BinaryType) else column.cast("string")


def _in_files_of(pending: DataFrame) -> Column:
    """A filter by which Spark reads only the files that hold these keys, whatever the keys' order."""
    if _FILE not in pending.columns:
        return F.lit(True)
    files = [str(row[0]) for row in pending.select(_FILE).coalesce(1).distinct().limit(NAMED_FILES + 1).collect()]
    is_short = 0 < len(files) <= NAMED_FILES
    return F.expr(f"{FILE_HASH} IN ({', '.join(files)})") if is_short else F.lit(True)


def physical_plan(df: DataFrame) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as plan:
        df.explain()
    return plan.getvalue()


def key_of(names: Sequence[str]) -> Column:
    return F.struct(*(A.column(name).alias(f"_{at}") for at, name in enumerate(names))).alias(KEY)


def in_step(step: Step) -> Column:
    return (F.col(POSITION) > step.after) & (F.col(POSITION) <= step.last)


def as_cells(df: DataFrame, names: Sequence[str]) -> list[Column]:
    return [A.column(name).alias(CELLS + name, metadata=df.schema[name].metadata) for name in names]


def cells_of(df: DataFrame) -> DataFrame:
    cells = [item for item in df.schema if item.name.startswith(CELLS)]
    return df.select(*(A.column(c.name).alias(c.name.removeprefix(CELLS), metadata=c.metadata) for c in cells))


class Counts(NamedTuple):
    keys: int  # in the input
    pending: int
    bad: int  # the input's rows whose key is null or repeated
    written: int = 0  # keys in the output
    gone: int = 0  # those of them that the input lacks
    stale: int = 0  # rows in the output
    unversioned: int = 0  # its rows that get their first version


@dataclass(frozen=True)
class Staged:
    keys: DataFrame  # all of the input's keys, with KEY_VERSION and REASON
    rows: DataFrame  # a pending row also has its POSITION and its cells
    counts: Counts


@dataclass(frozen=True)
class Stager:
    """Builds the work list."""

    key: Sequence[str]
    compare: Callable[[DataFrame], DataFrame] | None  # joins keys with the output, if any, as `queries.REASONS` does
    keep: Callable[[str, DataFrame], DataFrame]  # stores a DataFrame in the scratch space, under a name
    slots: int | None  # how many tasks can run at once, if that is known

    def of_listing(self, listing: DataFrame) -> Staged:
        """For rows that have a POSITION, and no images."""
        return self._checked("input", _positioned(self._reasoned(listing, self.slots), F.col(POSITION)))

    def of_rows(self, source: Input, sample: int | None) -> Staged:
        """With `sample`, only that many pending keys need their rows: the first by position."""
        if (self.compare or sample) and (keys := source.keys()) is not None:
            staged = self._checked("keys", self._reasoned(keys, self.slots))
            if not staged.counts.pending:
                return staged
            wanted = min(staged.counts.pending, sample or staged.counts.pending)
            pending = staged.rows.where(F.col(REASON).isNotNull())
            pending = pending.orderBy(_position()).limit(wanted) if sample else pending
            listed = sent_to_all(pending.select(KEY, F.col(KEY_VERSION).alias("listed"), REASON), wanted)
            # Prefer the version that is read with the row, which can include a hash of its image.
            rows = source.rows(pending).join(listed, KEY)
            rows = rows.withColumn(KEY_VERSION, F.coalesce(KEY_VERSION, "listed"))
            rows = self.keep("pending", _positioned(rows, _position()))
            if _counts(in_one_task(rows, wanted), self.key) == Counts(wanted, wanted, 0):
                return replace(staged, rows=rows)
            # The input changed between reading its keys and its rows, so read both in a single pass.
        return self._checked("input", _positioned(self._reasoned(source.rows(None), None), _position()))

    def _reasoned(self, df: DataFrame, slots: int | None) -> DataFrame:
        if self.compare is None:
            return df.withColumn(REASON, F.lit(NEW))
        return self.compare(_with_bad_keys(in_few_tasks(df, slots, F.col(KEY)), self.key))

    def _checked(self, name: str, df: DataFrame) -> Staged:
        stored = self.keep(name, df)
        if self.compare:
            counts = _compared_counts(stored)
        else:
            counts = _counts(in_few_tasks(stored.select(KEY), self.slots, *_key_cells(self.key)), self.key)
        if counts.bad:
            raise ValueError(
                f"The key {', '.join(self.key)} is null or repeated in {counts.bad} row(s), so a resumed "
                "job could not tell which are done. Drop those rows, or add a column to the key."
            )
        return Staged(stored.where(F.col(KEY).isNotNull()).select(KEY, KEY_VERSION, REASON), stored, counts)


def _key_cells(key: Sequence[str]) -> list[Column]:
    return [F.col(KEY)[f"_{at}"] for at in range(len(key))]


def _with_bad_keys(df: DataFrame, key: Sequence[str]) -> DataFrame:
    """Marks them in the shuffle that the comparison with the output needs anyway."""
    is_copy = F.row_number().over(Window.partitionBy(KEY).orderBy(KEY)) > 1
    return df.withColumn(_IS_BAD, F.greatest(is_copy, *(cell.isNull() for cell in _key_cells(key))))


def _counts(rows: DataFrame, key: Sequence[str]) -> Counts:
    """Of rows that were not compared with an output."""
    total, distinct = rows.agg(F.count(F.lit(1)), F.count_distinct(*_key_cells(key))).collect()[0]
    return Counts(int(total), int(total), int(total - distinct))  # Connect 3.5 gives numpy's integers


def _compared_counts(compared: DataFrame) -> Counts:
    """In one task, whatever their number: the comparison's shuffle has left them in few files."""
    totals = (
        f"COUNT({KEY})",
        f"COUNT({REASON})",
        f"COUNT_IF({_IS_BAD})",
        f"COUNT({_STALE})",
        f"COUNT_IF({KEY} IS NULL)",
        f"COALESCE(SUM({_STALE}), 0)",
        f"COALESCE(SUM(CASE WHEN {GIVES_VERSION} THEN {_UNVERSIONED} END), 0)",
    )
    return Counts(*map(int, compared.coalesce(1).alias("i").selectExpr(*totals).collect()[0]))


def _position() -> Column:
    return F.shiftrightunsigned(F.xxhash64(KEY), 1)


def _positioned(df: DataFrame, position: Column) -> DataFrame:
    """Add POSITION and sort by it, so that a step reads one range of each file. Done rows' cells become null."""
    pending = F.col(REASON).isNotNull()
    cells = [
        F.when(pending, A.column(item.name)).alias(item.name, metadata=item.metadata)
        for item in df.schema
        if item.name.startswith(CELLS)
    ]
    position = F.when(pending, position).alias(POSITION)
    compared = [name for name in (_STALE, _UNVERSIONED, _IS_BAD) if name in df.columns]
    return df.select(KEY, KEY_VERSION, REASON, *compared, position, *cells).sortWithinPartitions(POSITION)
