"""What a run's fingerprint holds of the Spark columns that a call reads."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pyspark.sql import SparkSession

from sparkvlm.jobs.fingerprint import Expressions
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import is_connect

_VARIABLE = re.compile(r"\b[xyz]_\d+\b")  # of a lambda. Spark numbers them anew in each call.
_ORIGIN = re.compile(r"Origin\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)")
_OF_THE_SESSION = re.compile(r"^ *(plan_id|command|python_ver): .*\n", re.MULTILINE)


def words(column: Any) -> list[str]:
    """An expression's words, without the quotes and variable numbers that differ between releases or calls."""
    return re.findall(r"\w+", re.sub(r"^Column<|(?<=\b[xyz])_\d+|#\d+", "", _printed(column)).lower())


def expressions_of(spark: SparkSession, columns: Sequence[Any]) -> Expressions:
    """The columns' exact texts and operators, which `words` leaves out. Each column is a Column, its name, or None."""
    columns = [A.column(item) if isinstance(item, str) else item for item in columns]
    release = ".".join(spark.version.split(".")[:2])
    return Expressions(
        f"connect{release}" if is_connect(spark) else release,
        ["" if item is None else _exact_text(spark, item) for item in columns],
        [
            sorted(re.findall(r"[<>]=?|[-+*/%]", _printed(item).replace("->", ""))) if item is not None else []
            for item in columns
        ],
    )


def _printed(column: Any) -> str:
    """Spark 4 prints a UDF's arguments as Scala objects, with ids and the place in the program that made them."""
    text = str(column)
    return re.sub(r"#\d+", "", _ORIGIN.sub("", text)) if "columnnodeexpression(" in text else text


def _exact_text(spark: Any, column: Any) -> str:
    """As Connect and Spark 3.5 print a column, a text has no quotes, and so looks like a column's name."""
    if is_connect(spark):
        text = _OF_THE_SESSION.sub("", str(_without_origins(column.to_plan(spark.client))))
    else:
        text = column._jc.expr().sql() if spark.version.startswith("3.") else _printed(column)
    if not re.search("lambda|->", text, re.IGNORECASE):
        return text
    names = list(dict.fromkeys(_VARIABLE.findall(text)))
    return _VARIABLE.sub(lambda found: f"x_{names.index(found[0])}", text)


def _without_origins(message: Any) -> Any:
    """Spark 4 notes the line of the program that made each part of an expression."""
    for field, value in message.ListFields():
        if field.name == "common":
            message.ClearField(field.name)
        elif field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                _without_origins(item)
    return message
