"""ImageAssembler's work on the executors: fetching sources and rendering pages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pandas as pd
from pyspark.sql.types import ArrayType, StructType

from sparkvlm.images import pages
from sparkvlm.images.pages import PageRecord
from sparkvlm.images.reader import Reader
from sparkvlm.spark.udf.frames import in_series, records

_PAGE = (
    StructType()
    .add("origin", "string")
    .add("number", "integer")
    .add("data", "binary")
    .add("error_kind", "string")
    .add("error", "string")
    .add("reference", "string")
    .add("seconds", "double")
    .add("duration", "double")
    .add("frame_number", "integer")
)
PAGES = ArrayType(_PAGE)


def locate(reader: Reader, frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    """List the pages of each row's `sources`, and render them. With pages='each', `render` does that later."""
    rows = pages.locate(reader, ([None] if row["sources"] is None else list(row["sources"]) for row in records(frames)))
    return _series(rows if reader.paging.mode == "each" else (pages.render(reader, row, as_png=True) for row in rows))


def render(reader: Reader, frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    """Render the pages that `locate` listed, after Spark has exploded them to one page a row."""
    located = (PageRecord(**{**row, "number": row["number"] and int(row["number"])}) for row in records(frames))
    return _series([page] for page in pages.render(reader, located, as_png=True))


def _series(rows: Iterable[Iterable[PageRecord]]) -> Iterator[pd.Series]:
    return in_series(
        ([{name: getattr(page, name) for name in _PAGE.names} for page in row] for row in rows),
        lambda row: sum(len(page["data"] or b"") for page in row),
    )
