"""Lays out one page: from its words and pixels to its blocks, in reading order."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from PIL import Image

from sparkvlm.images.page_text import Box, Word
from sparkvlm.layout import margins, turned
from sparkvlm.layout.blocks import UNSURE, Block
from sparkvlm.layout.formulas import formulas_in
from sparkvlm.layout.grid import table_of
from sparkvlm.layout.lines import (
    Line,
    Span,
    Token,
    block_of,
    box_around,
    spans_of,
    tokens_in,
    usual_size,
    with_drop_caps,
)
from sparkvlm.layout.marks import Marks
from sparkvlm.layout.order import Columns, rows_of
from sparkvlm.layout.paragraphs import CAPTION, CODE_SIGNS, SECTION_NUMBER, Body, paragraphs_in
from sparkvlm.layout.tables import tables_in, with_cells
from sparkvlm.layout.text import is_right_to_left, text_of, vocabulary_of

_MOST_WORDS = 20_000  # a page with more is only read across, line by line
_MOST_PICTURES, _MOST_MEASURED = 100, 400
_SMALLEST_PICTURE, _BACKGROUND = 0.001, 0.5  # of the page; bullets and rules may be images too
Sized = tuple[Block, float]  # with its font size


def lay_out(words: Sequence[Word], page: Image.Image, pictures: Sequence[Box] = ()) -> list[Block]:
    """`page` is upright, and all boxes are fractions of it. Each word ends up in one block, unless it is empty."""
    words = sorted(word for word in words if word.text.strip())
    pictures = sorted({box for box in pictures if box.area > _SMALLEST_PICTURE}, key=lambda box: (-box.area, box))
    vertical = turned.vertical_words(words, page.size)
    tokens = [Token.of(word, page.size) for word in words if word not in vertical and not turned.is_turned(word)]
    size = usual_size(tokens) if tokens else max(page.size) / 80
    if len(words) > _MOST_WORDS:
        lines = _lines(spans_of(Token.of(word, page.size) for word in words))
        return [block_of("text", text_of(line), [line], UNSURE) for line in lines]
    blocks = _upright_blocks(tokens, page, pictures[:_MOST_PICTURES], size)
    others = [word for word in words if word not in vertical and turned.is_turned(word)]
    aside = list(turned.turned_blocks(others, page.size, size))
    if vertical:
        spans = spans_of(turned.as_horizontal(word, page.size) for word in words if word in vertical)
        flow = _Flow(_body(spans, page.width), page.size[::-1])
        doubt = UNSURE if any(block.kind == "text" for block in blocks) else 1.0  # which comes first is not known
        aside += [replace(block, confidence=doubt) for block, _ in flow.blocks(spans, tables=False)]
    return _merged(blocks, aside)


def _upright_blocks(tokens: Sequence[Token], page: Image.Image, pictures: Sequence[Box], size: float) -> list[Block]:
    places = [Box(*(side * length for side, length in zip(box, page.size * 2, strict=True))) for box in pictures]
    places = [box for box in places if not tokens or box.area < _BACKGROUND * page.width * page.height]
    if not tokens:
        return [
            block for block, _ in _Flow(Body(size, "", page.height, ()), page.size).blocks([], _merged_boxes(places))
        ]
    marks = Marks(page, tokens, [box for box in places if not any(box.holds(token.box) for token in tokens)], size)
    tokens = [token._replace(unsure=token.is_exact and marks.is_partly_covered(token)) for token in tokens]
    spans = with_drop_caps(_measured(spans_of(tokens, marks.uprights), marks), size)
    body = _body(spans, page.height)
    figures = [box for box in marks.figures() if _is_figure(box, spans, page.size)]
    places = _merged_boxes(
        [box for box in places if not _is_backdrop(box, spans)]
        + [_with_labels(box, spans, body.size) for box in figures]
    )
    numbers = margins.line_numbers(spans)
    spans = _without(spans, numbers)
    lines = _lines(spans)
    is_sheet = page.height < 1.7 * page.width  # a till receipt has no margins to speak of
    header = margins.running_lines(lines, page.height, body.size, True) if is_sheet else []
    footer = margins.running_lines(lines[len(header) :], page.height, body.size, False) if is_sheet else []
    spans = _without(spans, [span for line in header + footer for span in line.spans])
    flow = _Flow(body, page.size, marks.rules, marks.uprights)
    return [
        *(block_of("page_header", text_of(line), [line]) for line in header),
        *([block_of("page_header", " ".join(span.plain for span in numbers), numbers)] if numbers else []),
        *_with_levels(list(flow.blocks([marks.with_marker(span) for span in spans], places)), body.size),
        *(block_of("page_footer", text_of(line), [line]) for line in footer),
    ]


@dataclass(frozen=True)
class _Flow:
    body: Body
    page: tuple[int, ...]
    rules: Sequence[Box] = ()
    uprights: Sequence[Box] = ()

    def blocks(self, spans: Sequence[Span], pictures: Sequence[Box] = (), tables: bool = True) -> Iterator[Sized]:
        inside = []
        for box in pictures:
            inside.append([span for span in spans if box.holds(span.box)])
            spans = _without(spans, inside[-1])
        right_to_left = is_right_to_left(" ".join(span.plain for span in spans))
        columns = Columns([*(span.box for span in spans), *pictures], len(pictures), self.rules, right_to_left)
        for region in columns.regions():
            lines = [
                with_cells(line, self.uprights) for line in _lines([spans[at] for at in region if at < len(spans)])
            ]
            found = list(self._column(lines, tables)) if lines else []
            for at in sorted(
                (at - len(spans) for at in region if at >= len(spans)), key=lambda at: pictures[at][1::-1]
            ):
                box = Box(
                    *(
                        min(1.0, max(0.0, side / length))
                        for side, length in zip(pictures[at], self.page * 2, strict=True)
                    )
                )
                labels = self.blocks(inside[at], tables=_cover(pictures[at], inside[at]) > 0.12)
                plain = [
                    (replace(b, kind="text", level=0) if b.kind in ("section_header", "formula") else b, size)
                    for b, size in labels
                ]
                place = next(
                    (
                        n
                        for n, (b, size) in enumerate(found)
                        if size and b.box and b.box.middle > box.middle - box.height / 4
                    ),
                    len(found),
                )
                found[place:place] = [(Block("picture", "", box), 0.0), *((block, 0.0) for block, _ in plain)]
            yield from (
                (replace(block, confidence=UNSURE) if columns.gave_up else block, size) for block, size in found
            )

    def _column(self, lines: Sequence[Line], tables: bool) -> Iterator[Sized]:
        column, start = box_around(lines), 0
        for found in [*(tables_in(lines, self.rules) if tables else ()), range(len(lines), len(lines))]:
            if start < found.start:
                yield from self._text(lines[start : found.start], column)
            if found:
                yield table_of(lines[found.start : found.stop], self.rules, self.body.vocabulary), self.body.size
            start = found.stop

    def _text(self, lines: Sequence[Line], column: Box) -> Iterator[Sized]:
        start = 0
        for found in formulas_in(lines, column.left):
            yield from paragraphs_in(lines[start : found.start], column, self.body)
            formula = lines[found.start : found.stop]
            yield block_of("formula", " ".join(map(text_of, formula)), formula), self.body.size
            start = found.stop
        yield from paragraphs_in(lines[start:], column, self.body)


def _lines(spans: Sequence[Span]) -> list[Line]:
    return [Line.of(spans[at] for at in row) for row in rows_of([span.box for span in spans], range(len(spans)))]


def _without(spans: Sequence[Span], others: Sequence[Span]) -> list[Span]:
    taken = set(others)
    return [span for span in spans if span not in taken]


def _body(spans: Sequence[Span], height: float) -> Body:
    """Long lines say best what ordinary text looks like. A page may be mostly small print, so the larger counts."""
    prose = [span for span in spans if span.box.width > 15 * span.size and span.style != "code"]
    tokens = tokens_in(prose if len(prose) >= 3 else spans)
    size = usual_size(tokens)
    larger = [token for token in tokens if token.size > 1.05 * size]
    size = usual_size(larger) if len(prose) >= 3 and len(larger) > 0.3 * len(tokens) and tokens[0].is_exact else size
    style = Counter(token.style for token in tokens).most_common(1)[0][0]
    if style == "code" and sum(span.style == "code" for span in spans) > 0.9 * len(spans):
        style = (
            "typewriter"
            if sum(bool(CODE_SIGNS.search(span.plain)) for span in spans) < 0.1 * len(spans) and len(spans) > 4
            else style
        )
    return Body(size, style, height, vocabulary_of(tokens_in(spans)))


def _measured(spans: Sequence[Span], marks: Marks) -> list[Span]:
    """OCR names no fonts and its boxes vary in height, and a PDF's font names may say nothing. The ink then tells."""
    has_bold = any(token.style == "bold" for token in tokens_in(spans))
    wanted = [span for span in spans if not (span.tokens[0].is_exact and (has_bold or span.style))]
    found = {span: ink for span in wanted[:_MOST_MEASURED] if (ink := marks.measured(span))}
    if len(found) < 3:
        return list(spans)
    ink_size, stroke = (statistics.median(ink[at] for span, ink in found.items() for _ in span.tokens) for at in (0, 1))
    usual = usual_size(tokens_in(found))

    def restyled(span: Span) -> Span:
        if span not in found:
            return span
        # A size is unusual only so far as both the ink and the box say so.
        is_exact = span.tokens[0].is_exact
        size = span.size if is_exact else statistics.median([span.size, found[span][0] * usual / ink_size, usual])
        style = "bold" if found[span][1] > 1.28 * stroke * max(1.0, size / usual) ** 0.7 else ""
        return Span(
            [token._replace(size=token.size if is_exact else size, style=token.style or style) for token in span.tokens]
        )

    return list(map(restyled, spans))


def _cover(box: Box, spans: Sequence[Span]) -> float:
    return sum(span.box.area for span in spans if box.holds(span.box)) / box.area


def _is_backdrop(box: Box, spans: Sequence[Span]) -> bool:
    """Whether lines run over the picture's edges, or it is no more than the shadow of one."""
    level = [span for span in spans if box.top < span.box.middle < box.bottom and box.is_stacked_with(span.box)]
    over = sum(span.box.left < box.left - 2 * span.size or span.box.right > box.right + 2 * span.size for span in level)
    return over > 1 or any(span.tokens[0].is_exact and box.height < 2 * span.size for span in level)


def _is_figure(box: Box, spans: Sequence[Span], page: tuple[int, int]) -> bool:
    """Not so the shadows at a scan's edge, or the dotted rules of a form."""
    is_inside = box.left > 0 and box.top > 0 and box.right < 0.98 * page[0] and box.bottom < 0.98 * page[1]
    return is_inside and _cover(box, spans) < 0.12 and not _is_backdrop(box, spans)


def _with_labels(box: Box, spans: Sequence[Span], size: float) -> Box:
    """With the numbers and titles along a chart's axes."""
    for _ in range(2):
        reach = Box(box.left - 2.5 * size, box.top - 1.5 * size, box.right + 2.5 * size, box.bottom + 2.5 * size)
        labels = [
            s.box
            for s in spans
            if reach.holds(s.box)
            and len(s.tokens) <= 3
            and not CAPTION.match(s.plain)
            and s.size < 1.1 * size
            and s.box.left > box.left - 3 * size
            and s.plain[-1] not in ".:"
            and s.style != "code"
        ]
        box = Box.around([box, *labels])
    return box


def _merged_boxes(boxes: Sequence[Box]) -> list[Box]:
    """A picture may be drawn in strips or layers."""
    merged: list[Box] = []
    for box in boxes:
        while same := [
            b
            for b in merged
            if b.left <= box.right + 1
            and box.left <= b.right + 1
            and b.top <= box.bottom + 1
            and box.top <= b.bottom + 1
        ]:
            merged, box = [other for other in merged if other not in same], Box.around([box, *same])
        merged.append(box)
    return merged


def _with_levels(found: Sequence[Sized], body_size: float) -> list[Block]:
    """A heading's number gives its level. Failing that its size does, so that levels agree from page to page."""
    sizes: list[float] = []
    for size in sorted((size for block, size in found if block.kind == "section_header"), reverse=True):
        sizes += [size] if not sizes or size < 0.9 * sizes[-1] else []

    def level(block: Block, size: float) -> int:
        if number := SECTION_NUMBER.match(block.text):
            return 1 + number[2].count(".")
        return min(3, max(sum(size < 0.9 * other for other in sizes) + 1, 1 if size > 1.14 * body_size else 2))

    return [
        replace(block, level=level(block, size)) if block.kind == "section_header" else block for block, size in found
    ]


def _merged(blocks: list[Block], aside: Sequence[Block]) -> list[Block]:
    """Turned text follows the picture that it labels, or else the rest of the text. In a table, it is a cell's."""
    ends = next((at for at in range(len(blocks), 0, -1) if blocks[at - 1].kind != "page_footer"), 0)
    after: dict[int, list[Block]] = {}
    floats = [(at, block.box) for at, block in enumerate(blocks) if block.kind in ("picture", "table") and block.box]
    for block in aside:
        near = (
            at for at, box in floats if block.box and block.kind != "page_header" and box.widened(0.06).holds(block.box)
        )
        at = -1 if block.kind == "page_header" else next(near, ends - 1)
        if (
            at >= 0
            and (table := blocks[at]).kind == "table"
            and table.box
            and block.box
            and table.box.widened(0.06).holds(block.box)
        ):
            box, text = Box.around([table.box, block.box]), f"{block.text}\n{table.text}"
            rows = [[block.text, *[""] * (len(table.rows[0]) - 1)], *table.rows] if table.rows else None
            blocks[at] = replace(
                table, box=box, text=text, rows=rows, words=(*table.words, *block.words), confidence=UNSURE
            )
        else:
            after.setdefault(at, []).append(block)
    return [*after.get(-1, ()), *(item for at, block in enumerate(blocks) for item in (block, *after.get(at, ())))]
