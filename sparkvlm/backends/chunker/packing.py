"""Packs a section's blocks into chunks that fit a token limit.

Filling each chunk in turn would let one new paragraph move every later boundary. Instead, neighbours are merged in an
order that depends only on their text, so an edit changes only the chunks around it.
"""

from __future__ import annotations

import bisect
import enum
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sparkvlm.backends.chunker.blocks import Block, paragraph_parts, table_parts
from sparkvlm.backends.chunker.pages import Place

Fits = Callable[[str], bool]


class Boundary(enum.IntEnum):
    """Pieces are merged across the weakest boundaries first."""

    LETTER, WORD, SENTENCE, LINE, CAPTION, ROW, BLOCK = range(7)


_SEPARATORS = {
    Boundary.LINE: re.compile(r"\n+"),
    Boundary.SENTENCE: re.compile(r"(?<=[.!?\u061f\u0964])\s+(?![\sa-z])|(?<=[\u3002\uff01\uff1f])"),
    Boundary.WORD: re.compile(r"\s+"),
}


@dataclass(frozen=True)
class Piece:
    text: str
    places: Sequence[Place]
    boundary: Boundary  # between it and the piece before
    gap: str  # what stands between them
    lead: str = ""  # goes before it if it begins a chunk: its table's header


def pack(blocks: Sequence[Block], fits: Fits, words: Counter[str]) -> Iterator[tuple[str, list[Place]]]:
    """Each chunk's text and places. `words` are the whole document's."""
    pieces = list[Piece]()
    for before, block in zip([None, *blocks], blocks, strict=False):
        kinds = {block.kind, before and before.kind}
        boundary, gap = (Boundary.ROW, "\n") if kinds == {"list_item"} else (Boundary.BLOCK, "\n\n")
        boundary = Boundary.CAPTION if kinds == {"caption", "table"} else boundary
        if block.kind == "table":
            pieces += _table_pieces(block, fits, boundary)
        else:
            pieces += _text_pieces(paragraph_parts(block, words), fits, boundary, gap)
    # Each run of merged pieces is known by its two ends: from its start, and from just after its last piece.
    end_of, start_of = list(range(1, len(pieces) + 1)), list(range(-1, len(pieces)))
    for at in sorted(range(1, len(pieces)), key=lambda at: _merge_order(pieces[at - 1], pieces[at])):
        start, end = start_of[at], end_of[at]
        if fits(_text_of(pieces[start:end])):
            end_of[start], start_of[end] = end, start
    start = 0
    while start < len(pieces):
        run, start = pieces[start : end_of[start]], end_of[start]
        yield _text_of(run), list(dict.fromkeys(place for piece in run for place in piece.places))


def _merge_order(before: Piece, after: Piece) -> tuple[int, int]:
    return after.boundary, zlib.crc32((before.text + after.text).encode(errors="replace"))


def _text_of(run: Sequence[Piece]) -> str:
    return "".join([run[0].lead, run[0].text, *(piece.gap + piece.text for piece in run[1:])])


def _text_pieces(parts: Sequence[tuple[str, Place]], fits: Fits, boundary: Boundary, gap: str) -> Iterator[Piece]:
    """The whole text if it fits. Otherwise its lines, or a long line's sentences, and so on."""
    text, ends = "".join(part for part, _ in parts), list(itertools.accumulate(len(part) for part, _ in parts))

    def spans(start: int, end: int, before: Boundary, level: int) -> Iterator[tuple[int, int, Boundary]]:
        if not text[start:end].strip():
            return
        if end - start == 1 or fits(text[start:end]):
            yield start, end, before
            return
        inner = Boundary(max(level, Boundary.LETTER))
        separator, middle = _SEPARATORS.get(inner), (start + end) // 2
        cuts = [found.span() for found in separator.finditer(text, start, end)] if separator else [(middle, middle)]
        for stop, resume in [*cuts, (end, end)]:
            yield from spans(start, stop, before, level - 1)
            start, before = resume, inner

    last = None
    for start, end, before in spans(0, len(text), boundary, Boundary.LINE):
        places = [place for _, place in parts[bisect.bisect_right(ends, start) : bisect.bisect_left(ends, end) + 1]]
        yield Piece(text[start:end], places, *((boundary, gap) if last is None else (before, text[last:start])))
        last = end


def _table_pieces(block: Block, fits: Fits, boundary: Boundary) -> Iterator[Piece]:
    header, body = table_parts(block)
    if not body:
        header, body = [], [(row, block.elements[0].place) for row in header]
    lead, gap, under_header = "".join(_line(row) + "\n" for row in header), "\n\n", False
    for row, place in body:
        if fits(lead + (line := _line(row))):
            yield (
                Piece(line, [place], boundary, gap, lead)
                if under_header
                else Piece(lead + line, [place], boundary, gap)
            )
            under_header = True
        else:  # the row is cut between its cells, so each is named
            columns = itertools.zip_longest(row, *header, fillvalue="")
            cells = (
                ": ".join(filter(None, [" ".join(dict.fromkeys(names)).strip(), cell])) for cell, *names in columns
            )
            yield from _text_pieces([("\n".join(filter(None, cells)), place)], fits, boundary, gap)
            under_header = False
        boundary, gap = Boundary.ROW, "\n"


def _line(row: Sequence[str]) -> str:
    return " | ".join(cell.replace("|", r"\|") for cell in row)
