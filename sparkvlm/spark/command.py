"""`sparkvlm run` on Spark."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkvlm._ledger import JobStats
from sparkvlm._plan import IMAGE, PROMPT, Plan
from sparkvlm.spark import annotations as A
from sparkvlm.spark.annotators import VisionGenerator
from sparkvlm.spark.image_assembler import ImageAssembler
from sparkvlm.spark.resume import Steps, outcome_columns, run_stages
from sparkvlm.spark.session import is_local, start
from sparkvlm.spark.target import Target

_QUIET = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}


@contextlib.contextmanager
def session(master: str | None, params: dict[str, str]) -> Iterator[SparkSession]:
    quiet = {} if (master or "").startswith("sc://") else _QUIET
    spark = start(master=master, params={**quiet, **params})
    try:
        yield spark
    finally:
        spark.stop()


def annotator_for(plan: Plan, spark: SparkSession) -> VisionGenerator:
    family = type(plan.source.family())
    stage = next(kind for kind in VisionGenerator.__subclasses__() if kind._family is family)()
    stage._source = plan.source
    stage.setParams(inputCols="_images", outputCol="_answer", **stage._from_options(plan.options))
    stage.setParams(engine=plan.engine, precision=plan.precision, device=plan.device)
    stage._bundle(spark)  # converts now, before an earlier output is cleared
    return stage


def run(
    spark: SparkSession, plan: Plan, annotator: VisionGenerator, tally: Path, progress: Callable[[JobStats], object]
) -> JobStats:
    table, rows = plan.table, _read(spark, plan)
    assembler = ImageAssembler(inputCol=IMAGE, outputCol="_images", textCol=PROMPT, pageCol="_page")
    assembler.setParams(**assembler._from_options(plan.reading))
    annotator._tally_file = str(tally) if is_local(spark) else None

    def transform(rows: DataFrame) -> DataFrame:
        rows = run_stages([assembler, annotator], rows)
        answer = F.col("_answer")[0]
        page = F.col("_page") if "_page" in rows.columns else F.lit(None).cast("int")
        return rows.select(
            *map(A.column, table.columns),
            page.alias("page"),
            F.when(answer["metadata"]["finish_reason"] != "error", _stripped(answer["result"])).alias("answer"),
            answer["metadata"]["finish_reason"].alias("finish_reason"),
            F.try_element_at(answer["metadata"], F.lit("logprob")).cast("double").alias("logprob"),
            *outcome_columns(),
        )

    stamp = plan.stamp(annotator._bundle(spark).manifest)
    target = Target(spark, plan.parts, True, "parquet")
    steps = Steps(target, [table.key], stamp, plan.max_error_rate, plan.rows_per_step, plan.partitions)
    return steps.run(rows, transform, True, progress)


def _stripped(text: Column) -> Column:
    return F.regexp_replace(text, r"^[ \t\n\r]+|[ \t\n\r]+$", "")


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

    # As many folders as the table's partitions take, and the file's name.
    file = F.url_decode(F.regexp_replace(F.col("_metadata.file_path"), r"\+", "%2B"))
    name = F.substring_index(file, "/", -found.depth)
    return rows.select(
        F.concat_ws(":", name, F.col("_metadata.row_index")).alias(table.key),
        F.regexp_replace(at(found.path).cast("string"), *found.REDACTION).alias("path"),
        *(A.column(source).cast("string").alias(shown) for shown, source in found.others.items()),
        at(found.image).alias(IMAGE),
        at(found.prompt).cast("string").alias(PROMPT),
    )
