"""`write` with a pipeline that has a DocumentChunker. A key is a document, and its chunks are replaced together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkvlm.core.usage import Usage
from sparkvlm.jobs.columns import FINGERPRINT
from sparkvlm.jobs.fingerprint import AMENDS
from sparkvlm.spark import annotations as A
from sparkvlm.spark.pages import spread_pages
from sparkvlm.spark.stages.chunker import PAGES, DocumentChunker
from sparkvlm.spark.stages.embedders import TextEmbeddings
from sparkvlm.spark.stages.stage import flatten
from sparkvlm.spark.writing.pipeline import PipelineAnswering
from sparkvlm.spark.writing.target import Target
from sparkvlm.tasks.chunk import CHUNK_ID, CHUNK_INDEX

_VERSION, _IS_NEW, _STORED = "_sparkvlm_pages_hash", "_sparkvlm_is_new", "_sparkvlm_stored"


def has_chunker(model: Any) -> bool:
    return any(isinstance(stage, DocumentChunker) for stage in flatten(model))


class ChunkAnswering(PipelineAnswering):
    """`output` is where to look for vectors to use again, or None to compute them all."""

    def __init__(
        self, model: Any, df: DataFrame, key: Sequence[str], kept: Sequence[str], output: Target | None
    ) -> None:
        stages = [_keyed(stage, key, kept) if isinstance(stage, DocumentChunker) else stage for stage in flatten(model)]
        super().__init__(PipelineModel(stages), df)
        self.page, self._output, self._is_resuming = CHUNK_INDEX, output, False
        self._earlier: DataFrame | None = None  # the output's rows for the step's keys

    def input_of(self, df: DataFrame, key: Sequence[str], version: Sequence[str]) -> tuple[DataFrame, Sequence[str]]:
        """Pages that were parsed earlier are gathered into documents, whose version is a hash of them."""
        if not isinstance(chunker := self._stages[0], DocumentChunker):
            return df, version
        kept = list(dict.fromkeys([*chunker._value("keepCols"), *version]))
        documents = chunker._documents(df, key, kept)
        content = F.to_json(F.struct(PAGES, *map(A.column, kept)), {"timeZone": "UTC"})
        self.reads = [*self.reads, PAGES]
        return documents.withColumn(_VERSION, F.sha2(content, 256)), [_VERSION]

    def start(self, fingerprint: str, resuming: bool) -> Usage:
        self._is_resuming = resuming
        return Usage()

    def transform(self, rows: DataFrame, key: Sequence[str], tasks: int) -> DataFrame:
        self._earlier = None
        if self._output and self._is_resuming and (stored := self._output.read()) is not None:
            stored = stored.where(~F.col(FINGERPRINT).contains(AMENDS))  # a redo may have used another model
            self._earlier = stored.join(rows.select(*map(A.column, key)), list(key), "left_semi")
        return super().transform(rows, key, tasks)

    def _apply(self, stage: Any, rows: DataFrame, key: Sequence[str], tasks: int) -> DataFrame:
        reuses = isinstance(stage, TextEmbeddings) and stage._is_ours() and not stage._value("whenCol")
        if not (reuses and self._earlier is not None and CHUNK_ID in rows.columns):
            rows = super()._apply(stage, rows, key, tasks)
            return spread_pages(rows, key, CHUNK_INDEX, tasks) if isinstance(stage, DocumentChunker) else rows
        output = stage._required("outputCol")
        names = [output, *(item.name for item in stage._config([*rows.columns, output]).outputs)]
        # A vector is used again only for the very text that it was computed from, which its annotation holds.
        stored = self._earlier.where(F.col("error").isNull()).select(
            CHUNK_ID, F.struct(*map(A.column, names)).alias(_STORED)
        )
        rows = rows.join(stored.dropDuplicates([CHUNK_ID]), CHUNK_ID, "left").select(
            *map(A.column, rows.columns), _STORED
        )
        texts = A.read_as(rows, stage._required("inputCols")[0], A.DOCUMENT)["result"]
        is_known = F.coalesce(F.col(_STORED)[output]["result"] == texts, F.lit(False))
        rows = spread_pages(rows.withColumn(_IS_NEW, ~is_known), key, CHUNK_INDEX, tasks)
        rows = super()._apply(stage.copy().setParams(whenCol=_IS_NEW), rows, key, tasks)
        for name in names:
            value = F.when(F.col(_IS_NEW), A.column(name)).otherwise(F.col(_STORED)[name])
            rows = rows.withColumn(name, value).withMetadata(name, rows.schema[name].metadata)
        return rows.drop(_IS_NEW, _STORED)


def _keyed(chunker: DocumentChunker, key: Sequence[str], kept: Sequence[str]) -> DocumentChunker:
    """A copy that groups pages by the job's key, and passes the job's `keep` columns on."""
    own = chunker._value("keyCols") or key
    if {*map(str.lower, own)} != {*map(str.lower, key)}:
        raise ValueError(f"The key of write must be the chunker's keyCols, {', '.join(own)}: a key is a document.")
    keep = list(dict.fromkeys([*kept, *(chunker._value("keepCols") or ())]))
    return chunker.copy().setParams(keyCols=list(key), keepCols=keep)
