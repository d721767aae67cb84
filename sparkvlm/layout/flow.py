"""Reads a page's columns in turn, and each as tables, formulas, paragraphs and pictures."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import UNSURE, Block
from sparkvlm.layout.formulas import formulas_in
from sparkvlm.layout.grid import table_of
from sparkvlm.layout.lines import BULLET, UNREAD, Line, Span, block_of, box_around, without
from sparkvlm.layout.margins import kind_of_logo
from sparkvlm.layout.marks import Marks
from sparkvlm.layout.order import Columns, rows_of
from sparkvlm.layout.paragraphs import Body, Sized, paragraphs_in
from sparkvlm.layout.pictures import is_mostly_print
from sparkvlm.layout.tables import tables_in, with_cells
from sparkvlm.layout.text import is_right_to_left, text_of

_INDEX_ENTRY = re.compile(r"\D, \d{1,4}(, \d{1,3})*$")


def lines_of(spans: Sequence[Span]) -> list[Line]:
    return [Line.of(spans[at] for at in row) for row in rows_of([span.box for span in spans], range(len(spans)))]


@dataclass(frozen=True)
class Flow:
    body: Body
    page: tuple[int, int]
    rules: Sequence[Box] = ()  # horizontal
    uprights: Sequence[Box] = ()
    marks: Marks | None = None
    has_tables: bool = True

    def blocks(self, spans: Sequence[Span], pictures: Sequence[Box] = ()) -> Iterator[Sized]:
        labels = {}
        for box in pictures:
            labels[box] = [span for span in spans if box.holds(span.box)]
            spans = without(spans, labels[box])
        right_to_left = is_right_to_left(" ".join(span.plain for span in spans))
        entries = {at for at, span in enumerate(spans) if _is_entry(span)}
        boxes = [*(span.box for span in spans), *pictures]
        columns = Columns(boxes, len(pictures), self.rules, right_to_left, entries)
        for region in columns.regions():
            found = list(self._column([spans[at] for at in region if at < len(spans)], boxes))
            for box in sorted((boxes[at] for at in region if at >= len(spans)), key=lambda box: box[1::-1]):
                level = (box.top + box.height / 4) / self.page[1]
                below = (
                    at for at, (block, size) in enumerate(found) if size and block.box and block.box.middle > level
                )
                at = next(below, len(found))
                found[at:at] = ((block, 0.0) for block in self._picture(box, labels[box]))
            for block, size in found:
                yield replace(block, confidence=UNSURE) if columns.gave_up else block, size

    def _picture(self, box: Box, spans: Sequence[Span]) -> Iterator[Block]:
        """The picture, and then its words. A chart's scattered labels are no table, heading or formula."""
        place = box.scaled(1 / self.page[0], 1 / self.page[1]).widened(0)
        yield Block("picture", "", place)
        if margin := kind_of_logo(place):
            yield from (block_of(margin, text_of(line), [line]) for line in lines_of(spans))
            return
        is_document = is_mostly_print(box, spans)
        for block, _ in replace(self, marks=None, has_tables=is_document).blocks(spans):
            is_label = block.kind == "section_header" or (block.kind == "formula" and not is_document)
            yield replace(block, kind="text", level=0) if is_label else block

    def _column(self, spans: Sequence[Span], boxes: Sequence[Box]) -> Iterator[Sized]:
        """`boxes` are those of everything on the page."""
        if not spans:
            return
        lines, column, start = lines_of(spans), box_around(spans), 0
        if self.marks:
            beside = (box.left for box in boxes if box.left > column.right and box.gap_to(column) < 0)
            right = min(beside, default=self.page[0])
            lines = [self.marks.with_marks(line, column, right) for line in lines]
        lines = list(with_cells(lines, self.uprights))
        for found in tables_in(lines, self.rules) if self.has_tables else ():
            yield from self._text(lines[start : found.start], column)
            table = table_of(lines[found.start : found.stop], self.rules, self.uprights, self.body.vocabulary)
            yield table, self.body.size
            start = found.stop
        yield from self._text(lines[start:], column)

    def _text(self, lines: Sequence[Line], column: Box) -> Iterator[Sized]:
        lines, start = list(map(_without_icons, lines)), 0
        for found in formulas_in(lines, column.left):
            yield from paragraphs_in(lines[start : found.start], column, self.body)
            formula = lines[found.start : found.stop]
            yield block_of("formula", " ".join(map(text_of, formula)), formula), self.body.size
            start = found.stop
        yield from paragraphs_in(lines[start:], column, self.body)


def _without_icons(line: Line) -> Line:
    """Outside a table, an unread mark matters only between words."""
    read = [at for at, span in enumerate(line.spans) if span.plain != UNREAD]
    return Line.of(line.spans[read[0] : read[-1] + 1])


def _is_entry(span: Span) -> bool:
    """Whether it is a list's item, or a term with its pages in an index."""
    is_item = len(span.tokens) > 1 and BULLET.fullmatch(span.tokens[0].text) and not span.is_figure
    return bool(is_item or _INDEX_ENTRY.search(span.plain))
