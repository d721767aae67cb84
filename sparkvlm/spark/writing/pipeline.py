"""A fitted pipeline as a job's way of answering."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparkvlm.backends.endpoint.spec import identities
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping import deploy
from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.spark.stages.image_assembler import ImageAssembler
from sparkvlm.spark.stages.stage import Stage, flatten
from sparkvlm.spark.writing.answering import with_outcome
from sparkvlm.spark.writing.outcome import merged_for, outcome_of_annotations


class PipelineAnswering:
    def __init__(self, model: Any, df: DataFrame) -> None:
        self._stages, self._spark = flatten(model), df.sparkSession
        self.specs = [stage._spec() for stage in self._stages if isinstance(stage, Annotator)]
        if not self.specs:
            raise ValueError("The pipeline has no sparkvlm annotator. Use df.write for it.")
        self.has_foreign_code = not all(isinstance(stage, Stage) and stage._is_ours() for stage in self._stages)
        self.reads = df.columns if self.has_foreign_code else [n for s in self._stages for n in s._input_columns()]
        self.writes = [name for stage in self._stages for name in _output_columns(stage)]
        self.page = next(filter(None, map(_page_column, self._stages)), None)

    def transform(self, rows: DataFrame, key: Sequence[str], tasks: int) -> DataFrame:
        for stage in self._stages:
            rows = stage.transform(rows)
            if page := _page_column(stage):
                rows = spread_pages(rows, key, page, tasks)
            if isinstance(stage, Annotator):  # now, since a Finisher may drop the annotations
                annotations = A.column(stage._required("outputCol"))
                rows = with_outcome(rows, [outcome_of_annotations(annotations, merged_for(self.specs))])
        return rows

    def fingerprint(self, kept: Sequence[str]) -> RunFingerprint:
        checkpoints, prompts, settings = list[ModelIdentity](), [], []
        for stage in self._stages:
            if isinstance(stage, Stage):
                values = stage._result_params("settings")
            else:
                values = {param.name: value for param, value in stage.extractParamMap().items()}
            if isinstance(stage, Annotator):
                checkpoints += identities(stage._spec(), functools.partial(deploy.bundle_for, self._spark))
                prompts.append(stage._result_params("prompt"))
            settings.append([type(stage).__name__, values])
        return RunFingerprint(checkpoints, prompts, [settings, kept])


def spread_pages(rows: DataFrame, key: Sequence[str], page: str, tasks: int) -> DataFrame:
    """By hash, since dealing them out in turn could lose pages when Spark runs a task again."""
    return rows if tasks == 1 else rows.repartition(tasks, *map(A.column, [*key, page]))


def _page_column(stage: Any) -> str | None:
    return stage._value("pageCol") if isinstance(stage, ImageAssembler) and stage._value("pages") == "each" else None


def _output_columns(stage: Any) -> list[str]:
    if isinstance(stage, Stage):
        return stage._output_columns()
    named = [value for param, value in stage.extractParamMap().items() if param.name in ("outputCol", "outputCols")]
    return [name for value in named for name in ([value] if isinstance(value, str) else value or ())]
