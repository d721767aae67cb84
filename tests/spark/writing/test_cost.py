"""What a job's own bookkeeping costs, in Spark jobs."""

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
