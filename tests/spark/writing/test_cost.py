"""What a job's own bookkeeping costs, in Spark jobs."""

import os

import pytest

import sparkvlm
from tests.spark.helpers import assembler, fitted, images, stage, table


def jobs_of(spark, name, action):
    context = spark.sparkContext
    context.setJobGroup(name, name)
    try:
        stats = action()
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty()
    return stats.rows, len(context.statusTracker().getJobIdsForGroup(name))


@pytest.mark.parametrize("listed", [False, True], ids=["table", "folder"])
def test_a_rerun_with_nothing_new_takes_at_most_eight_jobs(spark, tmp_path, listed):
    (folder := tmp_path / "in").mkdir()
    for at, data in enumerate(images(2)):
        (folder / f"{at}.png").write_bytes(data)
    df = sparkvlm.list_images(spark, folder) if listed else table(spark, images(2)).withColumnRenamed("id", "version")
    first = assembler(inputCol="path", allowedRoots=str(folder)) if listed else assembler()

    def night():
        model = fitted(df, first, stage(maxOutputLength=1))
        return sparkvlm.write(model, df, tmp_path / "out", key="path", version="version", prune=True)

    (rows, jobs), (rows_again, jobs_again) = (jobs_of(spark, f"{tmp_path} {at}", night) for at in range(2))
    assert (rows, rows_again) == (2, 0)
    assert 0 < jobs_again <= 8 < jobs <= 14


def test_a_night_reads_only_the_files_that_have_new_rows(spark, tmp_path):
    (folder := tmp_path / "in").mkdir()

    def listed(**files):
        for name, data in files.items():
            (folder / f"{name}.png").write_bytes(data)
        return spark.read.format("binaryFile").load(str(folder)).select("path", "content")

    def night(df):
        model = fitted(df, assembler(), stage(maxOutputLength=1))
        stats = sparkvlm.write(model, df, tmp_path / "out", key="path", resume=True)
        return stats.rows, stats.skipped, stats.errors

    old, first, last = images(3)
    assert night(listed(m=old)) == (1, 0, 0)
    os.truncate(folder / "m.png", 2**31)  # sparse, and so long that Spark fails if it reads the content
    assert night(listed(a=first, z=last)) == (2, 1, 0)  # the old key lies between the new ones
