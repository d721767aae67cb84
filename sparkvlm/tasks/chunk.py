"""The task of cutting a parsed document into chunks for retrieval."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.request import Result
from sparkvlm.tasks.columns import OutputColumn, array_of, struct_of
from sparkvlm.tasks.task import Task

CHUNK_ID, CHUNK_INDEX = "chunk_id", "chunk_index"
SIDES = ("left", "top", "right", "bottom")
CHUNK_COLUMNS = {
    "page": "integer",
    CHUNK_ID: "string",
    CHUNK_INDEX: "integer",
    "text": "string",
    "headings": array_of("string"),
    "pages": array_of("integer"),
    "boxes": array_of(struct_of(page="integer", **dict.fromkeys(SIDES, "double"))),
    "tokens": "integer",
    "confidence": "double",
    "missing_pages": "integer",
}


@dataclass(frozen=True, kw_only=True)
class Chunking(OptionGroup):
    max_tokens: int | None = option(
        None, "The most tokens that the model reads for a chunk; by default its own limit", least=1, flag=True
    )
    omit_headings: bool = option(False, "Embed a chunk's text without its headings", flag=True)
    text_prefix: str | None = option(None, "Goes before each chunk, in place of the model's own prefix", flag=True)


@dataclass(frozen=True, kw_only=True)
class ChunkRow:
    """A chunk, or the place of a page that is missing. Its fields are CHUNK_COLUMNS."""

    page: int | None = None
    chunk_id: str | None = None
    chunk_index: int = 0
    text: str | None = None
    headings: Sequence[str] = ()
    pages: Sequence[int] = ()
    boxes: Sequence[Mapping[str, Any]] = ()
    tokens: int | None = None
    confidence: float | None = None
    missing_pages: int = 0
    page_error_kind: str | None = None  # the parser's, for a missing page


@dataclass(frozen=True, kw_only=True)
class Chunk(Task, Chunking):
    """A request's prompt is a document, as `backends.chunker.pages.document_json` writes it.

    Each of its rows is a result whose payload is a `ChunkRow`, and whose text is what a model should embed.
    """

    noun = "chunking"
    text_role = "input"
    has_text_answer = False
    row_number = CHUNK_INDEX
    cut_off_notice = "chunk(s) were too long for the model, which read only their beginning."

    def columns(self, prefix: str, row_choices: bool) -> list[OutputColumn]:
        return [
            OutputColumn(name, kind, partial(_of_chunk, name), role="answer" if name == "text" else None)
            for name, kind in CHUNK_COLUMNS.items()
        ]


@dataclass(frozen=True, kw_only=True)
class ChunkAndEmbed(Chunk):
    def columns(self, prefix: str, row_choices: bool) -> list[OutputColumn]:
        vector = OutputColumn("embedding", array_of("float"), attrgetter("embedding"))
        return [*super().columns(prefix, row_choices), vector]

    def as_recorded(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {**settings, "embeds": True}


def _of_chunk(name: str, result: Result) -> Any:
    return getattr(result.payload, name) if result.payload else None
