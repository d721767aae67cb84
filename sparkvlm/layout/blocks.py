"""The parts that a page is divided into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sparkvlm.images.page_text import Box, Word

SURE = 0.8  # a block with less confidence may be in the wrong order, or wrongly grouped
UNSURE = 0.5


@dataclass(frozen=True)
class Block:
    kind: str  # one of docling's labels, such as "text", "section_header" or "table"
    text: str
    box: Box | None  # None only from a model
    words: Sequence[Word] = ()
    level: int = 0  # a heading's level from 1, or a list item's depth from 0
    marker: str = ""  # a numbered item's, as printed
    rows: Sequence[Sequence[str]] | None = None  # a table's cells; one that spans others is repeated in each
    confidence: float = 1.0
