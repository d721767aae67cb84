"""ImageAssembler's work on the executors: fetching sources and rendering pages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pandas as pd
from pyspark.sql.types import ArrayType, StructType

from sparkvlm.images import pages
from sparkvlm.images.pages import Page
from sparkvlm.images.reader import Reader
from sparkvlm.spark.udf.frames import in_series, records

PAGES = ArrayType(
    StructType()
    .add("origin", "string")
    .add("number", "integer")
    .add("data", "binary")
    .add("error_kind", "string")
    .add("error", "string")
)


def locate(reader: Reader, frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    """From rows of `sources` to their pages: rendered, unless each is to become a row of its own."""
    rows = pages.locate(reader, ([None] if row["sources"] is None else list(row["sources"]) for row in records(frames)))
    return _series(rows if reader.paging.mode == "each" else (pages.render(reader, row) for row in rows))


def render(reader: Reader, frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    """From rows of one located page to rows of one rendered page."""
    located = (Page(**{**row, "number": row["number"] and int(row["number"])}) for row in records(frames))
    return _series([page] for page in pages.render(reader, located))


def _series(rows: Iterable[Iterable[Page]]) -> Iterator[pd.Series]:
    return in_series(
        ([vars(page) for page in row] for row in rows),
        lambda row: sum(len(page["data"] or b"") for page in row),
    )
