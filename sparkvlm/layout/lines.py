"""Joins words into spans, which have no wide gap, and spans into lines. Lengths here are in pixels."""

from __future__ import annotations

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sparkvlm.images.page_text import Box, Word
from sparkvlm.layout.blocks import UNSURE, Block

BULLET = re.compile(r"[\u2022\u00b7\u2023\u2043\u2219\u25a0-\u25ff\u2713-\u27bf\u2013\u2014*\-\ue000-\uf8ff\ufffd]")
NUMBER = re.compile(r"\(?(\d{1,3}|[a-zA-Z]|[ivx]{2,4})[.)]|\[\d{1,3}\]")
CHECKBOXES = {"\u2610": "checkbox_unselected", "\u2611": "checkbox_selected", "\u2612": "checkbox_selected"}
UNREAD = "\ufffc"  # stands for a mark that is no word, checkbox or tick
FIGURE = re.compile(r"\W{0,3}\d[\d.,:/'\u2212-]*\s?(\W{1,2}|[A-Za-z]{1,2})?")
_DECIMAL = re.compile(r"\W{0,2}[\d.,]*\d(\.\d+|,\d\d)[%)]?")
_OCR_HEIGHT = 1.2  # of a box from OCR, in font sizes
_SPACE = 0.72  # in font sizes; a typewriter's space is 0.6


class Token(NamedTuple):
    """A word, or a mark that is drawn before one. Its box is one font size high."""

    box: Box
    text: str
    size: float
    style: str
    words: tuple[Word, ...]
    confidence: float = 1.0

    @classmethod
    def of(cls, word: Word, page: tuple[int, int]) -> Token:
        box = word.box.scaled(*page)
        size = max(1.0, word.size * max(page) or box.height / _OCR_HEIGHT)
        return cls(
            Box(box.left, box.middle - size / 2, box.right, box.middle + size / 2), word.text, size, word.style, (word,)
        )

    @property
    def is_exact(self) -> bool:
        """Whether its size and place come from a font, and not from OCR."""
        return bool(self.words and self.words[0].size)


@dataclass(frozen=True, eq=False)
class Span:
    tokens: Sequence[Token]  # from the left

    @cached_property
    def size(self) -> float:
        return usual_size(self.tokens)

    @cached_property
    def box(self) -> Box:
        middle = statistics.median(token.box.middle for token in self.tokens if token.size >= 0.9 * self.size)
        right = max(token.box.right for token in self.tokens)
        return Box(self.tokens[0].box.left, middle - self.size / 2, right, middle + self.size / 2)

    @cached_property
    def style(self) -> str:
        styles = {token.style for token in self.tokens if any(map(str.isalpha, token.text))} or {self.tokens[0].style}
        return styles.pop() if len(styles) == 1 else ""

    @cached_property
    def plain(self) -> str:
        """For matching patterns. `text.text_of` gives the text for readers."""
        return " ".join(token.text for token in self.tokens)

    @cached_property
    def is_figure(self) -> bool:
        return len(self.tokens) <= 2 and bool(FIGURE.fullmatch(self.plain))


@dataclass(frozen=True, eq=False)
class Line(Span):
    """All that is level within a column."""

    spans: Sequence[Span]

    @classmethod
    def of(cls, spans: Iterable[Span]) -> Line:
        ordered = sorted(spans, key=lambda span: span.box)
        return cls(sorted(tokens_in(ordered)), ordered)


def tokens_in(spans: Iterable[Span]) -> list[Token]:
    return [token for span in spans for token in span.tokens]


def without(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    taken = set(others)
    return [span for span in spans if span not in taken]


def box_around(spans: Iterable[Span]) -> Box:
    return Box.around([span.box for span in spans])


def usual_size(tokens: Sequence[Token]) -> float:
    """The median over the characters."""
    sizes = sorted((token.size, len(token.text)) for token in tokens)
    half = sum(count for _, count in sizes) / 2
    totals = itertools.accumulate(count for _, count in sizes)
    return next((size for (size, _), total in zip(sizes, totals, strict=True) if total > half), sizes[-1][0])


def is_marker(text: str) -> bool:
    return bool(BULLET.fullmatch(text) or NUMBER.fullmatch(text) or text in CHECKBOXES)


def block_of(kind: str, text: str, spans: Iterable[Span], confidence: float = 1.0, **more: Any) -> Block:
    tokens = tokens_in(spans)
    words = tuple(word for token in tokens for word in token.words)
    confidence = min(confidence, *(token.confidence for token in tokens))
    return Block(kind, text, Box.around([word.box for word in words]), words, confidence=confidence, **more)


def spans_of(tokens: Iterable[Token], uprights: Sequence[Box] = ()) -> list[Span]:
    """Sweep from the left, and add each word to the span that ends just before it. A vertical rule ends a span."""
    ordered = sorted(tokens)
    step = usual_size(ordered) if ordered else 1.0
    runs: list[list[Token]] = []
    ends: dict[int, dict[int, tuple[Token, float]]] = defaultdict(dict)  # by height: each run's base and right end
    for token in ordered:
        box, near = token.box, []
        middle, reach = int(box.middle / step), min(8, int(token.size / step / 2) + 2)
        for level in range(middle - reach, middle + reach + 1):
            for at, (base, right) in list(ends[level].items())[-8:]:
                if _follows(base, runs[at][-1], box.left - right, token):
                    near.append((abs(base.box.middle - box.middle), at, level))
        if near:
            _, at, level = min(near)
            base, right = ends[level][at]
            cuts = (rule for rule in uprights if rule.top < box.middle < rule.bottom)
            if box.left - right > 2 and any(right - 2 < rule.left < box.left + 2 for rule in cuts):
                near = []
        if near:
            del ends[level][at]
            _append(runs[at], token)
            base = base if token.size < 0.87 * base.size else token
        else:
            at, base, right = len(runs), token, box.right
            runs.append([token])
        ends[int(base.box.middle / step)][at] = base, max(right, box.right)
    return _parted_at_gutters([Span(run) for run in runs])


def _parted_at_gutters(spans: Sequence[Span]) -> list[Span]:
    """A narrow gutter may pass for a space in a few lines. The lines above and below then show where it is."""
    left, middle = np.array([(span.box.left, span.box.middle) for span in spans]).reshape(-1, 2).T
    parted = []
    for span in spans:
        gaps = [b.box.left - a.box.right for a, b in itertools.pairwise(span.tokens)]
        least, start = max(0.3 * span.size, 1.4 * statistics.median(gaps or [0])), 0
        for at, token in enumerate(span.tokens[1:], 1):
            if gaps[at - 1] > least and span.style != "code":
                rises = (middle - token.box.middle)[abs(left - token.box.left) < 0.4 * span.size] / span.size
                rises = rises[abs(rises) < 8]
                if len(rises) >= 4 and rises.min() < 0 < rises.max():
                    parted.append(Span(span.tokens[start:at]))
                    start = at
        parted.append(Span(span.tokens[start:]) if start else span)
    return parted


def _follows(base: Token, last: Token, gap: float, token: Token) -> bool:
    """`base` is the span's last word that is no superscript or subscript."""
    small, large = sorted((base.size, token.size))
    is_script = small < 0.87 * large and token.is_exact and gap < 0.4 * large
    is_level = abs(base.box.middle - token.box.middle) < (0.65 if is_script else 0.4) * large
    if not is_level or gap > (0.6 if large > 1.3 * small else _SPACE) * large or large > 2.5 * small:
        return False
    # Figures may be in separate cells with no more than a space between them.
    are_decimals = gap > 0 and _DECIMAL.fullmatch(last.text) and FIGURE.fullmatch(token.text)
    are_integers = gap > 0.45 * large and last.text.isdecimal() and token.text.isdecimal()
    return last.style == "code" or not (are_decimals or are_integers)


def _append(run: list[Token], token: Token) -> None:
    """A word that is printed twice, for a shadow or for bold, is read once. Other overprinting is not understood."""
    last = run[-1]
    shared = min(last.box.right, token.box.right) - token.box.left
    is_level = abs(last.box.middle - token.box.middle) < 0.3 * min(last.size, token.size)
    if is_level and shared > 0.6 * min(last.box.width, token.box.width):
        if token.text == last.text:
            run[-1] = last._replace(words=last.words + token.words)
            return
        if min(len(last.text), len(token.text)) > 1 and shared > token.size:
            token = token._replace(confidence=UNSURE)
    run.append(token)


def with_drop_caps(spans: Sequence[Span], size: float) -> list[Span]:
    """Put each large initial, which stands beside several lines, at the start of the first of them."""
    found = list(spans)
    caps = [span for span in spans if span.size > 1.8 * size and re.fullmatch(r"\W?[^\W\d]", span.plain)]
    for cap in caps[:20]:
        box = cap.box
        beside = [
            span
            for span in found
            if box.top - size / 2 < span.box.middle < box.bottom
            and -size < span.box.left - box.right < 1.5 * size
            and 1.8 * span.size < cap.size
        ]
        if len(beside) >= 2 and cap in found:
            line = min(beside, key=lambda span: span.box.top)
            first, *rest = line.tokens
            # "A" and "I" may be whole words. Then what follows is a word that the page has elsewhere.
            is_word = cap.plain in "AI" and sum(token.text == first.text for token in tokens_in(spans)) > 1
            text, words = cap.plain + " " * is_word + first.text, cap.tokens[0].words + first.words
            first = first._replace(box=first.box._replace(left=box.left), text=text, words=words)
            found = [
                replace(line, tokens=[first, *rest]) if span is line else span for span in found if span is not cap
            ]
    return found
