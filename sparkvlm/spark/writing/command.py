"""`sparkvlm run` on Spark."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkvlm.core.usage import Usage
from sparkvlm.images.sources import Access
from sparkvlm.jobs import cascade
from sparkvlm.jobs.claim import JobError
from sparkvlm.jobs.columns import PAGE, VERSION
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Table
from sparkvlm.jobs.plan import Plan
from sparkvlm.spark import annotations as A
from sparkvlm.spark import listing
from sparkvlm.spark.pages import as_sources, spread_pages, with_pages
from sparkvlm.spark.session import start
from sparkvlm.spark.shipping.cluster import SparkCluster
from sparkvlm.spark.udf import rows as udf_rows
from sparkvlm.spark.udf.fan_out import fan_out
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.sharing import Sharing
from sparkvlm.spark.udf.worker import Inference
from sparkvlm.spark.writing.runner import SparkRunner
from sparkvlm.spark.writing.target import Target
from sparkvlm.spark.writing.work import Work
from sparkvlm.spark.writing.work_list import KEY_VERSION, as_cells, cells_of, key_of

_QUIET = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
_AS_IN_PROCESS = {"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}


@contextlib.contextmanager
def session(master: str | None, params: dict[str, str], connect: bool) -> Iterator[SparkSession]:
    spark = start(master=master, params=params if connect else {**_QUIET, **_AS_IN_PROCESS, **params})
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(spark.stop)
            yield spark
    except ConnectionRefusedError as error:
        raise JobError(
            "Spark's JVM has ended, most often for lack of memory. Finished steps are kept: run the command again "
            "with --resume, and with a larger heap, such as --conf spark.driver.memory=8g."
        ) from error


def runner(spark: SparkSession, plan: Plan) -> SparkRunner:
    table, source, answering = plan.table, _TableInput(spark, plan.table, plan.reader.access), _Answering(spark, plan)
    schema = answering.transform(cells_of(source.rows(None)), 2).schema
    work = Work(
        *(source, [table.key], table.columns, answering.transform, schema, plan.config.task.row_number or PAGE),
        backends=[plan.config.backend],
        start=answering.start,
    )
    return SparkRunner(Target(spark, plan.parts, True, "parquet"), work, plan.options)


class _Answering:
    def __init__(self, spark: SparkSession, plan: Plan) -> None:
        self._spark, self._plan = spark, plan
        self._sharing = Sharing.of_column(spark, plan.config.backend.limits, plan.options.num_partitions)
        self._deploy(plan)

    def start(self, fingerprint: str, resuming: bool) -> Usage:
        fitted, spent = cascade.fitted(self._plan, fingerprint, resuming)
        if fitted is not self._plan:
            self._deploy(fitted)
        return spent

    def _deploy(self, plan: Plan) -> None:
        self._cluster = SparkCluster(self._spark)
        self._inference = Inference(plan.config.deployed(self._cluster), self._sharing)

    def transform(self, rows: DataFrame, tasks: int) -> DataFrame:
        plan, inference = self._plan, self._inference
        if plan.config.task.row_number:
            return fan_out(rows, plan.table.columns, F.col(PROMPT), inference.config, self._cluster.broadcasts)
        if plan.config.backend.limits:
            rows = rows.repartition(tasks := self._sharing.workers)
        rows = self._with_images(rows, tasks)
        row = [F.col("_images").alias("images"), F.col(PROMPT).alias("prompt")]
        if plan.fields:
            row.append(udf_rows.typed_cells([(A.column(name), F.lit(kind)) for name, kind in plan.fields]))
        if plan.choices_column:
            row.append(A.column(plan.choices_column).alias("choices"))
        answer = remote_udf(inference, inference.returns, self._cluster.broadcasts)
        rows = rows.withColumn("_found", answer(F.struct(*row)))
        seconds = [F.col("_seconds").alias(plan.seconds_column)] if plan.seconds_column else []
        return rows.select(*map(A.column, plan.table.columns), F.col("_page").alias(PAGE), *seconds, "_found.*")

    def _with_images(self, rows: DataFrame, tasks: int) -> DataFrame:
        table, reader = self._plan.table, self._plan.reader
        tasks = tasks if table.has_documents else 1  # among which a document's pages are shared
        if table.has_files:
            rows = with_pages(rows, "_images", as_sources(F.col(IMAGE), table.image_type == "structs"), reader, tasks)
        else:  # a null is a missing image, where an empty array would ask about the prompt alone
            rows = rows.withColumn("_images", F.when(F.col(IMAGE).isNotNull(), F.array(IMAGE)))
        if reader.paging.mode != "each":
            return rows.withColumn("_page", F.lit(None).cast("int"))
        rows = rows.withColumn("_page", F.col("_images")[0]["number"])
        if self._plan.seconds_column:  # frames stay in the task that decoded them: an hour's are gigabytes to shuffle
            return rows.withColumn("_seconds", F.col("_images")[0]["seconds"])
        return spread_pages(rows, [table.key], "_page", tasks)


@dataclass(frozen=True)
class _TableInput:
    spark: SparkSession
    table: Table
    access: Access

    def keys(self) -> DataFrame:
        keys = listing.keys_of(self.spark, self.table, self.access)
        return keys.select(key_of([self.table.key]), F.col(VERSION).alias(KEY_VERSION), listing.SPLIT)

    def rows(self, pending: DataFrame | None) -> DataFrame:
        table, splits = self.table, list(range(len(self.table.splits)))
        if pending is not None:
            splits = [int(row[0]) for row in pending.select(listing.SPLIT).coalesce(1).distinct().collect()]
        rows = listing.rows_of(self.spark, table, self.access, splits)
        cells = as_cells(rows, [*table.columns, PROMPT, IMAGE])
        return rows.select(key_of([table.key]), F.col(VERSION).alias(KEY_VERSION), *cells)
