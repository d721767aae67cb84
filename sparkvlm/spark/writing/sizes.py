"""Plans for the queries that only keep a job's books. On few rows, a shuffle costs far more than the work."""

from __future__ import annotations

from pyspark.sql import Column, DataFrame

FEW_ROWS = 200_000  # as many as one task handles in about a second, and as one file of the output holds
_SENT_ROWS = 20_000  # a key may be a signed URL of 2 KB
_USUAL_PARTITIONS = 200


def in_one_task(df: DataFrame, rows: int) -> DataFrame:
    """If the rows are few, Spark then groups, ranks and joins them without a shuffle."""
    return df.coalesce(1) if rows < FEW_ROWS else df


def in_few_tasks(df: DataFrame, slots: int | None, *by: Column) -> DataFrame:
    """Shuffle small rows to a partition for each slot. For Spark's usual 200, every task would open 200 files."""
    return df.repartition(slots, *by) if slots and slots < _USUAL_PARTITIONS else df


def sent_to_all(df: DataFrame, rows: int) -> DataFrame:
    """If the rows are few, a join with them then does not shuffle its other side, which may hold images."""
    return df.hint("broadcast") if rows < _SENT_ROWS else df
