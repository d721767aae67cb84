"""Reads text that does not run across the page: watermarks, notes up the margin, and vertical Chinese or Japanese."""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Iterator, Sequence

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
    boxes = {word: _in_pixels(word, page) for word in words if UNSPACED.search(word.text)}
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
    box = _in_pixels(word, page)
    return Token(
        Box(box.top, page[0] - box.right, box.bottom, page[0] - box.left), word.text, max(1.0, box.width), "", (word,)
    )


def turned_blocks(words: Sequence[Word], page: tuple[int, int], size: float) -> Iterator[Block]:
    """Each line is a block. A watermark or a note in the margin counts as a header."""

    def direction(word: Word) -> int:
        return round(word.angle / 5) * 5

    for angle, same in itertools.groupby(sorted(words, key=direction), direction):
        spans = spans_of(_upright(word, angle, page) for word in same)
        for span in sorted(spans, key=lambda span: (span.box.top, span.box.left)):
            box = Box.around([word.box for token in span.tokens for word in token.words])
            is_watermark = angle % 90 and span.size > 1.8 * size
            is_aside = len(spans) < 6 and (box.right < _MARGIN or box.left > 1 - _MARGIN)
            kind = "page_header" if is_watermark or is_aside else "text"
            yield block_of(
                kind,
                _spaced(span) if angle % 90 else text_of(span),
                [span],
                UNSURE if kind == "text" and len(span.tokens) > 7 else 1.0,
            )


def _spaced(span: Span) -> str:
    """The length of a slanting word is only estimated, so words that seem to touch may not."""
    return ("" if all(len(token.text) == 1 for token in span.tokens) else " ").join(t.text for t in span.tokens)


def _in_pixels(word: Word, page: tuple[int, int]) -> Box:
    return Box(*(side * length for side, length in zip(word.box, page * 2, strict=True)))


def _upright(word: Word, angle: int, page: tuple[int, int]) -> Token:
    box, along = _in_pixels(word, page), cmath.rect(1, math.radians(angle))
    centre = complex(box.left + box.width / 2, box.middle) / along
    size = max(1.0, word.size * max(page) or min(box.width, box.height))
    sides = (box.width, abs(along.real), abs(along.imag)), (box.height, abs(along.imag), abs(along.real))
    side, share, rest = max(sides, key=lambda item: item[1])
    half = max(1.0, (side - size * rest) / share) / 2
    place = Box(centre.real - half, centre.imag - size / 2, centre.real + half, centre.imag + size / 2)
    return Token(place, word.text, size, word.style, (word,))
