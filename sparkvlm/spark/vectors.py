"""`sparkvlm.duplicates` and `sparkvlm.search`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkvlm.core.decoding import Array
from sparkvlm.jobs.columns import FINGERPRINT, VERSION
from sparkvlm.jobs.vectors import columns, groups, neighbours
from sparkvlm.jobs.vectors.groups import GROUP, IS_DOCUMENT, KEEP, MARGIN, SIMILARITY, SIZE, Closeness
from sparkvlm.jobs.vectors.model import GivenModel, VectorSpace, check_query
from sparkvlm.spark import annotations as A
from sparkvlm.spark.udf.remote import remote_map, remote_udf

_ONE_TASK_ROWS = 250_000  # more vectors than this are split into shards
_SHARD_ROWS, _ROUNDS = 50_000, 3
_SAMPLE_PER_SHARD, _MOST_SAMPLED = 100, 20_000  # the vectors that the driver collects, to place the shards
_BATCH_ROWS = 4096
_NAME = "_sparkvlm_name"  # a row's key, as text
_INPUT = {_NAME: T.StringType(), "vector": T.ArrayType(T.FloatType()), "prefer": T.DoubleType(), "shard": T.LongType()}
_RESULT = {
    _NAME: T.StringType(),
    GROUP: T.StringType(),
    SIZE: T.LongType(),
    SIMILARITY: T.DoubleType(),
    IS_DOCUMENT: T.BooleanType(),
}


def duplicates(
    df: DataFrame,
    key: str | Sequence[str] | None = None,
    *,
    threshold: float | None = None,
    margin: float = MARGIN,
    prefer: str | None = None,
    column: str | None = None,
    model: GivenModel = None,
) -> DataFrame:
    """Group the near-duplicate rows. Return every row, with its `duplicate_group` and whether to `keep` it.

    Each group keeps the row with the highest value in the column `prefer`, which by default is the file's size if
    the table records it. A tie goes to the shortest key. `threshold` is a cosine similarity, and its default depends
    on the model. Without it, a document is grouped only with its exact copies. Rows outside a group must be `margin`
    times as far away as those in it.
    """
    table = _VectorTable.of(df, column, groups.COLUMNS)
    closeness = table.space.closeness(threshold, margin, model)
    keys = columns.key_columns(df.columns, [key] if isinstance(key, str) else key or (), table.fingerprints)
    if not keys:
        raise ValueError(columns.NO_KEY)
    named = df.withColumn(_NAME, F.concat_ws(groups.KEY_SEPARATOR, *(A.column(item).cast("string") for item in keys)))
    rows = named.where(F.size(table.vector) > 0).select(_NAME, table.vector.alias("vector"), _preference(df, prefer))
    if repeated := named.groupBy(_NAME).count().where(F.col("count") > 1).first():
        raise columns.not_unique(keys, repeated[0])

    rounds = _shard_centres(rows, table.count)
    rows = rows.withColumn("shard", F.lit(0).cast("long"))
    if rounds:
        rows = remote_map(rows, functools.partial(_placed, rounds[0]), _schema(_INPUT))
    for centres in [*rounds[1:], None]:
        # Spark would merge small partitions if it were not given their number, and these are heavy to compute.
        rows = rows.repartition(2 * len(rounds[0]) if rounds else 1, "shard").sortWithinPartitions("shard")
        returns = _schema(_RESULT if centres is None else _INPUT)
        rows = remote_map(rows, functools.partial(_grouped, closeness, centres), returns)

    kept = F.coalesce(GROUP, _NAME)
    return named.join(rows, _NAME, "left").select(
        *map(A.column, df.columns),
        kept.alias(GROUP),
        F.coalesce(SIZE, F.lit(1)).alias(SIZE),
        (kept == F.col(_NAME)).alias(KEEP),
        SIMILARITY,
        IS_DOCUMENT,
    )


def search(
    df: DataFrame,
    text: str | None = None,
    *,
    image: Any = None,
    k: int = 10,
    column: str | None = None,
    model: GivenModel = None,
) -> DataFrame:
    """Return the `k` rows that are nearest to a text or an image, the nearest first, with their `similarity`.

    The query is embedded on the driver, by the model that made the table's vectors.
    """
    check_query(text, image, k)
    table = _VectorTable.of(df, column, [SIMILARITY])
    if not table.count:
        return df.limit(0).withColumn(SIMILARITY, F.lit(None).cast("double"))
    score = remote_udf(functools.partial(_scored, table.space.query(text, image, model)), T.DoubleType())
    scored = df.where(F.size(table.vector) > 0).withColumn(SIMILARITY, score(F.struct(table.vector.alias("vector"))))
    keys = map(A.column, columns.key_columns(df.columns, (), table.fingerprints))
    return scored.where(F.col(SIMILARITY).isNotNull()).orderBy(F.desc(SIMILARITY), *keys).limit(k)


@dataclass(frozen=True)
class _VectorTable:
    vector: Column
    space: VectorSpace
    fingerprints: list[str | None]
    count: int  # of the rows that have a vector

    @classmethod
    def of(cls, df: DataFrame, column: str | None, added: Sequence[str]) -> _VectorTable:
        if not hasattr(df, "sparkSession") or df.isStreaming:
            raise TypeError("Pass a Spark DataFrame that is not a stream, such as spark.read.parquet(path).")
        columns.check_free(df.columns, added)
        fields, floats = df.schema.fields, (T.FloatType(), T.DoubleType())
        arrays = [item.name for item in fields if getattr(item.dataType, "elementType", None) in floats]
        vector = A.column(name := columns.vector_column(arrays, column)).cast("array<float>")
        run = F.col(FINGERPRINT) if FINGERPRINT in df.columns else F.lit(None).cast("string")
        kinds = df.select(F.size(vector).alias("length"), run.alias("run")).groupBy("length", "run").count().collect()
        filled = [row for row in kinds if (row.length or 0) > 0]
        # A stage names its model in the metadata of its column of annotations.
        made_by = next((item.metadata.get("ref") for item in fields if f"{item.name}_embedding" == name), None)
        space = VectorSpace.of([row.length for row in filled], [row.run for row in filled], made_by)
        return cls(vector, space, [row.run for row in kinds], sum(row["count"] for row in filled))


def _preference(df: DataFrame, prefer: str | None) -> Column:
    if prefer is None:
        size = F.regexp_extract(F.col(VERSION) if VERSION in df.columns else F.lit(""), groups.FILE_SIZE, 1)
        return F.when(size != "", size.cast("double")).alias("prefer")
    times = (T.DateType, T.TimestampType, T.TimestampNTZType)
    ordered = [item for item in df.schema if isinstance(item.dataType, (T.NumericType, T.BooleanType, *times))]
    name = columns.find_column([item.name for item in ordered], prefer, "numbers, times or booleans")
    value = A.column(name).cast("timestamp") if isinstance(df.schema[name].dataType, times) else A.column(name)
    return value.cast("double").alias("prefer")


def _schema(types: Mapping[str, T.DataType]) -> T.StructType:
    return T.StructType([T.StructField(name, kind) for name, kind in types.items()])


def _shard_centres(rows: DataFrame, count: int) -> list[Array]:
    """For each round, the centres that split the rows into shards. Rows that one round parts may meet in the next."""
    if count <= _ONE_TASK_ROWS:
        return []
    shards = math.ceil(count / _SHARD_ROWS)
    step = math.ceil(count / min(shards * _SAMPLE_PER_SHARD, _MOST_SAMPLED))
    sampled = rows.where(F.xxhash64(_NAME) % step == 0).select(_NAME, "vector").limit(2 * _MOST_SAMPLED).toPandas()
    sample = _matrix(pd.DataFrame(sampled).sort_values(_NAME)["vector"])
    neighbours.normalise(sample)
    rng = np.random.default_rng(0)
    return [neighbours.centres_of(sample, shards, rng) for _ in range(_ROUNDS)]


def _matrix(cells: Iterable[Any]) -> Array:
    return np.array(list(cells), np.float32)


def _scored(query: Array, frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    return (pd.Series(neighbours.similarities(_matrix(frame["vector"]), query)) for frame in frames)


def _placed(centres: Array, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    for frame in frames:
        neighbours.normalise(vectors := _matrix(frame["vector"]))
        yield frame.assign(shard=neighbours.cells_of(vectors, centres))


def _grouped(closeness: Closeness, centres: Array | None, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Group each shard. If another round follows, with those `centres`, send each group whole to its shard in it."""
    rows = (row for frame in frames for row in frame.itertuples(index=False, name=None))
    for _, shard in itertools.groupby(rows, itemgetter(3)):
        names, vectors, prefer = _arrays(shard)
        found = groups.group(vectors, names, prefer, closeness)
        if centres is None:
            cells = names, [names[row] for row in found.kept], found.sizes, found.similarities, found.is_document
            result = pd.DataFrame(dict(zip(_RESULT, cells, strict=True)))
        else:
            shards = neighbours.cells_of(vectors, centres)[found.kept]
            result = pd.DataFrame(dict(zip(_INPUT, (names, list(vectors), prefer, shards), strict=True)))
        yield from (result.iloc[start : start + _BATCH_ROWS] for start in range(0, len(result), _BATCH_ROWS))


def _arrays(rows: Iterable[tuple[Any, ...]]) -> tuple[Sequence[str], Array, Array]:
    names, vectors, prefer, _ = zip(*rows, strict=True)
    return names, _matrix(vectors), np.array(prefer, np.float64)
