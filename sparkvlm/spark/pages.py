"""Adds a column of fetched images and rendered pages to a table."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkvlm.images.reader import Reader
from sparkvlm.spark import annotations as A
from sparkvlm.spark.udf import loading
from sparkvlm.spark.udf.remote import remote_udf


def as_sources(cell: Column, is_array: bool) -> Column:
    """An array of the cell's images. A null cell has one, which is null."""
    return F.coalesce(cell, F.array(F.lit(None))) if is_array else F.array(cell)


def with_pages(df: DataFrame, name: str, sources: Column, reader: Reader) -> DataFrame:
    """The column `name` is of the type `loading.PAGES`. Under `pages="each"`, each page gets a row of its own."""
    locate = remote_udf(functools.partial(loading.locate, reader), loading.PAGES)
    df = df.withColumn(name, locate(F.struct(sources.alias("sources"))))
    if reader.paging.mode != "each":
        return df
    # The exploded rows reach the next UDF in order, so the document crosses to it only once.
    render = remote_udf(functools.partial(loading.render, reader), loading.PAGES)
    return df.withColumn(name, F.explode(name)).withColumn(name, render(F.col(name)))


def spread_pages(rows: DataFrame, key: Sequence[str], page: str, tasks: int) -> DataFrame:
    """Share a document's pages among the tasks by hash. Round-robin could lose pages when Spark reruns a task."""
    return rows if tasks == 1 else rows.repartition(tasks, *map(A.column, [*key, page]))
