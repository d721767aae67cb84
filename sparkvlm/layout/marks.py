"""Finds in a page's pixels what its words do not say: rules, figures, bullets, checkboxes and the weight of print."""

from __future__ import annotations

import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array
from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import SURE, UNSURE
from sparkvlm.layout.lines import CHECKBOXES, UNREAD, Line, Span, Token, is_marker
from sparkvlm.layout.text import is_right_to_left

_EDGE, _INK = 14, 60  # the least contrast of a rule, and of a drawing or a bullet, out of 255
_CELL = 4  # pixels; edges are gathered into cells this wide
_MOST_RULES = 300
_CAPITAL = 0.72  # the height of a capital, in font sizes


class Marks:
    """Lengths are in pixels, and `size` is the page's usual font size."""

    def __init__(self, page: Image.Image, tokens: Sequence[Token], pictures: Sequence[Box], size: float) -> None:
        self._grey, self._size = np.asarray(page.convert("L")), size
        down, across = (_steps(self._grey, axis) for axis in (0, 1))
        for box in [*pictures, *(token.box.grown(2, -0.1 * token.size) for token in tokens)]:
            down[_area(box)] = across[_area(box)] = 0
        self.rules = _rules(down >= _EDGE, 3 * size)
        self.uprights = [Box(b.top, b.left, b.bottom, b.right) for b in _rules((across >= _EDGE).T, 1.5 * size)]
        self._drawn = np.maximum(down, across) >= _INK
        for box in [
            *(rule.grown(5, 5) for rule in self.rules + self.uprights),
            *(t.box.grown(3, 0.25 * t.size) for t in tokens),
        ]:
            self._drawn[_area(box)] = False

    def figures(self) -> Iterator[Box]:
        """Areas with drawing that is neither print nor straight rules, with the axes or frames around them."""
        step = max(8, round(1.5 * self._size))
        cells = {(row, column) for row, column in np.argwhere(_pooled(_pooled(self._drawn, step).T, step).T).tolist()}
        while cells:
            group = [min(cells)]
            cells.remove(group[0])
            for row, column in group:
                near = cells.intersection(itertools.product(range(row - 1, row + 2), range(column - 1, column + 2)))
                cells -= near
                group += near
            rows, columns = zip(*group, strict=True)
            box = Box(min(columns) * step, min(rows) * step, (max(columns) + 1) * step, (max(rows) + 1) * step)
            if len(group) >= 10 and min(box.width, box.height) >= 3 * step and not self._is_grid(box):
                reach = box.grown(box.width / 2, box.height / 2)
                axes = [rule for rule in self.rules + self.uprights if Box.around([rule, reach]) == reach]
                near_axes = [rule for rule in axes if box.grown(step, step).touches(rule)]
                yield Box.around([box, *near_axes])

    def _is_grid(self, box: Box) -> bool:
        """Whether it holds only marks of a letter's size, in rows and columns, as a form's checkboxes are."""
        flags = (np.pad(self._drawn[_area(box)].any(axis=axis), 1) for axis in (0, 1))
        lengths = np.concatenate([np.diff(np.flatnonzero(np.diff(side)))[::2] for side in flags]) / self._size
        return bool(np.median(lengths) > 0.45 and lengths.max() < 1.5)

    def with_marker(self, span: Span) -> Span:
        """With the bullet or the checkbox that is drawn just before it, if there is one."""
        box, size, right_to_left = span.box, span.size, is_right_to_left(span.plain)
        left = box.right + 0.2 * size if right_to_left else box.left - 2.2 * size
        window = Box(left, box.top - 0.3 * size, left + 2 * size, box.bottom + 0.25 * size)
        is_plain = not (span.is_figure or is_marker(span.tokens[-right_to_left].text))
        if left < 0 or not is_plain or not self._drawn[_area(window)].any():
            return span
        ink = self._ink(window)
        rows, columns = _run(ink, len(ink) // 2), None
        if rows:  # the end of the word before may be in the window too
            marked = np.flatnonzero(ink[rows].any(axis=0))
            columns = _run(ink[rows].T, marked[0 if right_to_left else -1])
        if not rows or not columns or not (text := _marker_in(ink[rows, columns], size, span.tokens[0].is_exact)):
            return span
        place = box._replace(left=left + columns.start, right=left + columns.stop)
        if not self._drawn[_area(place)].any():
            return span
        self._drawn[_area(place.grown(3, 0.3 * size))] = False  # so that no other line takes it
        return Span(sorted([Token(place, text, size, span.style, ()), *span.tokens]))

    def with_marks(self, line: Line, column: Box, right: float) -> Line:
        """With the marks that no word accounts for. An unread one lowers the confidence.

        Beyond the line's column, as far as `right`, only checkboxes and ticks count.
        """
        spans = list(line.spans)
        for place, text in self._marks(line, column.left, right):
            if text == UNREAD and place.left > column.right + line.size:
                continue
            near = [at for at, span in enumerate(spans) if span.box.grown(line.size, 0).is_stacked_with(place)]
            if text == UNREAD and near:  # at a word's end it may be a currency's sign, which is no cell of its own
                confidence, span = SURE if len(near) == 1 else UNSURE, spans[near[0]]
                spans[near[0]] = Span([t._replace(confidence=min(t.confidence, confidence)) for t in span.tokens])
            else:
                spans.append(Span([Token(place, text, line.size, line.style, (), UNSURE if text == UNREAD else 1.0)]))
        return line if spans == list(line.spans) else Line.of(spans)

    def _marks(self, line: Line, left: float, right: float) -> Iterator[tuple[Box, str]]:
        """Those of a letter's size that touch nothing."""
        size, band = line.size, line.box._replace(left=max(0, left), right=right)
        drawn = np.flatnonzero(self._drawn[_area(band)].any(axis=0)) + round(band.left)
        for run in np.split(drawn, np.flatnonzero(np.diff(drawn) > size / 3) + 1) if len(drawn) else ():
            place = band._replace(left=float(run[0]), right=float(run[-1]))
            ink = self._ink(place.grown(3, 0.5 * size))
            rows = _run(ink, len(ink) // 2)
            if not rows or ink[rows][:, [0, -1]].any() or place.width > 1.5 * size:
                continue
            marked = np.flatnonzero(ink[rows].any(axis=0))
            ink = ink[rows, marked[0] : marked[-1] + 1]
            if len(ink) > 0.45 * min(size, self._size):
                text = _marker_in(ink, size, line.tokens[0].is_exact)
                yield place, text if text in CHECKBOXES else "\u2713" if _is_tick(ink) else UNREAD

    def _ink(self, box: Box) -> Array:
        area = self._grey[_area(box)].astype(np.int16)
        return abs(area - np.median(area[:, [0, -1]])) > _INK

    def is_blank(self, box: Box) -> bool:
        area = self._grey[_area(box.grown(2, 2))]
        return not area.size or max(_steps(area, axis).max() for axis in (0, 1)) < _EDGE

    def is_pale(self, box: Box, others: Sequence[Box]) -> bool:
        """Whether the print there is faint, apart from the other words and any rules that cross it."""
        is_own = np.zeros(self._grey.shape, bool)
        is_own[_area(box)] = True
        for other in others:
            is_own[_area(other.grown(2, other.height / 4))] = False
        area = self._grey[is_own].astype(np.int16)
        return bool(area.size and np.percentile(abs(area - np.median(area)), 88) < 1.5 * _INK)

    def measured(self, span: Span) -> tuple[float, float] | None:
        """The font size and the width of the strokes, from the ink of the words that have tall letters."""
        sizes, strokes = [], []
        tall = (token for token in span.tokens if any(c.isupper() or c.isdecimal() or c in "bdhkl" for c in token.text))
        for token in sorted(tall, key=lambda token: -len(token.text))[:4]:
            area = self._grey[_area(token.box.grown(0, 0.15 * token.size))].astype(np.float32)
            if min(area.shape) < 4 or (contrast := np.ptp(area)) < _INK:
                continue
            ink = (area - area.min()) / contrast
            ink = ((1 - ink if ink.mean() > 0.5 else ink) * 1.25 - 0.25).clip(0)
            ink[np.count_nonzero(ink, axis=1) > max(0.95 * ink.shape[1], 2 * token.size)] = 0  # a rule
            if not (profile := ink.sum(axis=1)).any():
                continue
            dense = np.flatnonzero(profile > 0.35 * profile.max())
            clear = np.flatnonzero(profile[: dense[0]] < 0.03 * profile.max())
            sizes.append((dense[-1] - (clear[-1] if len(clear) else -1)) / _CAPITAL)
            strokes.append(2 * ink.sum() / max(1, abs(np.diff(ink, axis=1)).sum()))
        return (float(statistics.median(sizes)), float(statistics.median(strokes))) if sizes else None


def _run(ink: Array, at: int) -> slice | None:
    """The rows with ink around that one or just after it, unless they reach an edge."""
    flags = np.count_nonzero(ink, axis=1) > 0
    at += int(flags[at : at + len(flags) // 6 + 1].argmax())
    before, after = np.flatnonzero(~flags[:at]), np.flatnonzero(~flags[at:])
    return slice(int(before[-1]) + 1, at + int(after[0])) if flags[at] and len(before) and len(after) else None


def _marker_in(ink: Array, size: float, is_exact: bool) -> str | None:
    """The character for a dot, or for a square or a ring that is empty or not. On a scan, a ring may be a zero."""
    height, width = ink.shape
    if not 0.7 < height / width < 1.4 or height < 0.18 * size:
        return None
    is_round = is_exact and np.mean(ink == ink[::-1, ::-1]) > 0.8 and np.mean(ink == ink[::-1]) > 0.8
    is_square = min(side.any(axis=0).mean() for side in (ink[:2], ink[-2:], ink.T[:2], ink.T[-2:])) > 0.8
    if height < 0.55 * size:
        return "\u2022"
    middle = ink[height // 4 : -height // 4, width // 4 : -width // 4].mean()
    if is_square or (is_round and ink[height // 2, :2].any() and ink[:2, width // 2].any()):
        return "\u2022" if ink[height // 2].all() and middle == 1 else "\u2611" if middle > 0.1 else "\u2610"
    return None


def _is_tick(ink: Array) -> bool:
    """Whether it is one stroke, which falls a little and then rises to the top right corner."""
    height, width = ink.shape
    corners = ink[: height // 3, : width // 3], ink[-height // 3 :, -width // 3 :]
    is_slanted = not any(corner.any() for corner in corners) and ink[: height // 3, -1].any()
    return bool(is_slanted and width > height / 2 and ink[:, 0].argmax() < 0.75 * height and not ink[-1, 0])


def _area(box: Box) -> tuple[slice, slice]:
    left, top, right, bottom = (max(0, round(side)) for side in box)
    return slice(top, bottom + 1), slice(left, right + 1)


def _steps(grey: Array, axis: int) -> Array:
    """The contrast between each pixel's two neighbours."""
    steps = np.zeros_like(grey)
    source, target = (grey, steps) if axis == 0 else (grey.T, steps.T)
    target[1:-1] = np.maximum(source[2:], source[:-2]) - np.minimum(source[2:], source[:-2])
    return steps


def _pooled(flags: Array, step: int) -> Array:
    """Whether any is set, in each `step` rows."""
    whole = len(flags) // step * step
    # numpy's own reduction is slow on a transposed array.
    return functools.reduce(np.logical_or, (flags[first:whole:step] for first in range(step)))


def _rules(edges: Array, shortest: float) -> list[Box]:
    """Long horizontal runs of edges. The two edges of a thin line give one rule."""
    cells = np.pad(_pooled(_pooled(edges, 2).T, _CELL).T, ((0, 0), (1, 1)))
    cells[:, 1:-1] |= cells[:, :-2] & cells[:, 2:]  # where another rule crosses, there is no edge
    rows, ends = (found.reshape(-1, 2) for found in np.nonzero(cells[:, 1:] != cells[:, :-1]))
    lengths = (ends[:, 1] - ends[:, 0]) * _CELL
    longest = np.sort(np.argsort(-lengths, kind="stable")[: min(4 * _MOST_RULES, np.sum(lengths >= shortest))])
    rules: list[Box] = []
    for row, (start, stop) in zip((rows[longest, 0] * 2 + 1).tolist(), (ends[longest] * _CELL).tolist(), strict=True):
        run = Box(start, row, stop, row)
        same = [rule for rule in rules[-30:] if row - rule.bottom <= 4 and rule.is_stacked_with(run)]
        rules = [*(rule for rule in rules if rule not in same), Box.around([run, *same])]
    return [rule._replace(top=rule.middle, bottom=rule.middle) for rule in rules[:_MOST_RULES]]
