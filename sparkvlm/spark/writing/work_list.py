"""Reads a job's input once, and keeps its keys and its pending rows in the scratch space."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DateType, IntegralType, StringType, TimestampType

from sparkvlm.jobs.queries import NEW
from sparkvlm.spark import annotations as A

# The names are those of jobs/queries.py.
KEY, KEY_VERSION, REASON, POSITION = "_job_key", "_job_version", "_job_reason", "_job_position"
CELLS = "_job_cell_"  # prefixes the input's own columns, so that they cannot clash with the four above
# A query plan with one of these nodes runs the user's code.
_USER_CODE = re.compile(r"EvalPython|InPandas|InArrow|DeserializeToObject|UDF\(")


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
        keys = self.df.select(*self._identity(), *bounded)
        with contextlib.redirect_stdout(io.StringIO()) as plan:
            keys.explain()
        return None if _USER_CODE.search(plan.getvalue()) else keys

    def rows(self, pending: DataFrame | None) -> DataFrame:
        df = self.df
        if pending is not None:
            df = df.where(self._within(pending))
            # On the key's own columns, which lets Spark move the join below the user's UDFs.
            wanted = pending.select(*(F.col(KEY)[f"_{at}"].alias(name) for at, name in enumerate(self.key)))
            df = df.join(wanted, list(self.key), "left_semi")
        return df.select(*self._identity(), *as_cells(df, self.columns))

    @property
    def _bounded(self) -> list[str]:
        ordered = (IntegralType, StringType, TimestampType, DateType)
        return [name for name in (*self.key, *self.version) if isinstance(self.df.schema[name].dataType, ordered)]

    def _within(self, pending: DataFrame) -> Column:
        """A filter on the range of the pending keys and versions. Unlike a join, it lets the source skip files."""
        places = [F.col(f"bound_{at}") for at in range(len(self._bounded))]
        ends = [F.array(F.min(place), F.max(place)).cast("array<string>") for place in places]
        ranges = [F.when(F.count(place) == F.count(KEY), end) for place, end in zip(places, ends, strict=True)]
        within = F.lit(True)
        for name, found in zip(self._bounded, pending.agg(*ranges).collect()[0] if ranges else (), strict=True):
            if found is not None:  # None if the column has nulls, which a range would drop
                within &= A.column(name).between(*(F.lit(end).cast(self.df.schema[name].dataType) for end in found))
        return within

    def _identity(self) -> list[Column]:
        texts = [F.coalesce(self._text(name), F.lit("null")) for name in self.version]
        version = F.concat_ws(" ", *texts) if texts else F.lit(None).cast("string")
        return [key_of(self.key), version.alias(KEY_VERSION)]

    def _text(self, name: str) -> Column:
        kind, column = self.df.schema[name].dataType, A.column(name)
        if isinstance(kind, TimestampType):  # as text, it would change with the session's time zone
            return F.unix_micros(column).cast("string")
        return F.sha2(column, 256) if isinstance(kind, BinaryType) else column.cast("string")


def key_of(names: Sequence[str]) -> Column:
    return F.struct(*(A.column(name).alias(f"_{at}") for at, name in enumerate(names))).alias(KEY)


def as_cells(df: DataFrame, names: Sequence[str]) -> list[Column]:
    return [A.column(name).alias(CELLS + name, metadata=df.schema[name].metadata) for name in names]


def cells_of(df: DataFrame) -> DataFrame:
    cells = [item for item in df.schema if item.name.startswith(CELLS)]
    return df.select(*(A.column(c.name).alias(c.name.removeprefix(CELLS), metadata=c.metadata) for c in cells))


@dataclass(frozen=True)
class Staged:
    keys: DataFrame  # all of the input's keys, with KEY_VERSION and REASON
    rows: DataFrame  # a pending row also has its POSITION and its cells
    total: int
    pending: int


def stage(
    source: Input,
    key: Sequence[str],
    with_reasons: Callable[[DataFrame], DataFrame] | None,
    keep: Callable[[str, DataFrame], DataFrame],
    sample: int | None,
) -> Staged:
    """Build the work list. `keep` stores a DataFrame in the scratch space under a name.

    `with_reasons` adds REASON by comparing keys with the output, and is None if there is no output yet. With `sample`,
    only that many pending keys need their rows: the first by position.
    """
    reasoned = with_reasons or (lambda df: df.withColumn(REASON, F.lit(NEW)))

    def counted(df: DataFrame) -> tuple[int, int, int]:
        whole = F.count_distinct(*(F.col(KEY)[f"_{at}"] for at in range(len(key))))
        rows, distinct, pending = df.agg(F.count(F.lit(1)), whole, F.count(REASON)).collect()[0]
        return int(rows), int(rows - distinct), int(pending)  # Connect 3.5 gives numpy's integers

    def checked(keys: DataFrame, rows: DataFrame) -> Staged:
        total, bad, pending = counted(keys)
        if bad:
            raise ValueError(
                f"The key {', '.join(key)} is null or repeated in {bad} row(s), so a resumed "
                "job could not tell which are done. Drop those rows, or add a column to the key."
            )
        return Staged(keys.select(KEY, KEY_VERSION, REASON), rows, total, pending)

    if (with_reasons or sample) and (keys := source.keys()) is not None:
        keys = keep("keys", reasoned(keys))
        staged, pending = checked(keys, keys), keys.where(F.col(REASON).isNotNull())
        if not staged.pending:
            return staged
        wanted = min(staged.pending, sample or staged.pending)
        pending = pending.orderBy(_position()).limit(wanted) if sample else pending
        # Prefer the version that is read with the row, which can include a hash of its image.
        rows = source.rows(pending).join(pending.select(KEY, F.col(KEY_VERSION).alias("listed"), REASON), KEY)
        rows = rows.withColumn(KEY_VERSION, F.coalesce(KEY_VERSION, "listed"))
        rows = keep("pending", _positioned(rows))
        if counted(rows) == (wanted, 0, wanted):
            return Staged(staged.keys, rows, staged.total, staged.pending)
        # The input changed between reading its keys and its rows, so read both in a single pass.
    rows = keep("input", _positioned(reasoned(source.rows(None))))
    return checked(rows, rows)


def _position() -> Column:
    return F.shiftrightunsigned(F.xxhash64(KEY), 1)


def _positioned(df: DataFrame) -> DataFrame:
    """Add POSITION and sort by it, so that a step reads one range of each file. Done rows' cells become null."""
    pending = F.col(REASON).isNotNull()
    cells = [
        F.when(pending, A.column(item.name)).alias(item.name, metadata=item.metadata)
        for item in df.schema
        if item.name.startswith(CELLS)
    ]
    position = F.when(pending, _position()).alias(POSITION)
    return df.select(KEY, KEY_VERSION, REASON, position, *cells).sortWithinPartitions(POSITION)
