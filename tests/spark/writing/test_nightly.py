"""A table that changes, answered every night."""

import pytest
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import functions
from sparkvlm.spark.writing.calls import ColumnAnswering
from tests.spark.helpers import assembler, expected, fitted, generated, images, read, stage, table
from tests.spark.nights import check_nights
from tests.support import checkpoint, serving


@pytest.mark.parametrize(
    "as_table", [pytest.param(False, marks=pytest.mark.only_on(4)), pytest.param(True, marks=pytest.mark.only_on(3))]
)
def test_versions_redo_prune_and_overwrite(spark, tmp_path, as_table):
    check_nights(spark, "nightly" if as_table else str(tmp_path / "out"), None)
    assert [item.tableName for item in spark.sql("SHOW TABLES").collect() if "sparkvlm" in item.tableName] == []


@pytest.mark.only_on(3)
def test_a_narrower_input_keeps_the_other_keys_retry_rows(spark, tmp_path):
    down = {"/0", "/1"}
    with serving(lambda request: (503, {}, b"") if request.path in down else (200, {}, images(1)[0])) as (url, _):
        df = spark.createDataFrame([(at, f"{url}/{at}") for at in range(3)], "id int, content string")
        model = fitted(df, assembler(allowedHosts="127.0.0.1", fetchRetries=0), stage())
        sparkvlm.write(model, df, tmp_path / "out", key="id")
        down.clear()
        sparkvlm.write(model, df.where("id = 1"), tmp_path / "out", key="id", resume=True)
    assert [(row.id, row.sparkvlm_state, row.error_kind) for row in read(spark, tmp_path / "out")] == [
        *((0, "retry", "server_error"), (1, "done", None), (2, "done", None))
    ]


@pytest.mark.only_on(4)
def test_a_rerun_with_nothing_new_loads_no_model_and_reads_no_image(spark, tmp_path):
    (tmp_path / "in").mkdir()
    for at, data in enumerate(images(2)):
        (tmp_path / "in" / f"{at}.png").write_bytes(data)
    df = spark.read.format("binaryFile").load(str(tmp_path / "in"))
    job = (fitted(df, assembler(), stage(modelShipping="never")), df, tmp_path / "out")
    sparkvlm.write(*job, key="path", version="modificationTime")
    for at in range(2):  # with these wrong checksums, Spark can list the files but not read them
        (tmp_path / "in" / f".{at}.png.crc").write_bytes(b"crc\0\0\0\2\0" + bytes(400))
    with pytest.raises(Exception, match="Checksum"):
        df.collect()
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        job[0].stages[1].setDevice("cuda")  # on which no worker here can load it
        stats = sparkvlm.write(*job, key="path", version="modificationTime", resume=True)
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    assert (stats.rows, stats.skipped) == (0, 2)


@pytest.mark.only_on(4)
def test_the_column_function(spark, tmp_path):
    df = table(spark, [*images(2), b"junk"]).withColumn("said", F.lit("mine")).withColumn("nothing", F.lit(None))
    right = [*map(str.strip, expected(images(2))), None]
    sparkvlm.write(generated(df.content), df.where("id = 0"), tmp_path / "flat", key=["id", "path"])
    stats = sparkvlm.write(generated(), df, tmp_path / "flat", key=["id", "path"], resume=True)
    assert [(row.answer, row.error_kind) for row in read(spark, tmp_path / "flat")] == [
        *((text, None) for text in right[:2]),
        (None, "not_an_image"),
    ]
    assert (stats.skipped, stats.errors_by_kind, stats.output_tokens) == (1, {"not_an_image": 1}, 6)
    with pytest.raises(ValueError, match="in their settings"):
        sparkvlm.write(generated(max_new_tokens=7), df, tmp_path / "flat", key=["id", "path"], resume=True)

    asking = [functions.generate("content", F.lit(text), checkpoint("qwen2vl")) for text in ("A?", "A?", "B?")]
    stamps = [str(ColumnAnswering([column], df, ["id"]).stamp(["id"])) for column in asking]
    assert stamps[0] == stamps[1] != stamps[2]

    def twice(rows):
        return rows.withColumns({"said": generated(), "more": generated(choices=["a", "b"])})

    stats = sparkvlm.write(twice, df, tmp_path / "two", key="id")
    rows = read(spark, tmp_path / "two")
    assert ([row.said.answer for row in rows], rows[0].more.scores.keys()) == (right, {"a", "b"})
    assert stats.prompt_tokens == sum(row.said.prompt_tokens + row.more.prompt_tokens for row in rows)


@pytest.mark.only_on(3)
def test_an_empty_input_gives_an_empty_table(spark, tmp_path):
    df = table(spark, images(1))
    stats = sparkvlm.write(generated().alias("said"), df.where("id < 0"), tmp_path / "out", key="id")
    assert (stats.rows, "said" in spark.read.parquet(str(tmp_path / "out")).columns) == (0, True)


@pytest.mark.only_on(4)
def test_what_cannot_be_honoured_is_refused_and_changes_nothing(spark, tmp_path):
    df, out = table(spark, images(1)), tmp_path / "out"
    model = fitted(df, assembler(), stage())
    sparkvlm.write(model, df, out, key="id")
    df.write.parquet(str(tmp_path / "theirs"))
    before = read(spark, out)
    for job, settings, said in [
        ((model, df, out), {"redo": "cutoff"}, "'cutoff' is no kind of error"),
        ((model, df, out), {"redo": "colour = 'red'"}, "redo must be a condition on the columns"),
        ((model, df, out), {"redo": 3}, "redo takes"),
        ((model, df, out), {"version": "etag", "resume": True}, "'etag'"),
        ((model, df, out), {"overwrite": True, "prune": True}, "not both"),
        ((model, df.union(df), out), {"overwrite": True}, "null or repeated"),
        ((model, df, tmp_path / "theirs"), {"overwrite": True}, "not written by sparkvlm"),
        ((model, df.withColumn("id", F.col("path")), out), {"resume": True}, "'id' is int in .* and string"),
        ((fitted(df, assembler(), stage(choices=["a"])), df, out), {"redo": "true"}, "'answer_scores' is absent"),
        ((generated().answer, df, out), {}, "whole result"),
    ]:
        with pytest.raises(ValueError, match=said):
            sparkvlm.write(*job, key="id", **settings)
    assert read(spark, out) == before
