"""A job on Spark's binaryFile source reads each image in its own step, and copies none."""

import os

import pytest
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.spark.writing import file_input
from sparkvlm.spark.writing.file_input import FileInput
from sparkvlm.spark.writing.work_list import FrameInput
from tests.spark.helpers import assembler, expected, fitted, images, read, stage, texts

PADDING = 300_000


def listed(spark, folder, files):
    folder.mkdir(exist_ok=True)
    for at, data in files.items():
        (folder / f"{at}.png").write_bytes(data)
    df = spark.read.format("binaryFile").load(str(folder))
    return df.withColumn("id", F.regexp_extract("path", r"(\d+)\.png$", 1).cast("int"))


@pytest.mark.parametrize("named", [20_000, 1], ids=["by name", "by range"])
def test_no_image_is_copied_before_or_after_a_kill(spark, tmp_path, monkeypatch, named):
    monkeypatch.setattr(file_input, "NAMED_FILES", named)
    files, scratch = images(5), []
    df = listed(spark, tmp_path / "in", {at: data + os.urandom(PADDING) for at, data in enumerate(files)})
    model = fitted(df, assembler(), stage(prompt="What?"))

    def note_scratch(_):
        scratch.append(sum(path.stat().st_size for path in (tmp_path / "out/_sparkvlm").rglob("*")))
        if len(scratch) == 1:
            raise KeyboardInterrupt

    def run():
        return sparkvlm.write(model, df, tmp_path / "out", "id", True, rowsPerStep=2, progress=note_scratch)

    with pytest.raises(KeyboardInterrupt):
        run()
    assert (run().rows, texts(read(spark, tmp_path / "out"))) == (3, expected(files))
    assert max(scratch) < PADDING


@pytest.mark.parametrize("mishap", ["deleted", "outgrows the filter"])
def test_a_file_that_goes_while_the_job_runs_has_a_row_and_is_tried_again(spark, tmp_path, mishap):
    files, folder, lost = images(4), tmp_path / "in", []
    df = listed(spark, folder, dict(enumerate(files))).where(f"length < {PADDING}")
    drops_one = SQLTransformer(statement="SELECT * FROM __THIS__ WHERE id != 3")
    model = fitted(df, drops_one, assembler(), stage(prompt="What?"))

    def lose_one(_):
        if not lost:
            lost.append(min({0, 1, 2} - {row.id for row in read(spark, tmp_path / "out")}))
            path = folder / f"{lost[0]}.png"
            path.unlink() if mishap == "deleted" else os.truncate(path, PADDING)

    sparkvlm.write(model, df, tmp_path / "out", key="id", keep="path", rowsPerStep=2, progress=lose_one)
    rows = read(spark, tmp_path / "out")
    kinds = [*("file_not_found" if at in lost else None for at in range(3)), "filtered_out"]
    assert [(os.path.basename(row.path), row.error_kind) for row in rows] == [
        (f"{at}.png", kind) for at, kind in enumerate(kinds)
    ]
    assert spark.conf.get("spark.sql.files.ignoreMissingFiles") == "false"
    df = listed(spark, folder, {lost[0]: files[lost[0]]})
    assert sparkvlm.write(model, df, tmp_path / "out", key="id", keep="path", resume=True).rows == 1
    assert texts(read(spark, tmp_path / "out"))[:3] == expected(files[:3])


def test_only_a_query_that_gives_the_same_rows_later_is_read_again(spark, tmp_path):
    df = listed(spark, tmp_path / "in", {0: b"a", 1: b"b"})
    df.write.parquet(str(tmp_path / "table"))
    hashed = df.withColumn("hash", F.sha2("content", 256))

    def is_read_again(rows, version=(), kept=("id",), columns=("id", "content")):
        return FileInput.of(FrameInput(rows, ["id"], version, columns), kept) is not None

    assert is_read_again(df, version=["modificationTime"])
    assert is_read_again(hashed.where("length > 0").repartition(3).select("id", "content"))
    copied = {
        "limit": df.limit(1),
        "sample": df.sample(0.5),
        "random": df.where(F.rand() < 0.5),
        "recent": df.where("modificationTime > current_timestamp() - INTERVAL 1 DAY"),
        "today": df.where("to_date(modificationTime) = current_date()"),
        "seconds": df.where("unix_timestamp(modificationTime) > unix_timestamp() - 60"),
        "udf": df.withColumn("content", F.udf(lambda data: data, "binary")("content")),
        "join": df.join(spark.range(2), "id"),
        "exploded": df.withColumn("id", F.explode(F.array("id", F.col("id") + 2))),
        "union": df.union(df),
        "parquet": spark.read.parquet(str(tmp_path / "table")),
    }
    assert [name for name, rows in copied.items() if is_read_again(rows)] == []
    assert not is_read_again(hashed, version=["hash"])  # listing it would read every image already
    assert not is_read_again(df, kept=["id", "content"])
    assert not is_read_again(df, columns=["id", "path"])
    try:
        assert not is_read_again(df.cache())
    finally:
        df.unpersist()
