"""The task of reading a page's words by OCR."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from sparkvlm.core.request import Result
from sparkvlm.images.page_text import Box, Word
from sparkvlm.tasks.columns import OutputColumn, answer_text, array_of, struct_of
from sparkvlm.tasks.task import Task

_WORDS = array_of(struct_of(text="string", **dict.fromkeys((*Box._fields, "confidence"), "double")))


@dataclass(frozen=True, kw_only=True)
class ReadText(Task):
    """Each result's payload is a list of the page's `Word`s, in reading order."""

    noun = "OCR"
    has_text_answer = False
    reads_one_page = True
    needs_text_layer = False

    def columns(self, prefix: str, row_choices: bool) -> list[OutputColumn]:
        column = partial(OutputColumn, rename_on_collision=True)
        return [
            column(f"{prefix}text", "string", answer_text, role="answer"),
            column(f"{prefix}words", _WORDS, _words),
            column(f"{prefix}confidence", "double", attrgetter("confidence")),
        ]


def _words(result: Result) -> list[dict[str, Any]] | None:
    def numbers(word: Word) -> dict[str, float]:
        return {name: round(value, 4) for name, value in {**word.box._asdict(), "confidence": word.confidence}.items()}

    return None if result.error else [{"text": word.text, **numbers(word)} for word in result.payload]
