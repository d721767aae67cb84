"""From input annotations to the rows that `worker.Task` reads: in a job, and on the driver."""

from __future__ import annotations

from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkvlm.spark.udf.frames import Record


def images(annotations: Column) -> Column:
    def image(item: Column) -> Column:
        return F.struct(
            *(item[name].alias(name) for name in ("origin", "height", "width", "text")),
            item["nChannels"].alias("channels"),
            item["result"].alias("data"),
            *(F.try_element_at(item["metadata"], F.lit(key)).alias(key) for key in ("error_kind", "error")),
        )

    return F.transform(annotations, image).alias("images")


def light_images(annotations: list[Any]) -> Record:
    failures = dict.fromkeys(("error_kind", "error"))
    return {
        "images": [
            {**failures, **item.metadata, **vars(item), "channels": item.nChannels, "data": item.result}
            for item in annotations
        ]
    }


def texts(annotations: Column, prefix: str) -> Column:
    """An empty text stays empty, so that the stage's own prompt takes its place."""

    def text(item: Column) -> Column:
        return F.when(item["result"] != "", F.concat(F.lit(prefix), item["result"])).otherwise("")

    return F.transform(annotations, text).alias("texts")


def light_texts(annotations: list[Any], prefix: str) -> Record:
    return {"texts": [item.result and prefix + item.result for item in annotations]}
