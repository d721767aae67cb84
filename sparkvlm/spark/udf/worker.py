"""The executor's side of inference: rows in, answers out, in one batch that spans Arrow's."""

from __future__ import annotations

import itertools
import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyspark
from pyspark.sql.types import ArrayType, BinaryType, StringType, StructType

from sparkvlm.backends.model import Model
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Request, Result
from sparkvlm.images.picture import Pixels
from sparkvlm.jobs.columns import OutputColumn, choices_in
from sparkvlm.questions import templates
from sparkvlm.spark.shipping.deploy import ModelHandle
from sparkvlm.spark.udf.frames import Record, in_frames, items, records

ANSWERS = "_answers"
OWN_KEYS = (
    *("model", "engine", "precision", "finish_reason", "prompt_tokens", "output_tokens"),
    *("logprob", "error", "error_kind", "question", "confidence", "scores"),
)
_STRINGS = ArrayType(StringType())
# Two lists for the metadata, since maps inside arrays cross Arrow differently from one release to the next.
_ANSWER = StructType().add("text", StringType()).add("keys", _STRINGS).add("values", _STRINGS)
_ANSWER.add("images", ArrayType(BinaryType()))


@dataclass(frozen=True)
class Display:
    """How an annotator's result differs from the model's text, as in Spark NLP."""

    with_prompt: bool = False
    trimmed: bool = False


@dataclass(frozen=True)
class Task:
    """All that the UDF captures. It must stay small, since Spark sends it with every task.

    A row has `texts`, which get an answer each, or `images`, which get one together. It may also have
    a `prompt`, `choices`, and the `values` of the prompt's `fields`.
    """

    handle: ModelHandle
    options: dict[str, Any]
    fields: Sequence[str] = ()
    outputs: Sequence[OutputColumn] = ()  # typed columns, from a row's first result
    display: Display | None = None  # if the rows are to get annotations too
    tally_file: str | None = None  # gets a byte a row, for a progress bar on the same machine

    @property
    def returns(self) -> StructType:
        columns = [{"name": item.name, "type": item.type, "nullable": True, "metadata": {}} for item in self.outputs]
        struct = StructType.fromJson({"type": "struct", "fields": columns})
        return struct.add(ANSWERS, ArrayType(_ANSWER)) if self.display else struct

    def __call__(self, frames: Iterator[pd.DataFrame], broadcasts: Sequence[Any]) -> Iterator[pd.DataFrame]:
        return in_frames(self.answer(records(frames), broadcasts))

    def answer(self, rows: Iterator[Record], broadcasts: Sequence[Any]) -> Iterator[Record]:
        first = next(rows, None)
        if first is None:  # a partition with no rows loads no model
            return
        if pyspark.__version__ == "3.5.0":
            pd.Timstamp = pd.Timestamp  # that release misspells it where it converts a nested timestamp
        model = self.handle.model(broadcasts)
        asked: deque[list[str]] = deque()  # for each row in flight, what its results are shown after

        def requests() -> Iterator[Request]:
            for row in itertools.chain([first], rows):
                made = self._requests(row)
                asked.append([self._echo(request) for request in made])
                yield from made

        gathered: list[Result] = []
        for result in model.generate(requests(), **self.options):
            while not asked[0]:
                yield self._row(model, asked.popleft(), [])
            gathered.append(result)
            if len(gathered) == len(asked[0]):
                yield self._row(model, asked.popleft(), gathered)
                gathered = []
        yield from (self._row(model, echoes, []) for echoes in asked)

    def _requests(self, row: Record) -> list[Request]:
        values, choices = dict(zip(self.fields, row["values"] if self.fields else (), strict=True)), None
        if "choices" in row:
            choices = choices_in(row["choices"], self.options.get("choices"))

        def request(text: str | None, sources: Sequence[object], origin: str | None) -> Request:
            return Request(templates.own_text(text, values), sources, values=values, choices=choices, origin=origin)

        if "texts" in row:
            return [request(text, (), f"The text {text[:60]!r}") for text in items(row["texts"])]
        if "sources" in row:
            return [request(row["prompt"], row["sources"], None)]
        images = items(row["images"])
        prompt = next((image["text"] for image in images if image["text"]), None)
        origin = next((image["origin"] for image in images if image["origin"]), "A row with no origin")
        return [request(prompt, [None] if row["images"] is None else [_source(image) for image in images], origin)]

    def _echo(self, request: Request) -> str:
        if not (self.display and self.display.with_prompt):
            return ""
        try:
            pieces = () if request.prompt else templates.fill(self.options["prompt"], request.values, True)
        except RowError:  # the row fails, and shows no text
            return ""
        return request.prompt or "".join(piece.text for piece in pieces)

    def _row(self, model: Model, echoes: list[str], results: list[Result]) -> Record:
        if self.tally_file:
            with open(self.tally_file, "ab") as tally:
                tally.write(b".")
        row = {item.name: item.value(results[0]) if results else None for item in self.outputs}
        if self.display:
            row[ANSWERS] = [
                _annotation(model, answer, name, echo, self.display)
                for echo, result in zip(echoes, results, strict=True)
                for name, answer in result.answers.items() or [("", result)]
            ]
        return row


def _source(image: Record) -> object:
    if image["error_kind"]:
        return RowError(image["error_kind"], image["error"])
    return Pixels.or_file(*(image[key] for key in ("width", "height", "channels", "data")))


def _annotation(model: Model, result: Result, question: str, echo: str, display: Display) -> Record:
    scores = result.scores
    values = (
        *(model.name, model.engine, model.precision, result.finish_reason, result.prompt_tokens, len(result.token_ids)),
        *(result.logprob, result.error, result.error_kind, question or None),
        *((max(scores.values()), json.dumps(scores, ensure_ascii=False)) if scores else (None, None)),
    )
    metadata = {
        key: f"{value:.6f}" if isinstance(value, float) else str(value)
        for key, value in zip(OWN_KEYS, values, strict=True)
        if value is not None
    }
    text = "" if result.error else echo + result.text
    text = text.strip() if display.trimmed else text
    return {"text": text, "keys": list(metadata), "values": list(metadata.values()), "images": result.images}
