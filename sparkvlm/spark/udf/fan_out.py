"""Runs a task that gives several rows for each row of its input."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StringType, StructType

from sparkvlm.jobs.config import JobConfig
from sparkvlm.spark import annotations as A
from sparkvlm.spark.udf.frames import in_series, records
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.sharing import Sharing
from sparkvlm.tasks.columns import struct_of

_FOUND = "_sparkvlm_rows"


def fan_out(df: DataFrame, kept: Sequence[str], text: Column, config: JobConfig, broadcasts: Any) -> DataFrame:
    """The `kept` columns and the config's outputs, for each row that a text gives. `config` has been deployed."""
    row = StructType.fromJson(struct_of(**{column.name: column.type for column in config.outputs}))
    answer = remote_udf(functools.partial(_rows_as_json, config), StringType(), broadcasts)
    found = df.select(*map(A.column, kept), answer(F.struct(text.alias("text"))).alias(_FOUND))
    return found.select(*map(A.column, kept), F.inline(F.from_json(_FOUND, ArrayType(row), {"mode": "FAILFAST"})))


def _rows_as_json(config: JobConfig, frames: Iterator[pd.DataFrame], broadcasts: Any) -> Iterator[pd.Series]:
    """As JSON, since deeply nested arrays cross Arrow differently from one release of Spark to the next."""
    asked = ((None, [config.request(row["text"], [])]) for row in records(frames))
    answered = config.answer(Sharing().context(broadcasts), asked)
    return in_series((json.dumps(config.rows(results)) for _, results in answered), len)
