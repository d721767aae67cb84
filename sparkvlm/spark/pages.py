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

_SHORTEST_RUN = 4  # pages, to be worth opening the document for
_RUNS_A_TASK = 8  # since a hash shares few runs unevenly
_BYTES_A_PAGE = 2 << 20  # the most that the copies of a file may add to the shuffle


def as_sources(cell: Column, is_array: bool) -> Column:
    """An array of the cell's images. A null cell has one, which is null."""
    return F.coalesce(cell, F.array(F.lit(None))) if is_array else F.array(cell)


def with_pages(df: DataFrame, name: str, sources: Column, reader: Reader, tasks: int = 1) -> DataFrame:
    """The column `name` is of the type `loading.PAGES`. Under `pages="each"`, each page gets a row of its own.

    With several `tasks`, a long document's pages are rendered by all of them.
    """
    locate = remote_udf(functools.partial(loading.locate, reader), loading.PAGES)
    df = df.withColumn(name, locate(F.struct(sources.alias("sources"))))
    if reader.paging.mode != "each":
        return df
    if tasks > 1:
        df = _in_runs(df, name, tasks)
    # The exploded rows reach the next UDF in order, so the document crosses to it only once.
    render = remote_udf(functools.partial(loading.render, reader), loading.PAGES)
    return df.withColumn(name, F.explode(name)).withColumn(name, render(F.col(name)))


def _in_runs(df: DataFrame, name: str, tasks: int) -> DataFrame:
    """Cuts each row's located pages into runs, each of which begins with the file, and shares those among the tasks."""
    pages, run = F.col(name), F.col(f"{name}_run")
    count, first = F.size(pages), pages[0]
    size = F.coalesce(F.length(first["data"]), F.lit(0))
    shortest = F.greatest(F.lit(_SHORTEST_RUN), count / (_RUNS_A_TASK * tasks), size / _BYTES_A_PAGE)
    length = F.ceil(shortest).cast("int")
    df = df.withColumn(f"{name}_run", F.explode(F.sequence(F.lit(1), count, length)))

    def with_file(page: Column, at: Column) -> Column:
        for field in "data", "reference":
            page = page.withField(field, F.when(at == 0, first[field]))
        return page

    place = F.hash(first["origin"], size, run)  # round-robin could lose pages when Spark reruns a task
    df = df.withColumns({name: F.transform(F.slice(pages, run, length), with_file), f"{name}_run": place})
    return df.repartition(tasks, run).drop(f"{name}_run")


def spread_pages(rows: DataFrame, key: Sequence[str], page: str, tasks: int) -> DataFrame:
    """Share a document's pages among the tasks by hash. Round-robin could lose pages when Spark reruns a task."""
    return rows if tasks == 1 else rows.repartition(tasks, *map(A.column, [*key, page]))
