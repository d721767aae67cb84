"""One week of a nightly job, for every kind of output."""

import time

import pytest
from pyspark.sql import functions as F

import sparkvlm
from tests.spark.helpers import assembler, fitted, images, stage
from tests.support import document, one, tiny


def check_nights(spark, target, format):
    files = [*images(3), document(3, "TIFF"), document(2, "TIFF")]

    def night(versions, tokens=2, **settings):
        df = spark.createDataFrame(
            [(key, files[at], at) for key, at in versions.items()], "id string, content binary, v int"
        )
        model = fitted(df, assembler(pages="each"), stage(maxOutputLength=tokens))
        stats = sparkvlm.write(model, df, target, key="id", format=format, **{"version": "v", **settings})
        table = spark.read.format(format or "parquet").load(target) if "/" in target else spark.table(target)
        rows = table.withColumn("seconds", F.col("sparkvlm_time").cast("double")).orderBy("id", "page").collect()
        return stats, rows

    def lengths(rows):
        return [(row.id, row.output_tokens) for row in rows]

    began = time.time()
    _, first = night({"a": 0, "b": 1, "doc": 3})
    assert all(began < row.seconds < time.time() for row in first)

    # One image has changed, and a document has lost a page.
    stats, rows = night({"a": 2, "b": 1, "doc": 4}, resume=True)
    assert (stats.rows, stats.skipped, [row.id for row in rows], rows[1]) == (3, 1, ["a", "b", "doc", "doc"], first[1])
    assert rows[0].answer[0].result == one(tiny("qwen2vl"), sparkvlm.Request(None, files[2:3]), max_new_tokens=2).text
    assert rows[0].seconds > first[0].seconds

    stats, rows = night(
        {"a": 2, "b": 1}, tokens=5, version=None, redo=["timeout", "id = 'b' AND finish_reason = 'length'"]
    )
    assert (stats.rows, lengths(rows)) == (1, [("a", 2), ("b", 5), ("doc", 2), ("doc", 2)])
    assert rows[1].sparkvlm_version == "1"
    assert rows[1].sparkvlm_run.endswith(f" amends {rows[0].sparkvlm_run}")
    with pytest.raises(ValueError, match="in their settings"):
        night({"a": 2}, tokens=5, resume=True)

    stats, rows = night({"b": 1, "c": 0}, prune=True)
    assert (stats.rows, stats.pruned, lengths(rows)) == (1, 2, [("b", 5), ("c", 2)])
    assert lengths(night({"z": 0}, tokens=3, overwrite=True)[1]) == [("z", 3)]
