"""`sparkvlm run` on Spark."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkvlm.backends.endpoint.spec import endpoints_in
from sparkvlm.core.usage import Usage
from sparkvlm.images.sources import Access
from sparkvlm.jobs.claim import JobError
from sparkvlm.jobs.columns import PAGE, VERSION
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Table
from sparkvlm.jobs.plan import Fitting, Plan
from sparkvlm.spark import annotations as A
from sparkvlm.spark import listing
from sparkvlm.spark.session import start
from sparkvlm.spark.shipping import deploy
from sparkvlm.spark.stages.image_assembler import ImageAssembler
from sparkvlm.spark.udf import rows as task_rows
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.sharing import Sharing
from sparkvlm.spark.udf.worker import Task
from sparkvlm.spark.writing.pipeline import spread_pages
from sparkvlm.spark.writing.runner import SparkRunner, Work
from sparkvlm.spark.writing.target import Target
from sparkvlm.spark.writing.work_list import KEY_VERSION, as_cells, cells_of, key_of

_QUIET = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
_AS_IN_PROCESS = {"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}


@contextlib.contextmanager
def session(master: str | None, params: dict[str, str], connect: bool) -> Iterator[SparkSession]:
    spark = start(master=master, params={**({} if connect else {**_QUIET, **_AS_IN_PROCESS}), **params})
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(spark.stop)
            yield spark
    except ConnectionRefusedError as error:
        raise JobError(
            "Spark's JVM has ended, most often for lack of memory. Finished steps are kept: run the command again "
            "with --resume, and with a larger heap, such as --conf spark.driver.memory=8g."
        ) from error


def runner(spark: SparkSession, plan: Plan, fitting: Fitting) -> SparkRunner:
    table, source, answering = plan.table, _TableInput(spark, plan.table, plan.reader.access), _Answering(spark, plan)
    schema = answering.transform(cells_of(source.rows(None)), 2).schema
    work = Work(
        *(source, [table.key], table.columns, answering.transform, schema, PAGE),
        sample=plan.sample,
        specs=[plan.spec],
        start=functools.partial(answering.start, fitting),
    )
    return SparkRunner(Target(spark, plan.parts, True, "parquet"), work, plan.partitions, plan.redo)


class _Answering:
    def __init__(self, spark: SparkSession, plan: Plan) -> None:
        self._spark, self._plan, self._served = spark, plan, bool(endpoints_in(plan.spec))
        self._sharing = Sharing.of_column(spark, plan.spec, plan.partitions) if self._served else Sharing()
        self._deployed = deploy.deploy(spark, plan.spec, workers=self._sharing.workers)

    def start(self, fitting: Fitting, fingerprint: str, resuming: bool) -> Usage:
        fitted, spent = fitting(self._plan, fingerprint, resuming)
        if fitted is not self._plan:
            self._deployed = deploy.deploy(self._spark, fitted.spec, workers=self._sharing.workers)
        return spent

    def transform(self, rows: DataFrame, tasks: int) -> DataFrame:
        plan, table, (handle, broadcasts) = self._plan, self._plan.table, self._deployed
        assembler = ImageAssembler(inputCol=IMAGE, outputCol="_images", textCol=PROMPT, pageCol="_page")
        assembler.setParams(**assembler._from_options(plan.reading))
        tasks = self._sharing.workers if self._served else tasks
        rows = assembler.transform(rows.repartition(tasks) if self._served else rows)
        if "_page" not in rows.columns:
            rows = rows.withColumn("_page", F.lit(None).cast("int"))
        elif table.has_documents:
            rows = spread_pages(rows, [table.key], "_page", tasks)
        row = [task_rows.images(F.col("_images"))]
        if plan.fields:
            row.append(task_rows.typed_cells([(A.column(name), F.lit(kind)) for name, kind in plan.fields]))
        if plan.choices_column:
            row.append(A.column(plan.choices_column).alias("choices"))
        task = Task(handle, plan.adapter, sharing=self._sharing)
        rows = rows.withColumn("_found", remote_udf(task, task.returns, broadcasts)(F.struct(*row)))
        return rows.select(*map(A.column, table.columns), F.col("_page").alias(PAGE), "_found.*")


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
            splits = [int(row[0]) for row in pending.select(listing.SPLIT).distinct().collect()]
        rows = listing.rows_of(self.spark, table, self.access, splits)
        cells = as_cells(rows, [*table.columns, PROMPT, IMAGE])
        return rows.select(key_of([table.key]), F.col(VERSION).alias(KEY_VERSION), *cells)
