"""Spark's types as Arrow's, for writing the same Parquet without Spark."""

from __future__ import annotations

import re

import pyarrow as pa

from sparkvlm.questions.field import SparkType

_SIMPLE = {
    "string": pa.string(),
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
}


def arrow_type(kind: SparkType) -> pa.DataType:
    if isinstance(kind, str):
        return _SIMPLE.get(kind) or pa.decimal128(*map(int, re.findall(r"\d+", kind)))
    if kind["type"] == "struct":
        return pa.struct([(item["name"], arrow_type(item["type"])) for item in kind["fields"]])
    if kind["type"] == "array":
        return pa.list_(arrow_type(kind["elementType"]))
    return pa.map_(pa.string(), arrow_type(kind["valueType"]))
