"""Reads text that does not run across the page: watermarks, notes up the margin, and vertical Chinese or Japanese."""

from __future__ import annotations

import cmath
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparkvlm.images.page_text import Box, Word
from sparkvlm.layout.blocks import UNSURE, Block
from sparkvlm.layout.lines import Span, Token, block_of, spans_of
from sparkvlm.layout.text import UNSPACED, text_of

_TILT = 12  # degrees; text that leans less is read as upright
_MARGIN = 0.1  # of the page's width


def is_turned(word: Word) -> bool:
    return _TILT < word.angle % 360 < 360 - _TILT


def vertical_words(words: Sequence[Word], page: tuple[int, int]) -> set[Word]:
    """Those in vertical writing. A PDF may give it a character at a time, each one under the last."""
    boxes = {word: word.box.scaled(*page) for word in words if UNSPACED.search(word.text)}
    found = {word for word, box in boxes.items() if len(word.text) > 1 and box.height > 1.7 * box.width}
    singles = {word: box for word, box in boxes.items() if len(word.text) == 1}

    def touching(across: bool) -> int:
        turned = (box if across else Box(box.top, box.left, box.bottom, box.right) for box in singles.values())
        ordered = sorted(turned, key=lambda box: (round(box.middle / 4), box.left))
        return sum(a.is_level_with(b) and b.left - a.right < 0.3 * a.height for a, b in itertools.pairwise(ordered))

    if len(found) > len(boxes) - len(singles) - len(found) or touching(False) > max(touching(True), len(boxes) / 2):
        found.update(singles)
    return found


def as_horizontal(word: Word, page: tuple[int, int]) -> Token:
    """Vertical writing, with the page turned to the left, so that its first line is at the top."""
    box = word.box.scaled(*page)
    return Token(
        Box(box.top, page[0] - box.right, box.bottom, page[0] - box.left), word.text, max(1.0, box.width), "", (word,)
    )


def turned_lines(words: Sequence[Word], page: tuple[int, int], size: float) -> Iterator[Block]:
    """Each line is a block. A watermark or a note in the margin counts as a header."""

    def direction(word: Word) -> int:
        return round(word.angle / 5) * 5

    for angle, same in itertools.groupby(sorted(words, key=direction), direction):
        spans = spans_of(_upright(word, angle, page) for word in same)
        for span in sorted(spans, key=lambda span: (span.box.top, span.box.left)):
            block = block_of("text", _spaced(span) if angle % 90 else text_of(span), [span])
            is_watermark = angle % 90 and span.size > 1.8 * size
            is_aside = len(spans) < 6 and block.box and (block.box.right < _MARGIN or block.box.left > 1 - _MARGIN)
            if is_watermark or is_aside:
                yield replace(block, kind="page_header")
            else:  # a long line may be part of a paragraph or a table that lies on its side
                yield replace(block, confidence=UNSURE if len(span.tokens) > 7 else 1.0)


def merged(blocks: Sequence[Block], turned: Sequence[Block]) -> list[Block]:
    """Turned text follows the picture that it labels, or else the rest of the text. In a table, it is a cell's."""
    floats = [(at, b.box.widened(0.06)) for at, b in enumerate(blocks) if b.kind in ("picture", "table") and b.box]
    after: dict[int | None, list[Block]] = defaultdict(list)
    for line in (line for line in turned if line.kind != "page_header"):
        after[next((at for at, box in floats if line.box and box.holds(line.box)), None)].append(line)
    found = [line for line in turned if line.kind == "page_header"]
    for at, block in enumerate(blocks):
        found += after.pop(None, []) if block.kind == "page_footer" else []
        if (labels := after.get(at)) and block.rows:
            whole = _joined([*labels, block])
            heading = [_joined(labels).text, *[""] * (len(block.rows[0]) - 1)]
            found.append(replace(whole, kind="table", rows=[heading, *block.rows], confidence=UNSURE))
        else:
            found += [block, _joined(labels)] if labels else [block]
    return found + after[None]


def _joined(blocks: Sequence[Block]) -> Block:
    words = tuple(word for block in blocks for word in block.words)
    return Block("text", " ".join(block.text for block in blocks), Box.around([word.box for word in words]), words)


def _spaced(span: Span) -> str:
    """The length of a slanting word is only estimated, so words that seem to touch may not."""
    return ("" if all(len(token.text) == 1 for token in span.tokens) else " ").join(t.text for t in span.tokens)


def _upright(word: Word, angle: int, page: tuple[int, int]) -> Token:
    box, along = word.box.scaled(*page), cmath.rect(1, math.radians(angle))
    centre = complex(box.left + box.width / 2, box.middle) / along
    size = max(1.0, word.size * max(page) or (box.width if angle % 180 else box.height))
    sides = (box.width, abs(along.real), abs(along.imag)), (box.height, abs(along.imag), abs(along.real))
    side, share, rest = max(sides, key=lambda item: item[1])
    half = max(1.0, (side - size * rest) / share) / 2
    place = Box(centre.real - half, centre.imag - size / 2, centre.real + half, centre.imag + size / 2)
    return Token(place, word.text, size, word.style, (word,))
