"""A document's words as rows of cells, and the spans of them that may be values."""

from __future__ import annotations

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from sparkvlm.images.page_text import Box, Word
from sparkvlm.images.upright import Frame
from sparkvlm.layout.order import rows_of

_CELL_GAP, _LINE_GAP = 1.2, 2.0  # in the print's heights
_LETTER = re.compile(r"[^\W\d_]")


@dataclass(frozen=True)
class PrintedPage:
    """It holds no pixels. Its words' boxes are fractions of `frame`, in which the print is upright."""

    number: int
    frame: Frame
    words: Sequence[Word]
    is_unread: bool = False  # whether it is a scan, or has print, that nothing could read


@dataclass(eq=False)
class Cell:
    """Words on one line with no wide gap between them. Their boxes are in pixels."""

    page: PrintedPage
    words: Sequence[Word]
    row: int  # counted through the document
    left: Cell | None = field(default=None, repr=False)
    right: Cell | None = field(default=None, repr=False)
    above: Cell | None = field(default=None, repr=False)
    below: Cell | None = field(default=None, repr=False)

    @cached_property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)

    @cached_property
    def box(self) -> Box:
        return Box.around([word.box for word in self.words])

    @cached_property
    def height(self) -> float:
        return max(1.0, statistics.median(word.box.height for word in self.words))

    def part(self, start: int = 0, stop: int | None = None) -> Part:
        return Part(self, start, len(self.text) if stop is None else stop)

    def split(self, gap: float) -> list[Cell]:
        return [Cell(self.page, words, self.row) for words in _runs(self.words, gap)]


class Part(NamedTuple):
    cell: Cell
    start: int
    stop: int

    @property
    def text(self) -> str:
        return self.cell.text[self.start : self.stop]

    @property
    def words(self) -> list[Word]:
        ends = itertools.accumulate(len(word.text) + 1 for word in self.cell.words)
        pairs = zip(self.cell.words, ends, strict=True)
        return [word for word, end in pairs if self.start < end - 1 and end - 1 - len(word.text) < self.stop]


@dataclass(frozen=True)
class Span:
    """Text on one page: a part of a cell, or of several that are stacked."""

    parts: tuple[Part, ...]

    @property
    def cell(self) -> Cell:
        return self.parts[0].cell

    @cached_property
    def text(self) -> str:
        return " ".join(part.text for part in self.parts)

    @cached_property
    def words(self) -> list[Word]:
        return [word for part in self.parts for word in part.words]

    @property
    def legibility(self) -> float:
        return min(word.confidence for word in self.words)

    @property
    def before(self) -> str:
        return self.cell.text[: self.parts[0].start]

    @property
    def after(self) -> str:
        return self.parts[-1].cell.text[self.parts[-1].stop :]

    @cached_property
    def caption(self) -> str:
        """The text to its left, back to the last cell that has a word and not just a currency."""
        text, cell = self.before, self.cell.left
        while cell and not re.search(r"[^\W\d_]{4}|[\u3040-\u9fff]|\w\W*[:#]", text):
            text, cell = f"{cell.text} {text}", cell.left
        # An earlier caption with its value, as in "No: 17 Date:", is not this one's.
        return re.split(r"[:#]\s*(?:\S*\d\S*\s+(?=[^\W\d_]{2})|\S*\d{4}\S*\s+$)", text)[-1]

    @property
    def heading(self) -> str:
        """The text above it, if it begins its cell and that text could be a caption."""
        above = self.cell.above
        is_caption = above and len(above.words) <= 5 and not re.search(r"\d{3}|\d[.,]\d|:\s*\w", above.text)
        return above.text if above and is_caption and len(_LETTER.findall(self.before)) <= 3 else ""

    def source(self) -> dict[str, Any]:
        """Its page, its text, and its box in fractions of the image as it was given."""
        page = self.cell.page
        box = Box.around([word.box for word in self.words]).scaled(1 / page.frame.width, 1 / page.frame.height)
        edges = {name: round(float(edge), 4) for name, edge in page.frame.to_source(box)._asdict().items()}
        return {"located": True, "page": page.number, "text": self.text, **edges}


class Document:
    def __init__(self, pages: Sequence[PrintedPage]) -> None:
        self.pages, self.rows = pages, list[list[Cell]]()
        for page in pages:
            first = len(self.rows)
            for words in _rows(page):
                self.rows.append(row := [Cell(page, run, len(self.rows)) for run in _runs(words, _CELL_GAP)])
                for left, right in itertools.pairwise(row):
                    left.right, right.left = right, left
                _stack(row, self.rows[max(first, len(self.rows) - 5) : -1])
        self.cells = [cell for row in self.rows for cell in row]
        self.usual_height = statistics.median([cell.height for cell in self.cells] or [1.0])

    @property
    def is_unread(self) -> bool:
        return any(page.is_unread for page in self.pages)

    @property
    def text(self) -> str:
        return "\n".join("  ".join(cell.text for cell in row) for row in self.rows)


def _rows(page: PrintedPage) -> list[list[Word]]:
    size = page.frame.width, page.frame.height
    upright = (word for word in page.words if word.text.strip() and not 45 < word.angle < 315)
    words = [word._replace(box=word.box.scaled(*size)) for word in upright]
    return [[words[at] for at in row] for row in rows_of([word.box for word in words], range(len(words)))]


def _runs(words: Sequence[Word], gap: float) -> Iterator[Sequence[Word]]:
    start = 0
    for at, (one, other) in enumerate(itertools.pairwise(words), 1):
        if other.box.left - one.box.right > gap * max(one.box.height, other.box.height):
            yield words[start:at]
            start = at
    yield words[start:]


def _stack(row: Sequence[Cell], earlier: Sequence[Sequence[Cell]]) -> None:
    for cell in row:
        over = (other for cells in reversed(earlier) for other in cells if other.box.is_stacked_with(cell.box))
        if (above := next(over, None)) and above.box.gap_to(cell.box) < _LINE_GAP * max(cell.height, above.height):
            cell.above, above.below = above, above.below or cell
