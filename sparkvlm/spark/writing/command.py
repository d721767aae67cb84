"""`sparkvlm run` on Spark."""

from __future__ import annotations

import contextlib
import functools
import itertools
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, StructType

from sparkvlm.backends.endpoint.spec import endpoints_in
from sparkvlm.images.reader import TAR_OFFSET
from sparkvlm.images.sources import Access
from sparkvlm.jobs import steps
from sparkvlm.jobs.claim import JobError
from sparkvlm.jobs.columns import PAGE, VERSION
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Table
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.stats import JobStats
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import start, task_slots
from sparkvlm.spark.shipping import deploy
from sparkvlm.spark.stages.image_assembler import ImageAssembler
from sparkvlm.spark.udf import rows as task_rows
from sparkvlm.spark.udf.frames import in_frames
from sparkvlm.spark.udf.remote import remote_map, remote_udf
from sparkvlm.spark.udf.sharing import Sharing
from sparkvlm.spark.udf.worker import Task
from sparkvlm.spark.writing.pipeline import spread_pages
from sparkvlm.spark.writing.runner import SparkRunner, Work
from sparkvlm.spark.writing.target import Target
from sparkvlm.spark.writing.work_list import KEY_VERSION, as_cells, cells_of, key_of

_QUIET = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
_AS_IN_PROCESS = {"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}
_SPLIT = "_split"
_STORED = {"bytes": "binary", "path": "string", TAR_OFFSET: "long"}
_PIXELS = {"origin": "string", **dict.fromkeys(("height", "width", "nChannels", "mode"), "integer"), "data": "binary"}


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


def run(spark: SparkSession, plan: Plan, progress: Callable[[JobStats], object]) -> JobStats:
    table, source = plan.table, _TableInput(spark, plan.table, plan.reader.access)
    assembler = ImageAssembler(inputCol=IMAGE, outputCol="_images", textCol=PROMPT, pageCol="_page")
    assembler.setParams(**assembler._from_options(plan.reading))
    served = bool(endpoints_in(plan.spec))
    sharing = Sharing.of_column(spark, plan.spec, plan.partitions) if served else Sharing()
    handle, broadcasts = deploy.deploy(spark, plan.spec, workers=sharing.workers)
    task = Task(handle, plan.adapter, sharing=sharing)
    row = [task_rows.images(F.col("_images"))]
    if plan.fields:
        row.append(task_rows.typed_cells([(A.column(name), F.lit(kind)) for name, kind in plan.fields]))
    if plan.choices_column:
        row.append(A.column(plan.choices_column).alias("choices"))

    def transform(rows: DataFrame, tasks: int) -> DataFrame:
        tasks = sharing.workers if served else tasks
        rows = assembler.transform(rows.repartition(tasks) if served else rows)
        if "_page" not in rows.columns:
            rows = rows.withColumn("_page", F.lit(None).cast("int"))
        elif table.has_documents:
            rows = spread_pages(rows, [table.key], "_page", tasks)
        rows = rows.withColumn("_found", remote_udf(task, task.returns, broadcasts)(F.struct(*row)))
        return rows.select(*map(A.column, table.columns), F.col("_page").alias(PAGE), "_found.*")

    schema = transform(cells_of(source.rows(None)), 2).schema
    work = Work(source, [table.key], table.columns, transform, schema, PAGE, sample=plan.sample, specs=[plan.spec])
    runner = SparkRunner(Target(spark, plan.parts, True, "parquet"), work, plan.partitions, plan.redo)
    return steps.run(plan.job(functools.partial(deploy.bundle_for, spark)), runner, progress)


@dataclass(frozen=True)
class _TableInput:
    """The executors read the table's splits with the reader that the in-process runner uses."""

    spark: SparkSession
    table: Table
    access: Access

    def keys(self) -> DataFrame:
        schema = _strings(self.table.key, VERSION).add(_SPLIT, "integer")
        read = functools.partial(_read_keys, self.table.key, self.access)
        keys = remote_map(self._splits(range(len(self.table.splits))), read, schema)
        return keys.select(key_of([self.table.key]), F.col(VERSION).alias(KEY_VERSION), _SPLIT)

    def rows(self, pending: DataFrame | None) -> DataFrame:
        table, numbers = self.table, list(range(len(self.table.splits)))
        if pending is not None:
            numbers = [int(row[0]) for row in pending.select(_SPLIT).distinct().collect()]
        schema = _strings(*table.columns, PROMPT, VERSION).add(IMAGE, _image_type(table.image_type))
        rows = remote_map(self._splits(numbers), functools.partial(_read_rows, schema.names, self.access), schema)
        cells = as_cells(rows, [*table.columns, PROMPT, IMAGE])
        return rows.select(key_of([table.key]), F.col(VERSION).alias(KEY_VERSION), *cells)

    def _splits(self, numbers: Sequence[int]) -> DataFrame:
        rows = [(number, pickle.dumps(self.table.splits[number])) for number in numbers]
        tasks = min(len(rows), 4 * (task_slots(self.spark) or 16))
        return self.spark.createDataFrame(rows, "number int, split binary").repartition(tasks)


def _read_keys(key: str, access: Access, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    return in_frames(
        {key: value, VERSION: version, _SPLIT: number}
        for number, split in _splits_in(frames)
        for value, version in pickle.loads(split).keys(key, access)
    )


def _read_rows(names: Sequence[str], access: Access, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    rows = (row for _, split in _splits_in(frames) for row in pickle.loads(split).rows(access))
    return in_frames(({name: row[name] for name in names} for row in rows), lambda row: _size(row[IMAGE]))


def _splits_in(frames: Iterator[pd.DataFrame]) -> Iterator[tuple[int, bytes]]:
    return itertools.chain.from_iterable(frame.itertuples(index=False, name=None) for frame in frames)


def _size(image: Any) -> int:
    if isinstance(image, list):
        return sum(map(_size, image))
    return len((image.get("data", image.get("bytes")) if isinstance(image, dict) else image) or "")


def _image_type(name: str) -> DataType | str:
    fields = _PIXELS if name == "pixels" else _STORED
    struct = functools.reduce(lambda made, field: made.add(*field), fields.items(), StructType())
    return {"pixels": struct, "struct": struct, "structs": ArrayType(struct)}.get(name, name)


def _strings(*names: str) -> StructType:
    return functools.reduce(lambda struct, name: struct.add(name, "string"), names, StructType())
