"""The executor's side of inference: rows in, answers out, in one batch that spans Arrow's."""

from __future__ import annotations

import itertools
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pyspark import TaskContext
from pyspark.sql.types import ArrayType, StringType, StructType

from sparkvlm._errors import RowError
from sparkvlm._request import Request, Result
from sparkvlm.images.picture import Pixels
from sparkvlm.model import Model
from sparkvlm.spark.frames import Record, in_chunks, items, records
from sparkvlm.spark.shipping import Shipment

OWN_KEYS = (
    *("model", "engine", "precision", "finish_reason", "prompt_tokens"),
    *("output_tokens", "logprob", "error", "error_kind"),
)
_STRINGS = ArrayType(StringType())
ANSWERS = ArrayType(StructType().add("text", StringType()).add("keys", _STRINGS).add("values", _STRINGS))

_MODELS_KEPT = 2  # a reused worker may serve a notebook that tries one model after another
_models: OrderedDict[tuple[Any, ...], Model] = OrderedDict()


@dataclass(frozen=True)
class Engine:
    """A model and how to run it."""

    shipment: Shipment
    engine: str
    device: str
    threads: int | None

    def model(self, broadcasts: Sequence[Any], default_threads: int) -> Model:
        threads = self.threads or default_threads
        key = (self.shipment.manifest.digest, self.engine, self.device, threads)
        if key not in _models:
            while len(_models) >= _MODELS_KEPT:
                _models.popitem(last=False)
            _models[key] = Model(self.shipment.open(broadcasts), self.engine, self.device, threads)
        _models.move_to_end(key)
        return _models[key]


@dataclass(frozen=True)
class Display:
    """How an annotator's result differs from the model's text, as in Spark NLP."""

    with_prompt: bool = False
    trimmed: bool = False

    def text(self, prompt: str, result: Result) -> str:
        text = prompt + result.text if self.with_prompt and not result.error else result.text
        return text.strip() if self.trimmed else text


@dataclass(frozen=True)
class Task:
    """All that the UDF captures. It must stay small, since Spark sends it with every task."""

    engine: Engine
    options: dict[str, Any]
    display: Display
    tally_file: str | None = None  # gets a byte for each answer, for a progress bar on the same machine

    def __call__(self, frames: Iterator[pd.DataFrame], broadcasts: Sequence[Any]) -> Iterator[pd.Series]:
        context = TaskContext.get()
        return in_chunks(self.answers(records(frames), broadcasts, max(1, int(context.cpus())) if context else 1))

    def answers(self, rows: Iterator[Record], broadcasts: Sequence[Any], threads: int) -> Iterator[list[Record]]:
        """Each row may have any number of requests. A partition with no rows loads no model."""
        first = next(rows, None)
        if first is None:
            return
        model = self.engine.model(broadcasts, threads)
        asked: deque[list[str]] = deque()  # for each row in flight, its prompts

        def requests() -> Iterator[Request]:
            for row in itertools.chain([first], rows):
                made = requests_of(row)
                asked.append([request.prompt or "" for request in made])
                yield from made

        gathered: list[Record] = []
        for result in model.generate(requests(), **self.options):
            while not asked[0]:
                asked.popleft()
                yield []
            gathered.append(_record(model, self.display.text(asked[0][len(gathered)], result), result))
            if self.tally_file:
                with open(self.tally_file, "ab") as tally:
                    tally.write(b".")
            if len(gathered) == len(asked[0]):
                asked.popleft()
                yield gathered
                gathered = []
        yield from ([] for _ in asked)


def requests_of(row: Record) -> list[Request]:
    """A row has `texts`, which get an answer each, or `images`, which get one together."""
    if "texts" in row:
        return [Request(text, origin=f"The text {text[:60]!r}") for text in items(row["texts"])]
    images = items(row["images"])
    prompt = next((image["text"] for image in images if image["text"]), None)
    origin = next((image["origin"] for image in images if image["origin"]), "A row with no origin")
    sources = [None] if row["images"] is None else [_source(image) for image in images]
    return [Request(prompt, sources, origin=origin)]


def _source(image: Record) -> object:
    if image["error_kind"]:
        return RowError(image["error_kind"], image["error"])
    return Pixels.or_file(*(image[key] for key in ("width", "height", "channels", "data")))


def _record(model: Model, text: str, result: Result) -> Record:
    logprob = None if result.logprob is None else f"{result.logprob:.6f}"
    values = (model.name, model.engine, model.precision, result.finish_reason, result.prompt_tokens)
    more = (len(result.token_ids), logprob, result.error, result.error_kind)
    metadata = {key: str(value) for key, value in zip(OWN_KEYS, values + more, strict=True) if value is not None}
    # Two lists, since maps inside structs cross Arrow differently from one Spark release to the next.
    return {"text": text, "keys": list(metadata), "values": list(metadata.values())}


def metadata_in(answer: Record) -> dict[str, str]:
    return dict(zip(answer["keys"], answer["values"], strict=True))
