"""An input from Spark's binaryFile source. Its work list holds no image, and each step reads its own files."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from py4j.protocol import Py4JError
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkvlm.jobs.job import Step
from sparkvlm.spark.session import is_connect, reading_tasks
from sparkvlm.spark.writing.sizes import sent_to_all
from sparkvlm.spark.writing.work_list import (
    FILE_HASH,
    NAMED_FILES,
    POSITION,
    FrameInput,
    as_cells,
    in_step,
    physical_plan,
)

# These nodes treat each row by itself, and Spark moves a filter on the file through them.
_ROW_BY_ROW = {"Project", "Filter", "Repartition", "RepartitionByExpression", "SubqueryAlias"}
# Expressions that may give another value later, or must run only once: the time, subqueries and the user's code.
_UNSTABLE = ("CURRENT_LIKE", "PLAN_EXPRESSION", "PYTHON_UDF", "SCALA_UDF")
_CONTENT = re.compile(r"FileScan binaryFile \[[^]]*\bcontent#")
_POSITION = f"shiftrightunsigned({FILE_HASH}, 1)"  # of the file and not the key, so that Spark can skip files by it
_POSITIONS_A_KEY = 100  # as many as take the room of one long key


@dataclass(frozen=True)
class FileInput:
    frame: FrameInput
    kept: Sequence[str]  # the columns that the work list holds, for the row of a file that gets no answer

    @classmethod
    def of(cls, frame: FrameInput, kept: Sequence[str]) -> FileInput | None:
        """None unless the query gives the same row for a file each time, and only the model needs the bytes."""
        plan = physical_plan(frame.rows(None)) if _is_stable(frame.df) else ""
        if not (_CONTENT.search(plan) and frame.names_files(plan)):
            return None
        files = cls(frame, kept)
        return None if _CONTENT.search(physical_plan(files.listing())) else files

    def listing(self) -> DataFrame:
        """KEY, KEY_VERSION, POSITION and the kept cells."""
        df = self.frame.df
        rows = df.select(*self.frame.identity(), F.expr(_POSITION).alias(POSITION), *as_cells(df, self.kept))
        return _in_long_tasks(rows)

    def read(self, step: Step, staged: DataFrame) -> DataFrame:
        """The step's rows with all their cells. `staged` is its part of the work list."""
        df, positions = self.frame.df, staged.select(POSITION)
        if step.keys <= NAMED_FILES:
            df = df.where(_is_among([row[0] for row in positions.collect()]))
        else:  # this also reads the range's files that are done
            df = df.withColumn(POSITION, F.expr(_POSITION)).where(in_step(step))
            df = df.join(sent_to_all(positions, step.keys // _POSITIONS_A_KEY), POSITION, "left_semi")
        return _in_long_tasks(replace(self.frame, df=df).rows(None))


def _in_long_tasks(df: DataFrame) -> DataFrame:
    """Spark gives a task at most 32 files, which takes less time to read than the task does to start."""
    return df.coalesce(reading_tasks(df.sparkSession))


def _is_among(positions: Sequence[int]) -> Column:
    return F.expr(f"{_POSITION} IN ({', '.join(map(str, positions))})") if positions else F.lit(False)


def _is_stable(df: DataFrame) -> bool:
    """Whether it only picks and computes columns and rows of one binaryFile scan. Spark Connect does not say."""
    if is_connect(df.sparkSession):
        return False
    with contextlib.suppress(Py4JError):  # a vendor's Spark may have other internals
        jvm: Any = df.sparkSession._jvm
        node, patterns = df._jdf.queryExecution().analyzed(), jvm.org.apache.spark.sql.catalyst.trees.TreePattern
        if not node.deterministic() or any(node.containsPattern(patterns.withName(name)) for name in _UNSTABLE):
            return False
        while node.nodeName() in _ROW_BY_ROW:
            node = node.children().head()
        return node.nodeName() == "LogicalRelation"
    return False
