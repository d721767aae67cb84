"""A table that changes, answered every night."""

import os
import shutil

import pytest
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.base import ImageAssembler
from sparkvlm.spark.session import changed_setting
from sparkvlm.spark.writing.target import Target
from tests.spark.helpers import assembler, expected, fitted, generated, images, read, stage, table
from tests.spark.mishaps import check_fingerprints, check_mishaps
from tests.spark.nights import check_nights
from tests.support import serving


@pytest.mark.parametrize(
    "as_table", [pytest.param(False, marks=pytest.mark.only_on(4)), pytest.param(True, marks=pytest.mark.only_on(3))]
)
def test_versions_redo_prune_and_overwrite(spark, tmp_path, as_table):
    check_nights(spark, "nightly" if as_table else str(tmp_path / "out"), None)
    assert [item.tableName for item in spark.sql("SHOW TABLES").collect() if "sparkvlm" in item.tableName] == []


@pytest.mark.parametrize(
    "as_table", [pytest.param(False, marks=pytest.mark.only_on(3)), pytest.param(True, marks=pytest.mark.only_on(4))]
)
def test_mishaps(spark, tmp_path, as_table):
    check_mishaps(spark, "mishaps" if as_table else str(tmp_path / "my out [1]"), None)


@pytest.mark.only_on(4)
def test_rows_are_replaced_on_a_file_system_that_only_hadoop_knows(spark, tmp_path):
    spark._jsc.hadoopConfiguration().set("fs.viewfs.mounttable.mounts.link./data", tmp_path.as_uri())
    files = images(3)
    for night in files[:2], files[::2]:
        df = table(spark, night)
        sparkvlm.write(generated(), df, "viewfs://mounts/data/out", key="id", version="content", resume=True)
    assert [row.answer for row in read(spark, tmp_path / "out")] == list(map(str.strip, expected(files[::2])))


@pytest.mark.only_on(4)
def test_a_rewrite_ignores_the_tasks_of_the_one_before(spark, tmp_path, monkeypatch):
    """A store can list a task's folder after it was deleted. Here, the first rewrite's comes back during the prune."""
    files, write_files, folders, copy = images(3), Target.write_files, [], str(tmp_path / "copy")

    def haunted(self, rows, by, folder):
        folders.append(folder.removeprefix("file:"))
        task = f"{folders[0]}/_temporary/0/task_202601010000000_0001_m_000000"
        if len(folders) > 1:
            bring_back = F.udf(lambda: bool(shutil.copytree(copy, task, dirs_exist_ok=True)), "boolean")
            rows = rows.where(bring_back.asNondeterministic()())
        write_files(self, rows, by, folder)
        if len(folders) == 1:
            shutil.copytree(folders[0], copy, ignore=shutil.ignore_patterns("*_SUCCESS*"))

    monkeypatch.setattr(Target, "write_files", haunted)
    for night in files, files[::-2]:
        df = table(spark, night).coalesce(1)
        sparkvlm.write(generated(), df, tmp_path / "out", key="id", version="content", prune=True, numPartitions=1)
    assert len(folders) == 2
    assert [row.answer for row in read(spark, tmp_path / "out")] == list(map(str.strip, expected(files[::-2])))


@pytest.mark.only_on(4)
def test_the_docs_recipe(spark, tmp_path):
    """Spark's binaryFile would drop the first two files."""
    (folder := tmp_path / "photos" / "2026").mkdir(parents=True)
    (tmp_path / "link").symlink_to(folder.parent)
    files = images(3)
    for name, data in {"_DSC0042.jpg": files[0], "empty.png": b"", "plain.png": files[1]}.items():
        (folder / name).write_bytes(data)

    def night(source):
        listed = sparkvlm.list_images(spark, source)
        model = fitted(listed, assembler(inputCol="path", allowedRoots=str(source)), stage(prompt="What?"))
        stats = sparkvlm.write(model, listed, tmp_path / "out", key="path", version="version", prune=True)
        rows = spark.read.parquet(str(tmp_path / "out")).orderBy("path").collect()
        return stats.rows, [row.error_kind or row.answer[0].result for row in rows]

    right = expected(files)
    assert night(folder.parent) == (3, [right[0], "empty_image", right[1]])
    loaded = ImageAssembler.loadImagesAsBytes(spark, str(folder)).orderBy("path").collect()
    assert [(row.path, bytes(row.image.data)) for row in loaded] == [
        (f"file:{path}", path.read_bytes()) for path in sorted(folder.iterdir())
    ]
    (folder / "empty.png").write_bytes(files[2])
    assert night(tmp_path / "link") == (1, [right[0], right[2], right[1]])


def test_what_is_listed_whole_or_not_at_all(spark, tmp_path):
    assert sparkvlm.list_images(spark, tmp_path).collect() == []
    (tmp_path / "a.csv").write_text("path\na.png\n")
    with pytest.warns(UserWarning, match=r"Skipped 1 .*a\.csv"):
        sparkvlm.list_images(spark, tmp_path)
    with pytest.raises(ValueError, match="is a list or a table"):
        sparkvlm.list_images(spark, tmp_path / "a.csv")
    (tmp_path / "share").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ValueError, match=r"incomplete: .*share"):
        sparkvlm.list_images(spark, tmp_path)


def test_a_prompt_columns_fingerprint_is_exact(spark):
    check_fingerprints(spark)


@pytest.mark.only_on(4)
def test_the_work_list_holds_no_signed_url(spark, tmp_path):
    seen = []

    def respond(request):
        seen.append([path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()])
        return 200, {}, images(1)[0]

    with serving(respond) as (url, _), changed_setting(spark, "spark.sql.parquet.compression.codec", "none"):
        link = f"{url}/a.png?Signature=SECRET"
        df = spark.createDataFrame(
            [("row-one", [(None, link)])], "id string, content array<struct<bytes: binary, path: string>>"
        )
        stats = sparkvlm.write(generated(allowed_hosts=["127.0.0.1"]), df, tmp_path / "out", key="id")
    stored = b"".join(seen[0])
    assert (stats.errors, b"row-one" in stored, b"SECRET" in stored) == (0, True, False)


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
    df.write.parquet(str(tmp_path / "lake" / "theirs"))
    before = read(spark, out)
    for job, settings, said in [
        ((model, df, out), {"redo": "cutoff"}, "'cutoff' is no kind of error"),
        ((model, df, out), {"redo": "colour = 'red'"}, "redo must be a condition on the columns"),
        ((model, df, out), {"redo": 3}, "redo takes"),
        ((model, df, out), {"version": "etag", "resume": True}, "'etag'"),
        ((model, df, out), {"overwrite": True, "prune": True}, "not both"),
        ((model, df.union(df), out), {"overwrite": True}, "null or repeated"),
        ((model, df, tmp_path / "theirs"), {"overwrite": True}, "not written by sparkvlm"),
        ((model, df, tmp_path / "lake"), {}, "holds 'theirs', which was not written"),
        ((model, df.limit(0), out), {"overwrite": True}, "The input is empty"),
        ((model, df.withColumn("id", F.col("path")), out), {"resume": True}, "'id' is int in .* and string"),
        ((fitted(df, assembler(), stage(choices=["a"])), df, out), {"redo": "true"}, "'answer_scores' is absent"),
        ((generated().answer, df, out), {}, "whole result"),
    ]:
        with pytest.raises(ValueError, match=said):
            sparkvlm.write(*job, key="id", **settings)
    assert (read(spark, out), os.listdir(tmp_path / "lake")) == (before, ["theirs"])
