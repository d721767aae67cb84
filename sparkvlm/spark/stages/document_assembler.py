"""Text columns to DOCUMENT annotations."""

from __future__ import annotations

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, MapType, StringType

from sparkvlm.spark import annotations as A
from sparkvlm.spark.stages.params import Setting, one_of, string
from sparkvlm.spark.stages.stage import LightRow, Stage

# Written to mean the same to Java, which runs them in a job, and to Python, which does in LightPipeline.
_SPACE = r"[ \t\n\x0B\f\r]"
_ESCAPE = r"\\r\\n|\\n|\\t"  # typed out, backslash and all
_TRIM = (r"^[\x00-\x20]+|(?<![\x00-\x20])[\x00-\x20]+(?![\s\S])", "")
_CLEANUPS = {
    "disabled": [],
    "inplace": [(_SPACE, " ")],
    "inplace_full": [(f"{_SPACE}|{_ESCAPE}", " ")],
    "shrink": [_TRIM, (f"{_SPACE}+", " ")],
    "shrink_full": [_TRIM, (rf"{_SPACE}+|(?:\\r)*(?:\\n)+|(?:\\t)+", " ")],
    "each": [(rf"{_SPACE}[\n\t]", " ")],
    "each_full": [(rf"{_SPACE}(?:[\n\t]|{_ESCAPE})", " ")],
    "delete_full": [_TRIM, (_ESCAPE, "")],
}


class DocumentAssembler(Stage, public="sparkvlm.base"):
    """Makes one DOCUMENT annotation from a string, or one for each string of an array."""

    inputCol = Setting("The text column", string)
    outputCol = Setting("The DOCUMENT column to write", string, "document")
    idCol = Setting("A column to copy into the metadata, as `id`", string)
    metadataCol = Setting("A map column to copy into the metadata", string)
    cleanupMode = Setting("How whitespace is tidied", one_of(*_CLEANUPS), "disabled")

    outputAnnotatorType = A.DOCUMENT

    def _transform(self, dataset: DataFrame) -> DataFrame:
        field = A.find_field(dataset, self._required("inputCol"), self.uid)
        texts = A.column(field.name)
        if isinstance(field.dataType, ArrayType) and isinstance(field.dataType.elementType, StringType):
            value = F.transform(texts, lambda text, index: self._document(text, A.string_map(sentence=index)))
            value = F.coalesce(value, F.array())
        elif isinstance(field.dataType, StringType):
            value = F.array(self._document(texts, self._metadata(dataset)))
        else:
            raise ValueError(
                f"{self.uid} reads strings, but {field.name!r} is {field.dataType.simpleString()}. Cast it."
            )
        return A.with_annotations(dataset, self._required("outputCol"), A.DOCUMENT, value)

    def _input_columns(self) -> list[str]:
        return [*super()._input_columns(), *filter(None, map(self._value, ("idCol", "metadataCol")))]

    def _document(self, text: Column, metadata: Column) -> Column:
        text = F.coalesce(text, F.lit(""))
        for pattern, replacement in _CLEANUPS[self._value("cleanupMode")]:
            text = F.regexp_replace(text, pattern, replacement)
        return A.document_struct(text, metadata)

    def _metadata(self, dataset: DataFrame) -> Column:
        entries = {"sentence": F.lit("0")}
        if name := self._value("idCol"):
            entries["id"] = A.column(A.find_field(dataset, name, self.uid).name)
        if not (name := self._value("metadataCol")):
            return A.string_map(**entries)
        if not isinstance(A.find_field(dataset, name, self.uid).dataType, MapType):
            raise ValueError(f"{self.uid} needs a map as its metadataCol, and {name!r} is not one.")
        return A.overlay(A.column(name).cast(A.METADATA), A.string_map(**entries))

    def _annotate(self, table: list[LightRow], kinds: dict[str, str]) -> None:
        kinds[self._required("outputCol")] = A.DOCUMENT
        for row in table:
            text = row["#texts"].pop(0) or ""
            for pattern, replacement in _CLEANUPS[self._value("cleanupMode")]:
                text = re.sub(pattern, replacement, text)
            row[self._required("outputCol")] = [A.document(text, {**row["#metadata"], "sentence": "0"})]
