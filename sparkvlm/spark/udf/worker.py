"""The executor's side of inference: rows in, answers out, in one batch that spans Arrow's."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyspark
from pyspark.sql.types import ArrayType, BinaryType, FloatType, StringType, StructType

from sparkvlm.backends.handles import Handle
from sparkvlm.backends.model import Model
from sparkvlm.core.errors import CheckpointError, RowError
from sparkvlm.core.outcome import OPTIONAL, OUTCOME
from sparkvlm.core.request import Request, Result
from sparkvlm.jobs.rows import AnsweredRow, InputRow, RowAdapter
from sparkvlm.questions import templates
from sparkvlm.spark.udf.frames import Record, in_frames, records
from sparkvlm.spark.udf.rows import input_row
from sparkvlm.spark.udf.sharing import Sharing

ANSWERS = "_answers"
OWN_KEYS = ("model", "engine", "precision", *OUTCOME, "question", "confidence", "scores", *OPTIONAL)
IMAGE_KEYS = ("image", "page", "origin", "height", "width", "nChannels", "mode")
_STRINGS = ArrayType(StringType())
# Two lists for the metadata, since maps inside arrays cross Arrow differently from one release to the next.
_ANSWER = StructType().add("text", StringType()).add("keys", _STRINGS).add("values", _STRINGS)
_ANSWER.add("images", ArrayType(BinaryType())).add("embedding", ArrayType(FloatType()))


@dataclass(frozen=True)
class Display:
    """How an annotator's result differs from the model's text, as in Spark NLP."""

    with_prompt: bool = False
    trimmed: bool = False
    label_keys: bool = False  # each choice's score is a key of the metadata


@dataclass(frozen=True)
class Task:
    """All that the UDF captures. It must stay small, since Spark sends it with every task."""

    handle: Handle
    adapter: RowAdapter
    display: Display | None = None  # if the rows are to get annotations too
    sharing: Sharing = field(default_factory=Sharing)

    @property
    def returns(self) -> StructType:
        columns = [{"name": c.name, "type": c.type, "nullable": True, "metadata": {}} for c in self.adapter.outputs]
        struct = StructType.fromJson({"type": "struct", "fields": columns})
        return struct.add(ANSWERS, ArrayType(_ANSWER)) if self.display else struct

    def __call__(self, frames: Iterator[pd.DataFrame], broadcasts: Sequence[Any]) -> Iterator[pd.DataFrame]:
        try:
            yield from in_frames(self.answer(map(input_row, records(frames)), broadcasts))
        except CheckpointError as error:
            # Connect 3.5 passes on the first 2,048 characters, which a traceback would fill before the remedy.
            raise error.with_traceback(None) from None

    def model(self, broadcasts: Sequence[Any]) -> Model:
        return Model._of(self.handle.backend(self.sharing.seat(broadcasts)))

    def answer(self, rows: Iterable[InputRow], broadcasts: Sequence[Any]) -> Iterator[Record]:
        if pyspark.__version__ == "3.5.0":
            pd.Timstamp = pd.Timestamp  # that release misspells it where it converts a nested timestamp
        for row in self.adapter.answer(lambda: self.model(broadcasts), rows):
            yield {**row.columns, ANSWERS: self._annotations(row, self.display)} if self.display else row.columns

    def _annotations(self, row: AnsweredRow, display: Display) -> list[Record]:
        prompt_echoes = [self._prompt_of(request) if display.with_prompt else "" for request in row.requests]
        return [
            self._annotation(answer, name, echo, display)
            for echo, result in zip(prompt_echoes, row.results, strict=True)
            for name, answer in result.answers.items() or [("", result)]
        ]

    def _prompt_of(self, request: Request) -> str:
        try:
            pieces = () if request.prompt else templates.fill(self.adapter.keywords["prompt"], request.values, True)
        except RowError:  # the row fails, and shows no text
            return ""
        return request.prompt or "".join(piece.text for piece in pieces)

    def _annotation(self, result: Result, question: str, echo: str, display: Display) -> Record:
        info, scores = self.handle.info(result), result.scores
        values = (
            *(info.name, info.engine, info.precision),
            *(item.read(result) for item in OUTCOME.values()),
            question or None,
            result.confidence,
            json.dumps(scores, ensure_ascii=False) if scores else None,
            *(item.read(result) or None for item in OPTIONAL.values()),
        )
        metadata = {
            key: f"{value:.6f}" if isinstance(value, float) else str(value)
            for key, value in zip(OWN_KEYS, values, strict=True)
            if value is not None
        }
        if display.label_keys and scores:
            metadata.update({_label_key(name, scores): f"{score:.7g}" for name, score in scores.items()})
        metadata.update({"route": result._page["route"]} if result._page else {})
        text = "" if result.error else echo + result.text
        text = text.strip() if display.trimmed else text
        media = {"images": result.images, "embedding": result.embedding or []}
        return {"text": text, "keys": list(metadata), "values": list(metadata.values()), **media}


def _label_key(label: str, labels: Collection[str]) -> str:
    """A label that is named like another key makes way for it."""
    key = label
    while key in OWN_KEYS or key in IMAGE_KEYS or (key != label and key in labels):
        key = f"label_{key}"
    return key
