"""Plans for the queries that only keep a job's books. On few rows, a shuffle costs far more than the work."""

from __future__ import annotations

from pyspark.sql import DataFrame

FEW_ROWS = 200_000  # as many as one task handles in about a second, and as one file of the output holds


def in_one_task(df: DataFrame, rows: int) -> DataFrame:
    """If the rows are few, Spark then groups, ranks and joins them without a shuffle."""
    return df.coalesce(1) if rows < FEW_ROWS else df


def sent_to_all(df: DataFrame, rows: int) -> DataFrame:
    """If the rows are few, a join with them then does not shuffle its other side, which may hold images."""
    return df.hint("broadcast") if rows < FEW_ROWS else df
