"""What a stage's annotations need from Python: each answer's text, metadata, images and vector."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import cast

from pyspark.sql.types import ArrayType, BinaryType, FloatType, StringType, StructType

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Prompting
from sparkvlm.core.outcome import OPTIONAL, OUTCOME
from sparkvlm.core.request import Request, Result
from sparkvlm.images.video.sampling import SECONDS
from sparkvlm.jobs.config import JobConfig
from sparkvlm.questions import templates
from sparkvlm.questions.scores import ranked
from sparkvlm.spark.udf.frames import Record

OWN_KEYS = ("model", "engine", "precision", *OUTCOME, "question", "confidence", "scores", *OPTIONAL)
IMAGE_KEYS = ("image", "page", "origin", "height", "width", "nChannels", "mode")
_STRINGS = ArrayType(StringType())
# Two lists for the metadata, since maps inside arrays cross Arrow differently from one release to the next.
ANSWER = StructType().add("text", StringType()).add("keys", _STRINGS).add("values", _STRINGS)
ANSWER.add("images", ArrayType(BinaryType())).add("embedding", ArrayType(FloatType()))


@dataclass(frozen=True)
class AnswerFormat:
    """How an annotator's result differs from the model's text, as in Spark NLP."""

    with_prompt: bool = False
    trimmed: bool = False
    label_keys: bool = False  # each choice's score is a key of the metadata
    most_scores: int | None = None  # the metadata has only so many, the best; their column has all

    def shown_prompt(self, config: JobConfig, request: Request) -> str:
        """What goes before the text of that request's answer."""
        if not self.with_prompt:
            return ""
        if request.prompt:
            return request.prompt
        try:
            pieces = templates.fill(cast(Prompting, config.task).prompt or "", request.values, True)
        except RowError:  # the row fails, and shows no text
            return ""
        return "".join(piece.text for piece in pieces)

    def answers(self, config: JobConfig, prompts: Sequence[str], results: Sequence[Result]) -> list[Record]:
        """One for each question of each of a row's results."""
        return [
            self._answer(config, answer, question, prompt)
            for prompt, result in zip(prompts, results, strict=True)
            for question, answer in result.answers.items() or [("", result)]
        ]

    def _answer(self, config: JobConfig, result: Result, question: str, prompt: str) -> Record:
        info, scores = config.backend.info(result), result.scores
        if scores and self.most_scores:
            scores = {name: scores[name] for name in ranked(scores)[: self.most_scores]}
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
        if self.label_keys and scores:
            metadata.update({_label_key(name, scores): f"{score:.7g}" for name, score in scores.items()})
        metadata.update(config.task.metadata(result))
        text = "" if result.error else prompt + result.text
        text = text.strip() if self.trimmed else text
        media = {"images": result.images, "embedding": result.embedding or []}
        return {"text": text, "keys": list(metadata), "values": list(metadata.values()), **media}


def _label_key(label: str, labels: Collection[str]) -> str:
    """A label that is named like another key gets a prefix."""
    key = label
    while key in (*OWN_KEYS, *IMAGE_KEYS, SECONDS) or (key != label and key in labels):
        key = f"label_{key}"
    return key
