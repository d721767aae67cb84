"""`sparkvlm run` on Spark."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkvlm.jobs.ledger import JobStats
from sparkvlm.jobs.plan import IMAGE, PROMPT, Plan
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import is_local, start
from sparkvlm.spark.shipping.deploy import ModelSpec
from sparkvlm.spark.stages.image_assembler import ImageAssembler
from sparkvlm.spark.udf import rows as task_rows
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.worker import Task
from sparkvlm.spark.writing.resume import Steps
from sparkvlm.spark.writing.target import Target

_QUIET = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}


@contextlib.contextmanager
def session(master: str | None, params: dict[str, str], connect: bool) -> Iterator[SparkSession]:
    spark = start(master=master, params={**({} if connect else _QUIET), **params})
    try:
        yield spark
    finally:
        spark.stop()


def wanted(plan: Plan) -> ModelSpec:
    return ModelSpec(plan.source, plan.engine, plan.precision, plan.device)


def run(spark: SparkSession, plan: Plan, tally: Path, progress: Callable[[JobStats], object]) -> JobStats:
    table = plan.table
    assembler = ImageAssembler(inputCol=IMAGE, outputCol="_images", textCol=PROMPT, pageCol="_page")
    assembler.setParams(**assembler._from_options(plan.reading))
    handle, broadcasts = wanted(plan).deploy(spark)
    tally_file = str(tally) if is_local(spark) else None
    task = Task(handle, dict(plan.options), list(plan.fields), plan.outputs, tally_file=tally_file)
    row = [task_rows.images(F.col("_images"))]
    if plan.fields:
        row.append(F.array(*map(A.column, plan.fields.values())).alias("values"))
    if plan.choices_column:
        row.append(A.column(plan.choices_column).alias("choices"))

    def transform(rows: DataFrame) -> DataFrame:
        rows = assembler.transform(rows).withColumn(
            "_found", remote_udf(task, task.returns, broadcasts)(F.struct(*row))
        )
        page = F.col("_page") if "_page" in rows.columns else F.lit(None).cast("int")
        return rows.select(*map(A.column, table.columns), page.alias("page"), "_found.*")

    target, stamp = Target(spark, plan.parts, True, "parquet"), plan.stamp(handle.shipment.manifest)
    steps = Steps(target, [table.key], stamp, plan.max_error_rate, plan.rows_per_step, plan.partitions)
    return steps.run(_read(spark, plan), transform, True, progress)


def _read(spark: SparkSession, plan: Plan) -> DataFrame:
    table = plan.table
    if table.rows is not None:
        names = [*table.columns, IMAGE, PROMPT]
        schema = StructType([StructField(name, StringType()) for name in names])
        return spark.createDataFrame([[row.get(name) for name in names] for row in table.rows], schema)
    assert table.parquet is not None
    found = table.parquet
    rows = spark.read.parquet(found.location)

    def at(path: tuple[str, ...] | None) -> Column:
        return F.lit(None).cast("string") if path is None else F.col(".".join(f"`{part}`" for part in path))

    def as_text(name: str) -> Column:
        return F.to_json(A.column(name)) if name in found.lists else A.column(name).cast("string")

    # As many folders as the table's partitions take, and the file's name.
    file = F.url_decode(F.regexp_replace(F.col("_metadata.file_path"), r"\+", "%2B"))
    name = F.substring_index(file, "/", -found.depth)
    return rows.select(
        F.concat_ws(":", name, F.col("_metadata.row_index")).alias(table.key),
        F.regexp_replace(at(found.path).cast("string"), *found.REDACTION).alias("path"),
        *(as_text(source).alias(shown) for shown, source in found.others.items()),
        at(found.image).alias(IMAGE),
        at(found.prompt).cast("string").alias(PROMPT),
    )
