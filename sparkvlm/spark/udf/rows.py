"""How a row crosses to Python: the columns that the JVM sends, and the requests that they make."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Request
from sparkvlm.images.reader import sources_in
from sparkvlm.jobs.config import JobConfig
from sparkvlm.questions.cells import from_text
from sparkvlm.spark.udf.frames import Record, items

WANTED = "wanted"
CELLS = "cells"  # in place of `values`, in a row that has not come from the JVM
_EACH, _NO_ORIGIN = "each_image", "A row with no origin"


def images(annotations: Column, each: bool = False) -> Column:
    def image(item: Column) -> Column:
        return F.struct(
            *(item[name].alias(name) for name in ("origin", "height", "width", "nChannels", "text")),
            item["result"].alias("data"),
            *(F.try_element_at(item["metadata"], F.lit(key)).alias(key) for key in ("error_kind", "error", "page")),
        )

    return F.transform(annotations, image).alias(_EACH if each else "images")


def light_images(annotations: list[Any], each: bool) -> Record:
    failures = dict.fromkeys(("error_kind", "error"))
    found = [{**failures, **item.metadata, **vars(item), "data": item.result} for item in annotations]
    return {_EACH if each else "images": found}


def texts(annotations: Column, prefix: str) -> Column:
    """An empty text stays empty, so that the stage's own prompt takes its place."""

    def text(item: Column) -> Column:
        return F.when(item["result"] != "", F.concat(F.lit(prefix), item["result"])).otherwise("")

    return F.transform(annotations, text).alias("texts")


def light_texts(annotations: list[Any], prefix: str) -> Record:
    return {"texts": [item.result and prefix + item.result for item in annotations]}


def cells(columns: Sequence[Column]) -> Column:
    return typed_cells([(column.cast("string"), F.typeof(column)) for column in columns])


def typed_cells(pairs: Sequence[tuple[Column, Column]]) -> Column:
    """Each cell's text, and then its type. Sent as they are, pandas would cast cells to suit their neighbours."""
    return F.array(*(part for pair in pairs for part in pair)).alias("values")


def values_in(typed: Any) -> list[object]:
    texts = [text if isinstance(text, str) else None for text in typed]
    return [from_text(text, kind or "") for text, kind in zip(texts[::2], texts[1::2], strict=True)]


def requests_in(config: JobConfig, row: Record) -> list[Request]:
    """`images` get one request together. `texts` get one each, and so do the images of `each_image`."""
    if not row.get(WANTED, True):
        return []
    cells = values_in(row["values"]) if "values" in row else row.get(CELLS, ())
    request = functools.partial(config.request, cells=cells, choices=row.get("choices"))
    if "texts" in row:
        return [request(text, [], origin=f"The text {text[:60]!r}") for text in items(row["texts"])]
    if _EACH in row:
        requests = [request(None, [_source(item)], origin=item["origin"] or _NO_ORIGIN) for item in items(row[_EACH])]
        return requests or [request(None, [None], origin=_NO_ORIGIN)]
    found = items(row["images"])
    prompt = row.get("prompt") or next((image["text"] for image in found if image.get("text")), None)
    origin = next((image["origin"] for image in found if image["origin"]), _NO_ORIGIN)
    made = request(prompt, [None] if row["images"] is None else list(map(_source, found)), origin=origin)
    return [replace(made, page_numbers=list(map(_page_number, found)))]


def _page_number(image: Record) -> int | None:
    """The command sends a number, and an annotation's metadata a text."""
    number = str(image.get("number") or image.get("page")).removesuffix(".0")
    return int(number) if number.isdigit() else None


def _source(image: Record) -> object:
    return RowError(image["error_kind"], image["error"]) if image.get("error_kind") else sources_in(image)[0]
