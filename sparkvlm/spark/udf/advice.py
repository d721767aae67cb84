"""Warns of a session or a table that is badly set up for inference."""

from __future__ import annotations

import warnings

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from sparkvlm.spark.session import ARROW_BATCH_ROWS, known_partitions, task_slots

_SAFE_BATCH_ROWS = 256  # of 8 MB each


def warn_of_large_batches(spark: SparkSession) -> None:
    """The overflow would come in the JVM, before any code of ours could prevent it."""
    prefix = "spark.sql.execution.arrow."
    try:
        rows = int(spark.conf.get(prefix + "maxRecordsPerBatch") or 0)
    except PySparkException:  # a serverless session hides the setting, and looks after it
        return
    if not 0 < rows <= _SAFE_BATCH_ROWS and spark.version.startswith("3."):  # Spark 4 caps a batch's bytes
        warnings.warn(
            f"{prefix}maxRecordsPerBatch is {rows}, and that many images can overflow an Arrow batch's 2 GiB. "
            f'Call spark.conf.set("{prefix}maxRecordsPerBatch", {ARROW_BATCH_ROWS}).',
            stacklevel=6,
        )


def warn_of_idle_cores(df: DataFrame) -> None:
    slots = task_slots(df.sparkSession) or 1
    if slots > 1 and 0 < (count := known_partitions(df) or 0) < slots:
        warnings.warn(
            f"The table has {count} partition(s) for {slots} workers, so the others will stand idle. "
            f"Call setNumPartitions({slots}) on the annotator.",
            stacklevel=6,
        )
