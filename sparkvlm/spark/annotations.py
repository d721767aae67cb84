"""Spark NLP's annotation columns. The JVM reads their fields by position and compares their types exactly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql.types import (
    ArrayType,
    BinaryType,
    DataType,
    FloatType,
    IntegerType,
    MapType,
    StringType,
    StructField,
    StructType,
)

DOCUMENT, IMAGE, CATEGORY, EMBEDDINGS = "document", "image", "category", "sentence_embeddings"
METADATA = MapType(StringType(), StringType())
# Spark's image struct marks a file that it could not decode so; with bytes, it marks encoded ones.
UNDEFINED = -1

_DOCUMENT_STRUCT = StructType(
    [
        StructField("annotatorType", StringType()),
        StructField("begin", IntegerType(), False),
        StructField("end", IntegerType(), False),
        StructField("result", StringType()),
        StructField("metadata", METADATA),
        StructField("embeddings", ArrayType(FloatType(), False)),
    ]
)
_IMAGE_STRUCT = StructType(
    [
        StructField("annotatorType", StringType()),
        StructField("origin", StringType()),
        *(StructField(name, IntegerType(), False) for name in ("height", "width", "nChannels", "mode")),
        StructField("result", BinaryType()),
        StructField("metadata", METADATA),
        StructField("text", StringType()),
    ]
)
COLUMN_TYPES = {
    **dict.fromkeys((DOCUMENT, CATEGORY, EMBEDDINGS), ArrayType(_DOCUMENT_STRUCT)),
    IMAGE: ArrayType(_IMAGE_STRUCT),
}


@dataclass
class Annotation:
    annotatorType: str
    begin: int
    end: int
    result: str
    metadata: dict[str, str] = field(default_factory=dict)
    embeddings: list[float] = field(default_factory=list)

    def copy(self, result: str) -> Annotation:
        return replace(self, result=result)

    @staticmethod
    def dataType() -> StructType:
        return _DOCUMENT_STRUCT

    @staticmethod
    def arrayType() -> ArrayType:
        return COLUMN_TYPES[DOCUMENT]

    @staticmethod
    def fromRow(row: Any) -> Annotation:
        return Annotation(*row)

    @staticmethod
    def toRow(annotation: Annotation) -> Any:
        return Row(**vars(annotation))


@dataclass
class AnnotationImage:
    annotatorType: str
    origin: str
    height: int
    width: int
    nChannels: int
    mode: int
    result: bytes | None = field(repr=False)
    metadata: dict[str, str] = field(default_factory=dict)
    text: str = ""

    def copy(self, result: bytes) -> AnnotationImage:
        return replace(self, result=result)


def document(text: str, metadata: Mapping[str, str]) -> Annotation:
    """`end` is inclusive and counts UTF-16 code units, as the JVM does."""
    return Annotation(DOCUMENT, 0, len(text.encode("utf-16-be", "surrogatepass")) // 2 - 1, text, dict(metadata))


def encoded_image(data: bytes | None, origin: str, metadata: Mapping[str, str], text: str) -> AnnotationImage:
    return AnnotationImage(IMAGE, origin, UNDEFINED, UNDEFINED, UNDEFINED, UNDEFINED, data, dict(metadata), text)


def document_struct(text: Column, metadata: Column, kind: str = DOCUMENT, vector: Column | None = None) -> Column:
    units = F.shiftright(F.length(F.encode(text, "UTF-16BE")), 1)
    no_floats = F.slice(F.array(F.lit(0.0).cast("float")), 1, 0)  # typed, with elements that cannot be null
    floats = no_floats if vector is None else F.transform(vector, lambda x: F.coalesce(x, F.lit(0.0).cast("float")))
    return F.struct(F.lit(kind), F.lit(0), F.coalesce(units - 1, F.lit(-1)), text, metadata, floats)


def image_struct(data: Column, origin: Column, metadata: Column, text: Column, *sizes: Column) -> Column:
    """`sizes` are height, width, channels and mode, for decoded pixels."""
    numbers = [F.coalesce(size, F.lit(UNDEFINED)) for size in sizes] or [F.lit(UNDEFINED)] * 4
    return F.struct(F.lit(IMAGE), F.coalesce(origin, F.lit("")), *numbers, data, metadata, text)


def string_map(**entries: Column) -> Column:
    """A map of those entries that are not null."""
    pairs = [part for key, value in entries.items() for part in (F.lit(key), value.cast("string"))]
    return F.map_filter(F.create_map(*pairs), lambda _, value: value.isNotNull())


def overlay(base: Column, top: Column) -> Column:
    base = F.coalesce(base, F.create_map().cast(METADATA))
    return F.map_zip_with(base, top, lambda _, under, over: F.coalesce(over, under))


def with_annotations(df: DataFrame, name: str, kind: str, value: Column, **about: Any) -> DataFrame:
    # The only way to declare an expression nullable is to make it conditional.
    nullable = F.when(F.lit(1) > 0, value.cast(COLUMN_TYPES[kind]))
    return df.withColumn(name, nullable).withMetadata(name, {"annotatorType": kind, **about})


def column(name: str) -> Column:
    """A top-level column, even if its name has dots."""
    return F.col(f"`{name.replace('`', '``')}`")


def is_column(value: object) -> bool:
    """Connect 3.5's columns are no subclass of `Column`."""
    return isinstance(value, Column) or type(value).__module__ == "pyspark.sql.connect.column"


def read_as(df: DataFrame, name: str, kind: str) -> Column:
    """An annotation column by position, whatever its fields' names and nullability, which files lose."""
    found = df.schema[name].dataType
    struct = COLUMN_TYPES[kind].elementType
    if not is_annotation(found, kind):
        raise ValueError(
            f"The column {name!r} is marked as {kind} annotations but is {found.simpleString()}. "
            "Make it with an assembler."
        )
    return column(name).cast(f"array<{struct.simpleString()}>")


def is_annotation(found: DataType, kind: str) -> bool:
    wanted = COLUMN_TYPES[kind].elementType
    return isinstance(found, ArrayType) and field_types(found.elementType) == field_types(wanted)


def find_field(df: DataFrame, name: str, needed_by: str) -> StructField:
    fields = df.schema.fields
    matches = [item for item in fields if item.name == name] or [
        item for item in fields if item.name.lower() == name.lower()
    ]
    if not matches:
        raise ValueError(f"{needed_by} reads the column {name!r}, but the table has only: {', '.join(df.columns)}.")
    return matches[0]


def field_types(kind: DataType) -> list[str]:
    return [item.dataType.simpleString() for item in kind.fields] if isinstance(kind, StructType) else []
