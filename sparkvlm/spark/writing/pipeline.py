"""`write` with a fitted pipeline."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.spark.pages import spread_pages
from sparkvlm.spark.shipping.cluster import SparkCluster
from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.spark.stages.image_assembler import ImageAssembler
from sparkvlm.spark.stages.stage import Stage, flatten
from sparkvlm.spark.writing.answering import Answering
from sparkvlm.spark.writing.outcome import outcome_columns


class PipelineAnswering(Answering):
    def __init__(self, model: Any, df: DataFrame) -> None:
        self._stages, self._df = flatten(model), df
        self.backends = [stage._backend() for stage in self._stages if isinstance(stage, Annotator)]
        if not self.backends:
            raise ValueError("The pipeline has no sparkvlm annotator. Use df.write for it.")
        self.has_foreign_code = not all(isinstance(stage, Stage) and stage._is_ours() for stage in self._stages)
        self.reads = df.columns if self.has_foreign_code else [n for s in self._stages for n in s._input_columns()]
        self.writes = [name for stage in self._stages for name in _output_columns(stage)]
        self.page = next(filter(None, map(_page_column, self._stages)), None)

    def transform(self, rows: DataFrame, key: Sequence[str], tasks: int) -> DataFrame:
        for stage in self._stages:
            rows = self._apply(stage, rows, key, tasks)
        return rows

    def _apply(self, stage: Any, rows: DataFrame, key: Sequence[str], tasks: int) -> DataFrame:
        if isinstance(stage, Annotator):
            stage = copy.copy(stage)
            stage._outcome = outcome_columns(self.backends)
        elif isinstance(stage, ImageAssembler):
            stage = copy.copy(stage)
            stage._tasks = tasks
        rows = stage.transform(rows)
        # Frames stay in the task that decoded them, since an hour's are gigabytes to shuffle.
        is_spread = (page := _page_column(stage)) and not stage._reader().paging.sampling.is_set
        return spread_pages(rows, key, page, tasks) if page and is_spread else rows

    def fallback(self) -> PipelineAnswering | None:
        def has_one(stage: Any) -> bool:
            return isinstance(stage, Annotator) and stage._backend().fallback() is not None

        if not any(map(has_one, self._stages)):
            return None
        other = copy.copy(self)
        other._stages = [stage.copy({stage.ocr: "none"}) if has_one(stage) else stage for stage in self._stages]
        other.backends = [stage._backend() for stage in other._stages if isinstance(stage, Annotator)]
        return other

    def fingerprint(self, kept: Sequence[str]) -> RunFingerprint:
        models, prompts, settings = list[ModelIdentity](), [], []
        for stage in self._stages:
            if isinstance(stage, Stage):
                values = stage._result_params("settings")
            else:
                values = {param.name: value for param, value in stage.extractParamMap().items()}
            if isinstance(stage, Annotator):
                models += stage._backend().identities(SparkCluster(self._df.sparkSession))
                prompts.append(stage._result_params("prompt"))
            settings.append([type(stage).__name__, values])
        return RunFingerprint(models, prompts, [settings, kept])


def _page_column(stage: Any) -> str | None:
    return stage._value("pageCol") if isinstance(stage, ImageAssembler) and stage._value("pages") == "each" else None


def _output_columns(stage: Any) -> list[str]:
    if isinstance(stage, Stage):
        return stage._output_columns()
    named = [value for param, value in stage.extractParamMap().items() if param.name in ("outputCol", "outputCols")]
    return [name for value in named for name in ([value] if isinstance(value, str) else value or ())]
