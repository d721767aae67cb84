import numpy as np
from pyspark.sql import functions as F

from sparkvlm.spark.writing.scratch import FolderScratch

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
