"""The task of giving an image or a text a vector."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from sparkvlm.core.options import Batching, Prefixing, TextLimit, Viewing
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.tasks.columns import OutputColumn, array_of
from sparkvlm.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class Embed(Task, Batching, Viewing, TextLimit, Prefixing):
    """Each result has an `embedding` of unit length."""

    noun = "an embedding"
    if_unsupported = f"gives no vectors. Use an embedder, SigLIP or CLIP, such as {DEFAULT_EMBEDDER}."
    annotation_type = "sentence_embeddings"
    text_role = "input"
    has_text_answer = False
    needs_text_layer = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text_prefix is not None and self.embed_as != Prefixing.embed_as:
            raise ValueError("text_prefix replaces the prefix that embed_as picks. Set only one of them.")

    def columns(self, prefix: str, row_choices: bool) -> list[OutputColumn]:
        read = attrgetter("embedding")
        return [OutputColumn(f"{prefix}embedding", array_of("float"), read, rename_on_collision=True, role="answer")]

    def as_recorded(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {**settings, "embeds": True}
