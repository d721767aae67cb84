"""Annotations to plain columns."""

from __future__ import annotations

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkvlm.spark import annotations as A
from sparkvlm.spark.stages.params import Setting, boolean, string, strings
from sparkvlm.spark.stages.stage import Stage


class Finisher(Stage, public="sparkvlm.base"):
    """Takes the results out of annotation columns, as arrays or as joined strings."""

    inputCols = Setting("The annotation columns", strings)
    outputCols = Setting("The columns to write; by default finished_<input>", strings, [])
    valueSplitSymbol = Setting("Joins the values within an annotation", string, "#")
    annotationSplitSymbol = Setting("Joins annotations", string, "@")
    cleanAnnotations = Setting("Whether to drop every annotation column but the images", boolean, True)
    includeMetadata = Setting("Whether to keep the metadata too", boolean, False)
    outputAsArray = Setting("Arrays, rather than joined strings", boolean, True)
    parseEmbeddingsVectors = Setting("Whether an embedding's result is its vector", boolean, False)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        inputs, outputs = self._required("inputCols"), self._result_columns()
        if len(outputs) != len(inputs):
            raise ValueError(
                f"{self.uid} has {len(inputs)} inputCols but {len(outputs)} outputCols. Give one for each."
            )
        columns = {}
        for name, output in zip(inputs, outputs, strict=True):
            field = A.find_field(dataset, name, self.uid)
            if not A.is_annotation(field.dataType, A.DOCUMENT):
                raise ValueError(f"{self.uid} reads text annotations, and {name!r} is not a column of them.")
            annotations = F.coalesce(A.read_as(dataset, field.name, A.DOCUMENT), F.array())
            texts = F.transform(annotations, self._text)
            if not self._value("outputAsArray"):
                texts = F.array_join(texts, self._value("annotationSplitSymbol"))
            columns[output] = texts
            if self._value("outputAsArray") and self._value("includeMetadata"):
                columns[f"{output}_metadata"] = F.aggregate(
                    annotations,
                    F.create_map().cast(A.METADATA),
                    lambda merged, item: A.overlay(merged, item["metadata"]),
                )
        dataset = dataset.withColumns(columns)
        if not self._value("cleanAnnotations"):
            return dataset
        return dataset.drop(*(item.name for item in dataset.schema if A.is_annotation(item.dataType, A.DOCUMENT)))

    def _result_columns(self) -> list[str]:
        return self._value("outputCols") or [f"finished_{name}" for name in self._required("inputCols")]

    def _output_columns(self) -> list[str]:
        endings = ["", "_metadata"] if self._value("outputAsArray") and self._value("includeMetadata") else [""]
        return [name + ending for name in self._result_columns() for ending in endings]

    def _text(self, annotation: Column) -> Column:
        as_array, symbol = self._value("outputAsArray"), self._value("valueSplitSymbol")
        text = annotation["result"]
        if self._value("parseEmbeddingsVectors"):
            vector = F.array_join(annotation["embeddings"].cast("array<string>"), " " if as_array else symbol)
            text = F.when(annotation["annotatorType"].endswith("_embeddings"), vector).otherwise(text)
        if as_array or not self._value("includeMetadata"):
            return text
        pairs = F.transform(F.map_entries(annotation["metadata"]), lambda e: F.concat_ws("->", e["key"], e["value"]))
        return F.concat_ws(symbol, pairs, F.concat(F.lit("result->"), text))
