"""What an OCR reader gives for a page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparkvlm.images.page_text import Box, Word
from sparkvlm.images.upright import Frame

_LEGIBLE = 0.5  # a line with less confidence is left out
_LONG_LINE = 8  # in line heights; a photo's texture seldom looks like two of these


class TextLine(NamedTuple):
    """One line of print. It has no words if none could be read."""

    words: Sequence[Word]
    box: Box
    confidence: float
    length: float  # of its print, in line heights

    @property
    def is_long(self) -> bool:
        return self.length >= _LONG_LINE

    @property
    def legible_words(self) -> list[Word]:
        """No word is surer than its line."""
        words = self.words if self.confidence >= _LEGIBLE else ()
        return [word._replace(confidence=min(word.confidence, self.confidence)) for word in words]


@dataclass(frozen=True)
class OcrPage:
    """Its boxes are fractions of `frame`, in which the print is upright."""

    lines: Sequence[TextLine]
    frame: Frame

    @property
    def words(self) -> list[Word]:
        return [word for line in self.lines for word in line.legible_words]

    @property
    def confidence(self) -> float:
        """Print that could not be read counts too."""
        total = sum(line.length for line in self.lines)
        return min(1.0, sum(line.confidence * line.length for line in self.lines) / total) if total else 1.0
