"""Recognises a dead worker or a deleted file among Spark's errors, and makes rows for keys that no model answered."""

from __future__ import annotations

import base64
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import cast

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, DataType, StringType, StructField, StructType

from sparkvlm.core.errors import EndpointError, RowError, WorkerDied
from sparkvlm.core.outcome import OUTCOME
from sparkvlm.core.request import failure
from sparkvlm.images.picture import harmless_image
from sparkvlm.jobs.queries import BITS
from sparkvlm.spark import annotations as A
from sparkvlm.spark.writing.outcome import outcome_of_annotations

_DEATHS = re.compile(r"worker exited unexpectedly|MemoryError|ExecutorLostFailure|bad_alloc|Failed to allocate memory")
_NOT_FOUND = re.compile(r"FileNotFoundException|FILE_NOT_EXIST")
_REFUSAL = re.compile(r"sparkvlm\.core\.errors\.EndpointError: (.*)")


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raise WorkerDied or EndpointError in place of Spark's exception, which shows them only in its message."""
    try:
        yield
    except Exception as error:
        if refusal := _REFUSAL.search(str(error)):
            raise EndpointError(refusal[1]) from None
        if _DEATHS.search(str(error)):
            raise WorkerDied(str(error)) from error
        raise


def is_missing_file(error: Exception) -> bool:
    return bool(_NOT_FOUND.search(str(error)))


def error_rows(cells: DataFrame, schema: StructType, kept: Sequence[str], error: RowError) -> DataFrame:
    """Rows of the schema, with the input's kept columns, the error, and no answer."""
    outcome = {name: F.lit(item.read(failure(error))) for name, item in OUTCOME.items()}

    def value(item: StructField) -> Column:
        if item.name in kept:
            return A.column(item.name)
        if A.is_annotation(item.dataType, A.DOCUMENT):
            kind = item.metadata.get("annotatorType", A.DOCUMENT)
            return F.array(A.document_struct(F.lit(""), A.string_map(**outcome), kind))
        if isinstance(item.dataType, StructType) and outcome.keys() <= set(item.dataType.names):
            return F.struct(*(outcome.get(name, F.lit(None)) for name in item.dataType.names))
        return outcome.get(item.name, F.lit(None))

    return cells.select(*(value(item).cast(item.dataType).alias(item.name, metadata=item.metadata) for item in schema))


def harmless(cells: DataFrame) -> DataFrame:
    """Replace every cell that could hold an image by a small one, to test whether workers run at all."""
    picture = harmless_image()

    def value(item: StructField) -> Column:
        kind = item.dataType.elementType if isinstance(item.dataType, ArrayType) else item.dataType
        if isinstance(kind, (BinaryType, StringType)):
            cell = F.lit(picture if isinstance(kind, BinaryType) else base64.b64encode(picture).decode())
            return cell if kind is item.dataType else F.array(cell)
        if isinstance(kind, StructType) and "bytes" in kind.names:
            cell = F.struct(*(F.lit(picture if name == "bytes" else None) for name in kind.names))
            return (cell if kind is item.dataType else F.array(cell)).cast(item.dataType)
        return F.lit(None).cast(item.dataType) if isinstance(kind, StructType) else A.column(item.name)

    return cells.select(*(value(item).alias(item.name, metadata=item.metadata) for item in cells.schema))


def cut_short(output: DataFrame) -> Column:
    """Whether the length limit ended an answer. In format 1, only a row's annotations say so."""
    annotations = [item.name for item in output.schema if A.is_annotation(item.dataType, A.DOCUMENT)]
    reasons = [outcome_of_annotations(A.column(name))["finish_reason"] for name in annotations]
    own = [F.col("finish_reason").cast("string")] if "finish_reason" in output.columns else []
    return F.array_contains(F.array(F.lit(""), *own, *reasons), "length")


def filled(answers: Sequence[StructField]) -> Column:
    """A bit mask of the answer columns that have a value. A column function's struct gets a bit for each field."""

    def tests(column: Column, kind: DataType) -> list[Column]:
        if A.is_annotation(kind, A.DOCUMENT):
            return [F.exists(column, lambda item: F.try_element_at(item["metadata"], F.lit("error")).isNull())]
        is_result = isinstance(kind, StructType) and "error_kind" in kind.names
        return (
            [column[name].isNotNull() for name in cast(StructType, kind).names] if is_result else [column.isNotNull()]
        )

    found = [test for item in answers for test in tests(A.column(item.name), item.dataType)]
    bits = F.array(*(F.when(test, 1 << (at % BITS)).otherwise(0).cast("long") for at, test in enumerate(found)))
    return F.aggregate(bits, F.lit(0).cast("long"), lambda every, bit: every.bitwiseOR(bit))
