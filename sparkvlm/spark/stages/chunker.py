"""Parsed pages to chunks, as a stage."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkvlm.backends.chunker.descriptor import Chunker
from sparkvlm.backends.chunker.pages import OUTCOME, page_columns
from sparkvlm.core.outcome import MERGED
from sparkvlm.jobs.columns import chunk_columns
from sparkvlm.jobs.config import JobConfig, configure
from sparkvlm.models.bert import Bert
from sparkvlm.models.sentence_config import DEFAULT_TEXT_EMBEDDER
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping.cluster import SparkCluster
from sparkvlm.spark.stages.local import LocalAnnotator
from sparkvlm.spark.stages.params import Setting, refused, string, strings
from sparkvlm.spark.stages.stage import LightRow
from sparkvlm.spark.udf.fan_out import fan_out
from sparkvlm.spark.udf.worker import OUTCOME_PREFIX
from sparkvlm.spark.writing.outcome import outcome_of_annotations
from sparkvlm.tasks.chunk import CHUNK_COLUMNS, CHUNK_ID, CHUNK_INDEX, Chunk, Chunking
from sparkvlm.tasks.columns import OutputColumn

PAGES = "_sparkvlm_pages"  # a document's pages, each as JSON
_PASSAGE, _PAGE_ERROR_KIND = "_sparkvlm_passage", "_sparkvlm_page_error_kind"
_NO_MODEL = "the chunker runs only the model's tokenizer"


class DocumentChunker(LocalAnnotator, public="sparkvlm.annotator", task=Chunk, options=(Chunking,)):
    """Turns the parser's rows, one for each page, into a row for each chunk. `pretrained` takes the text embedder."""

    _family = Bert
    _default_model = DEFAULT_TEXT_EMBEDDER
    _reads = (A.DOCUMENT,)
    _other_defaults = (("outputCol", "chunk"),)

    keyCols = Setting("The columns that identify a document; by default `path`, or the key of `write`", strings)
    keepCols = Setting("Other columns to copy to each chunk, from its document's first page", strings)
    pageCol = Setting("The column of page numbers", string, "page")
    whenCol = refused("it reads whole documents, so filter the table")
    engine = refused(_NO_MODEL)
    precision = refused(_NO_MODEL)
    device = refused(_NO_MODEL)
    threads = refused(_NO_MODEL)

    def _backend(self) -> Chunker:
        return Chunker(self._model())

    def _config(self, taken: Sequence[str] = ()) -> JobConfig:
        def layout(*arguments: Any) -> list[OutputColumn]:
            return [
                *(column for column in chunk_columns(taken, *arguments) if column.name in (*CHUNK_COLUMNS, *OUTCOME)),
                OutputColumn(_PASSAGE, "string", attrgetter("text")),
                OutputColumn(_PAGE_ERROR_KIND, "string", attrgetter("payload.page_error_kind")),
            ]

        if self._value("numPartitions") is not None and self._value("numPartitions") < 1:
            raise ValueError("numPartitions must be 1 or more.")
        keywords = {name: value for name, value in self._gather("option").items() if name in Chunking.declared()}
        return configure(self._backend(), keywords, layout, task_type=Chunk)

    def _input_columns(self) -> list[str]:
        return [PAGES, *(self._value("keepCols") or ())]

    def _output_columns(self) -> list[str]:
        return [self._required("outputCol"), *CHUNK_COLUMNS]

    def _annotate(self, table: list[LightRow], kinds: dict[str, str]) -> None:
        raise TypeError("LightPipeline cannot run DocumentChunker, which reads a table of pages. Call transform().")

    def _transform(self, dataset: DataFrame) -> DataFrame:
        if dataset.isStreaming:
            raise ValueError(
                "A stream's batch may have only some of a document's pages. Chunk the table that it writes."
            )
        key, keep = (
            [A.find_field(dataset, name, f"{param} of {self.uid}").name for name in self._value(param) or default]
            for param, default in (("keyCols", ["path"]), ("keepCols", []))
        )
        kept, output = list(dict.fromkeys([*key, *keep])), self._required("outputCol")
        if output.lower() in (*CHUNK_COLUMNS, *OUTCOME, *map(str.lower, kept)):
            raise ValueError(f"The chunks have a column {output!r} already. Set another outputCol.")
        cluster, config = SparkCluster(dataset.sparkSession, self._shipping()), self._config(kept)
        # In a job, what the earlier stages spent on a document is counted on its first row.
        sums = [OUTCOME_PREFIX + name for name in self._outcome if MERGED[name].merge == "sum"]
        spent = [name for name in sums if name in dataset.columns]
        if PAGES not in dataset.columns:
            dataset = self._documents(dataset, key, kept, *(F.sum(name).alias(name) for name in spent))
        if partitions := self._value("numPartitions"):
            dataset = dataset.repartition(partitions, *map(A.column, key))
        values = F.array(*(A.column(name).cast("string") for name in sorted(key)))
        document = F.to_json(F.struct(values.alias("key"), F.col(PAGES).alias("pages")))
        rows = fan_out(dataset, [*kept, *spent], document, config.deployed(cluster), cluster.broadcasts)
        # Its metadata has nothing that can change while the id does not, such as the page.
        passage = F.array(A.document_struct(F.col(_PASSAGE), A.string_map(chunk_id=F.col(CHUNK_ID))))
        rows = A.with_annotations(rows, output, A.DOCUMENT, F.filter(passage, lambda _: F.col("error").isNull()))
        if self._outcome:
            outcome = {OUTCOME_PREFIX + name: F.col(name) for name in OUTCOME}
            if spent:  # the parser ran in this job, which must know whether to try the document again
                outcome[OUTCOME_PREFIX + "error_kind"] = F.coalesce(_PAGE_ERROR_KIND, "error_kind")
            for name in sums:
                outcome[name] = F.when(F.col(CHUNK_INDEX) == 0, F.col(name) if spent else 0).otherwise(0).cast("long")
            rows = rows.withColumns(outcome).drop(*OUTCOME)
        return rows.drop(_PASSAGE, _PAGE_ERROR_KIND, "finish_reason")

    def _documents(self, pages: DataFrame, key: Sequence[str], kept: Sequence[str], *totals: Column) -> DataFrame:
        """One row for each document, with the `kept` columns of its first page, PAGES, and those aggregates."""
        annotations, page = self._parsers_column(pages), self._value("pageCol")
        if self.isSet("pageCol"):
            page = A.find_field(pages, page, f"pageCol of {self.uid}").name
        fields = {name: A.column(found) for name, found in page_columns(pages.columns, page, annotations).items()}
        if annotations:  # where `transform` leaves a page's error
            outcome = outcome_of_annotations(A.read_as(pages, annotations, A.DOCUMENT))
            fields |= {name: outcome[name] for name in OUTCOME}
        number = fields["page"] = fields.get("page", F.lit(None)).cast("int")
        as_json = F.to_json(F.struct(*(value.alias(name) for name, value in fields.items())))
        first = functools.partial(F.min_by, ord=F.coalesce(number, F.lit(0)))
        return pages.groupBy(*map(A.column, key)).agg(
            F.array_sort(F.collect_list(as_json)).alias(PAGES),
            *(first(A.column(name)).alias(name) for name in kept if name not in key),
            *totals,
        )

    def _parsers_column(self, pages: DataFrame) -> str | None:
        """The parser's annotations, if the table has them. They are the last ones before its Markdown."""
        if self._value("inputCols"):
            return A.find_field(pages, self._value("inputCols")[0], self.uid).name
        found = None
        for item in pages.schema:
            if item.name == page_columns(pages.columns)["markdown"]:
                break
            found = item.name if A.is_annotation(item.dataType, A.DOCUMENT) else found
        return found
