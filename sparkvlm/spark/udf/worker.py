"""The executor's side of inference: rows in, answers out, in one batch that spans Arrow's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyspark
from pyspark.sql.types import ArrayType, StructType

from sparkvlm.core.errors import CheckpointError
from sparkvlm.core.outcome import MERGED, merged
from sparkvlm.core.request import Request, Result
from sparkvlm.jobs.config import JobConfig
from sparkvlm.spark.udf.answers import ANSWER, AnswerFormat
from sparkvlm.spark.udf.frames import Record, in_frames, records
from sparkvlm.spark.udf.rows import requests_in
from sparkvlm.spark.udf.sharing import Sharing
from sparkvlm.tasks.columns import struct_of

ANSWERS = "_answers"
OUTCOME_PREFIX = "_sparkvlm_"  # before the outcome's names, since the table may have columns of those names


@dataclass(frozen=True)
class Inference:
    """All that the UDF captures. It must stay small, since Spark sends it with every task."""

    config: JobConfig  # deployed
    sharing: Sharing
    answer_format: AnswerFormat | None = None  # for a stage, whose rows get annotations and an outcome too

    @property
    def returns(self) -> StructType:
        kinds = {column.name: column.type for column in self.config.outputs}
        if self.answer_format is None:
            return StructType.fromJson(struct_of(**kinds))
        outcome = {OUTCOME_PREFIX + name: field.type for name, field in MERGED.items()}
        return StructType.fromJson(struct_of(**kinds, **outcome)).add(ANSWERS, ArrayType(ANSWER))

    def __call__(self, frames: Iterator[pd.DataFrame], broadcasts: Sequence[Any]) -> Iterator[pd.DataFrame]:
        """For rows as `udf.rows` sends them."""
        try:
            yield from in_frames(self.answer((requests_in(self.config, row) for row in records(frames)), broadcasts))
        except CheckpointError as error:
            # Connect 3.5 passes on the first 2,048 characters, which a traceback would fill before the remedy.
            raise error.with_traceback(None) from None

    def answer(self, rows: Iterable[Sequence[Request]], broadcasts: Sequence[Any]) -> Iterator[Record]:
        """For each row's requests, a record of the type `returns`."""
        if pyspark.__version__ == "3.5.0":
            pd.Timstamp = pd.Timestamp  # that release misspells it where it converts a nested timestamp
        # The prompts are taken out now, so that the images are not held until their row is delivered.
        asked = ((self._prompts(requests), requests) for requests in rows)
        for prompts, results in self.config.answer(self.sharing.context(broadcasts), asked):
            yield {**self.config.cells(results), **self._for_stage(prompts, results)}

    def _prompts(self, requests: Sequence[Request]) -> list[str]:
        form = self.answer_format
        return [form.shown_prompt(self.config, request) for request in requests] if form else []

    def _for_stage(self, prompts: Sequence[str], results: Sequence[Result]) -> Record:
        if self.answer_format is None:
            return {}
        outcome = {OUTCOME_PREFIX + name: value for name, value in merged(results, MERGED).items()}
        return {**outcome, ANSWERS: self.answer_format.answers(self.config, prompts, results)}
