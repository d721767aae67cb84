import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from sparkvlm.jobs.claim import JobError
from sparkvlm.spark.writing.scratch import FolderScratch, folder_beside

VECTORED = "parquet.hadoop.vectored.io.enabled"  # Hadoop does not count such reads


def test_steps_read_the_work_list_about_once(spark, tmp_path):
    def bytes_read():
        return sum(item.getBytesRead() for item in spark._jvm.org.apache.hadoop.fs.FileSystem.getAllStatistics())

    random = np.random.default_rng(0)
    df = spark.createDataFrame([(at, random.bytes(20_000)) for at in range(200)], "position long, content binary")
    kept = FolderScratch(spark, str(tmp_path)).keep("rows", df.sortWithinPartitions("position"))
    spark.conf.set(VECTORED, "false")
    try:
        before = bytes_read()
        steps = [kept.where(F.col("position").between(at, at + 19)).collect() for at in range(0, 200, 20)]
    finally:
        spark.conf.unset(VECTORED)
    assert [len(rows) for rows in steps] == [20] * 10
    assert 1 <= (bytes_read() - before) / (200 * 20_000) < 1.5


def test_images_come_back_whole_and_are_no_row_groups_extremes(spark, tmp_path):
    """The writer holds those in its heap."""
    jpeg, png = b"\xff\xd8" * 50, b"\x89PNG" * 25
    text = "data:image/png;base64," + "iVBO" * 25
    rows = [
        (jpeg, (png, "a"), [(jpeg, [png, None]), None, (None, [])], {"k": png, "l": None}, text, [text, None]),
        (png, (None, None), [], {}, "\U0010ffff é\0", []),
        (b"", None, None, None, "", None),
        (None, (b"\xff" * 9, "b"), [(b"", None)], None, None, [""]),
    ]
    kinds = "plain binary, one struct<`a.b`: binary, path: string>, many array<struct<a: binary, b: array<binary>>>"
    kinds += ", other map<string, binary>, uri string, uris array<string>"
    df = spark.createDataFrame(rows, kinds).coalesce(1)
    kept = FolderScratch(spark, str(tmp_path)).keep("rows", df)
    assert kept.dtypes == df.dtypes and kept.collect() == df.collect()
    group = pq.read_metadata(next(tmp_path.rglob("*.parquet"))).row_group(0)
    found = [group.column(at).statistics for at in range(group.num_columns)]
    assert 0 < max(len(end) for item in found for end in (item.min, item.max)) < 10


@pytest.mark.parametrize(
    ("output", "beside"),
    [
        ("s3a://bucket/lake/answers/", "s3a://bucket/lake/_answers_sparkvlm"),
        ("s3a://bucket/answers", "s3a://bucket/_answers_sparkvlm"),
        ("file:/answers", "file:/_answers_sparkvlm"),
        ("answers", "_answers_sparkvlm"),
        ("/Volumes/main/default/lake/answers", "/Volumes/main/default/lake/_answers_sparkvlm"),
        ("s3a://bucket/", None),
        ("abfss://container@account.dfs.core.windows.net", None),
        ("dbfs:/Volumes/main/default/lake", None),
    ],
)
def test_a_delta_tables_scratch_folder_is_beside_it_unless_it_is_a_root(output, beside):
    assert folder_beside(output) == beside


def test_test_rows_that_the_driver_does_not_see_stop_the_job(spark, tmp_path, monkeypatch):
    save = FolderScratch._save

    def losing_one(scratch, name, writer):
        save(scratch, name, writer)
        next(tmp_path.rglob("*.parquet")).unlink()

    monkeypatch.setattr(FolderScratch, "_save", losing_one)
    with pytest.raises(JobError, match=r"wrote 4 test rows .* the driver sees 3"):
        FolderScratch(spark, str(tmp_path)).mark("claim")
