"""Finds a page's columns from its boxes, and so the order in which they are read.

The page is cut at its tallest gutter, and so is each part in turn. A gutter counts only if its two sides are separate
texts, so that a table, a form or a receipt is read across.
"""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.images.page_text import Box

# Lengths are in font sizes.
_PROSE = 9  # the shortest line of a column of prose
_CELL_GAP = 1.5
_NEXT_LINE = 2.3  # the greatest step from one line of a paragraph to the next
_SECTION_GAP = 2.6  # columns end at a gap this high that runs across them
_MOST_GUTTERS, _MOST_VISITS = 24, 300_000  # bound the work on a page of scattered words


def rows_in_order(boxes: Array) -> list[list[int]]:
    """From each OCR line's left, top, right and bottom on the upright page, the lines of each row of text."""
    margins = (boxes[:, 3:] - boxes[:, 1:2]) * [0.1, 0.12, -0.1, -0.12] if len(boxes) else 0
    inner = [Box(*box) for box in (boxes + margins).tolist()]
    return [row for region in Columns(inner).regions() for row in rows_of(inner, region)]


def rows_of(boxes: Sequence[Box], chosen: Sequence[int]) -> list[list[int]]:
    """The boxes that are level with each other, from the top and then from the left."""
    rows: list[list[int]] = []
    widest = Box(0, 0, 0, 0)
    for at in sorted(chosen, key=lambda at: (boxes[at].middle, boxes[at])):
        box = boxes[at]
        is_level = rows and box.middle - widest.middle < 0.4 * max(box.height, widest.height)
        if not is_level or (box.middle - widest.middle > 0.6 * box.height and box.is_stacked_with(widest)):
            rows.append([])
        widest = box if not rows[-1] or box.width > widest.width else widest
        rows[-1].append(at)
    return [sorted(row, key=boxes.__getitem__) for row in rows]


@dataclass(frozen=True)
class _Side:
    """What lies on one side of a gutter."""

    middles: Array  # of its rows
    width: float  # of its longest line next to the gutter
    usual_width: float
    full_lines: int  # how many long lines are followed by one of about the same length
    lone_lines: int  # how many of those have nothing beside them
    stack: int  # the most rows that follow each other closely
    has_cells: bool
    has_picture: bool

    @property
    def is_prose(self) -> bool:
        return self.lone_lines >= 3 or (not self.has_cells and self.full_lines >= max(2, min(5, len(self.middles) / 5)))


class Columns:
    """A text's box is one font size high. The last `pictures` boxes are pictures. `rules` run across.

    `entries` are the boxes that hold an entry of a list or an index. However short, they are no table's cells.
    """

    def __init__(
        self,
        boxes: Sequence[Box],
        pictures: int = 0,
        rules: Sequence[Box] = (),
        right_to_left: bool = False,
        entries: Collection[int] = (),
    ) -> None:
        self._entries = entries
        self._boxes, self._texts, self._rules = boxes, len(boxes) - pictures, rules
        self._sides, self._right_to_left = np.array(boxes).reshape(-1, 4), right_to_left
        self._visits = 0

    @property
    def gave_up(self) -> bool:
        return self._visits > _MOST_VISITS

    def regions(self) -> list[list[int]]:
        """The boxes of each column or part of one, in reading order."""
        regions, pending = [], [list(range(len(self._boxes)))] if self._boxes else []
        while pending:
            chosen = pending.pop()
            if parts := self._cut(chosen):
                pending += (part for part in reversed(parts) if part)
            else:
                regions.append(chosen)
        return regions

    def _cut(self, chosen: list[int]) -> list[list[int]]:
        """What lies above the best gutter, on each of its sides and below it."""
        heights = [self._boxes[at].height for at in chosen if at < self._texts]
        if len(heights) < 3 or self.gave_up:
            return []
        size = float(np.median(heights)) or 1.0
        for place, band, is_row in self._bands(np.array(chosen), size):
            self._visits += len(band)
            if self.gave_up:
                break
            sections = self._sections(self._trimmed(self._strips(band), place, chosen, size), size)
            halves = [self._halves(section, place) for section in sections]
            # One gutter may run on from two addresses into a table below them.
            are_tables = [not is_row and self._is_table(left, right, size) for left, right in halves]
            runs = itertools.groupby(zip(are_tables, halves, strict=True), itemgetter(0))
            for run in [[pair for _, pair in run] for is_table, run in runs if not is_table]:
                left, right = (list(itertools.chain(*side)) for side in zip(*run, strict=True))
                if left and right and (self._are_unrelated if is_row else self._are_separate)(left, right, size):
                    first, inside = min(self._boxes[at].middle for at in left + right), {*left, *right}
                    above = [at for at in chosen if at not in inside and self._boxes[at].middle <= first]
                    below = [at for at in chosen if at not in inside and self._boxes[at].middle > first]
                    return [above, *(side for pair in run for side in pair[:: -1 if self._right_to_left else 1]), below]
        return []

    def _halves(self, chosen: Sequence[int], place: float) -> tuple[list[int], list[int]]:
        left = {at for at in chosen if self._boxes[at].left < place}
        return [at for at in chosen if at in left], [at for at in chosen if at not in left]

    def _bands(self, chosen: Array, size: float) -> Iterator[tuple[float, list[int], bool]]:
        """Each gutter's place, the boxes beside it, and whether rules make them a row. The tallest comes first."""
        left, top, right, bottom = self._sides[chosen].T
        middle, found = (top + bottom) / 2, {}
        starts = left[left > left.min() + 3 * size] - 0.35 * size
        stops = right[right < right.max() - 3 * size] + 0.35 * size
        for edges, pick in ((starts, np.min), (stops, np.max)):
            steps = np.floor(edges / size * 2)
            for step, _ in Counter(sorted(steps.tolist())).most_common(_MOST_GUTTERS):
                place = float(pick(edges[steps == step]))
                crosses = (left < place + 0.25 * size) & (right > place - 0.12 * size)
                rules = [rule for rule in self._rules if rule.left + 2 * size < place < rule.right - 2 * size]
                ends = np.sort([*middle[crosses], *(rule.top for rule in rules)])
                bands = np.where(crosses, -1, np.searchsorted(ends, middle))
                self._visits += len(chosen) // 20
                for number in set(bands[left < place].tolist()) & set(bands[left > place].tolist()) - {-1}:
                    inside = bands == number
                    start, stop = top[inside].min(), bottom[inside].max()
                    if stop - start > 2.5 * size:
                        gap = left[inside & (left > place)].min() - right[inside & (left < place)].max()
                        rank = round((start - stop) / size), -inside.sum(), -gap, start
                        found[rank] = place, chosen[inside].tolist(), _is_table_row(start, stop, rules, size)
        return (found[key] for key in sorted(found))

    def _strips(self, chosen: Sequence[int]) -> list[list[int]]:
        """Cut at every gap that runs right across."""
        strips: list[list[int]] = []
        reach = -np.inf
        for at in sorted(chosen, key=lambda at: self._boxes[at].top):
            if self._boxes[at].top > reach:
                strips.append([])
            strips[-1].append(at)
            reach = max(reach, self._boxes[at].bottom)
        return strips

    def _trimmed(self, strips: list[list[int]], place: float, chosen: list[int], size: float) -> list[list[int]]:
        """Without the short last line of what lies above the columns, or the heading of what lies below them."""
        others = self._sides[sorted(set(chosen).difference(*strips))]
        for end, inner in ((0, 1), (-1, -2), (-1, -2)):
            if len(strips) > 2 and len(others) and len({self._boxes[at].left < place for at in strips[end]}) == 1:
                box, near = self._around(strips[end]), self._around(strips[inner])
                gap = near.gap_to(box)
                outer = np.maximum(others[:, 1] - box.bottom, box.top - others[:, 3]).min()
                if box.height < 2.5 * size and gap > max(0.6 * size, 1.2 * outer):
                    strips = strips[1:] if end == 0 else strips[:-1]
        return strips

    def _sections(self, strips: Sequence[list[int]], size: float) -> list[list[int]]:
        sections = [list(strips[0])]
        for upper, lower in itertools.pairwise(strips):
            if self._around(lower).top - self._around(upper).bottom > _SECTION_GAP * size:
                sections.append([])
            sections[-1] += lower
        return sections

    def _around(self, chosen: Sequence[int]) -> Box:
        return Box.around([self._boxes[at] for at in chosen])

    def _is_table(self, left: list[int], right: list[int], size: float) -> bool:
        """Whether one side holds short cells that are level with the rows of the other."""
        sides = self._side(left, -1), self._side(right, 1)
        if min(len(side.middles) for side in sides) < 2:
            return False
        has_cells = any(side.has_cells or (side.usual_width < 6 * size and not side.is_prose) for side in sides)
        prose = [side for side in sides if side.is_prose]
        is_beside_prose = len(prose) == 2 or any(side.full_lines >= 8 for side in prose)
        return has_cells and not is_beside_prose and _share_level(sides[0].middles, sides[1].middles, size) >= 0.5

    def _are_separate(self, left: list[int], right: list[int], size: float) -> bool:
        edge = self._around(left).right
        widths = [box.width for at in left if (box := self._boxes[at]).right > edge - 1.5 * size]
        are_markers = len(widths) > max(2, len(left) / 8) and np.percentile(widths, 80) < 2.2 * size
        if are_markers and (self._around(right).left - edge < 1.2 * size or len(widths) == len(left)):
            return False  # bullets or numbers belong to what follows them
        sides = self._side(left, -1), self._side(right, 1)
        main, other = sorted(sides, key=lambda side: (not side.is_prose, -side.full_lines))
        is_aligned = _share_level(main.middles, other.middles, size) >= 0.7
        if main.is_prose:
            has_just_begun = main.full_lines >= 3 and not other.has_cells and 0.8 < other.width / main.width < 1.25
            is_sidebar = main.full_lines >= 8 and (
                len(other.middles) < 0.7 * len(main.middles) or other.full_lines >= 2
            )
            is_block = other.stack >= 3 and (other.width >= 4 * size or other.has_cells)
            return (
                other.is_prose or other.has_picture or has_just_begun or (is_block and (is_sidebar or not is_aligned))
            )
        if main.has_cells or other.has_cells:
            return False
        if main.has_picture or other.has_picture:
            return max(main.stack, other.stack) >= 3 or (main.has_picture and other.has_picture)
        return min(main.stack, other.stack) >= 3 and min(main.width, other.width) >= 6 * size and not is_aligned

    def _are_unrelated(self, left: list[int], right: list[int], size: float) -> bool:
        """Whether they are two blocks whose lines are spaced differently, as no two cells of a row are."""
        a, b = self._side(left, -1), self._side(right, 1)
        if min(a.stack, b.stack) < 4 or any(side.stack < len(side.middles) for side in (a, b)):
            return False
        close, wide = sorted(float(np.median(np.diff(side.middles))) for side in (a, b))
        return close > size and 1.25 * close < wide < 1.7 * close

    def _side(self, chosen: Sequence[int], direction: int) -> _Side:
        texts = [at for at in chosen if at < self._texts]
        rows = _cells([[self._boxes[at] for at in row] for row in rows_of(self._boxes, texts)])
        lines = [row[0 if direction > 0 else -1] for row in rows]
        pairs = [
            (a, b, b.middle - a.middle < _NEXT_LINE * max(a.height, b.height)) for a, b in itertools.pairwise(lines)
        ]
        are_full = [
            near and min(a.width, b.width) > max(_PROSE * a.height, 0.75 * a.width, 0.75 * b.width)
            for a, b, near in pairs
        ]
        full = sum(are_full)
        entries = sum(at in self._entries for at in chosen)
        stacks = (len(list(run)) + 1 for near, run in itertools.groupby(pair[2] for pair in pairs) if near)
        cells = sum(len(row) > 1 and sum(box.width < 7 * box.height for box in row) >= len(row) / 2 for row in rows)
        crowded = sum(
            len(row) > 2 and min(box.width / box.height for box in row) < 5
            for row in rows
            if min(box.height for box in row)
        )
        size = lines[0].height if lines else 0
        return _Side(
            middles=np.array([line.middle for line in lines]),
            width=max((line.width for line in lines), default=0),
            usual_width=float(np.median([line.width for line in lines] or [0])),
            full_lines=max(full, entries if entries >= 0.5 * len(rows) else 0),
            lone_lines=sum(
                is_full and len(a) == len(b) == 1 for is_full, a, b in zip(are_full, rows, rows[1:], strict=False)
            ),
            stack=max(stacks, default=1),
            has_cells=cells > max(full, 0.3 * len(rows)) or cells > 0.7 * len(rows) or (crowded >= 3 and full < 8),
            has_picture=any(at >= self._texts and self._boxes[at].height > 4 * size for at in chosen),
        )


def _cells(rows: Sequence[Sequence[Box]]) -> list[list[Box]]:
    """Join the boxes that only a stretched space parts. A narrow gap is none if it ends where two others do."""
    starts = sorted(box.left for row in rows for box in row[1:])
    joined = []
    for first, *rest in rows:
        cells = [first]
        for box in rest:
            aligned = bisect.bisect(starts, box.left + box.height / 10) - bisect.bisect(
                starts, box.left - box.height / 10
            )
            if box.left - cells[-1].right < _CELL_GAP * box.height and (
                aligned < 3 or cells[-1].width < 1.5 * box.height
            ):
                cells[-1] = cells[-1]._replace(right=max(box.right, cells[-1].right))
            else:
                cells.append(box)
        joined.append(cells)
    return joined


def _share_level(some: Array, others: Array, size: float) -> float:
    """Of the shorter side's rows, those level with a row of the other. On a scan they may all be a little off."""
    few, many = sorted((some, others), key=len)
    if len(many) < 2 or not len(few):
        return 1.0
    after = np.searchsorted(many, few).clip(1, len(many) - 1)
    offsets = np.where(few - many[after - 1] < many[after] - few, few - many[after - 1], few - many[after])
    offsets = offsets[abs(offsets) < 1.5 * size]
    return float(np.mean(abs(offsets - np.median(offsets)) < 0.2 * size)) if len(offsets) > 1 else 1.0


def _is_table_row(top: float, bottom: float, rules: Sequence[Box], size: float) -> bool:
    """Whether a band lies between two of several rules that have the same ends."""
    above = max((rule for rule in rules if rule.top < top + size / 2), key=lambda rule: rule.top, default=None)
    alike = [
        rule.top for rule in rules if above and abs(rule.left - above.left) + abs(rule.right - above.right) < 2 * size
    ]
    is_closed = above and top - above.top < 2 * size and any(-size / 2 < place - bottom < 2 * size for place in alike)
    return bool(is_closed) and len(alike) >= 3 and bottom - top < 22 * size
