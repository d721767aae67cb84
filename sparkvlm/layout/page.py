"""Lays out one page: from its words and pixels to its blocks, in reading order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image

from sparkvlm.images.page_text import Box, Word
from sparkvlm.layout import fonts, margins, turned
from sparkvlm.layout.blocks import UNSURE, Block
from sparkvlm.layout.flow import Flow, lines_of
from sparkvlm.layout.lines import Token, block_of, spans_of, usual_size, with_drop_caps, without
from sparkvlm.layout.marks import Marks
from sparkvlm.layout.paragraphs import Body
from sparkvlm.layout.pictures import images_of, pictures_of
from sparkvlm.layout.text import text_of

_MOST_WORDS = 12_000  # a page with more is only read across, line by line
_TALLEST_SHEET = 1.7  # over its width; a till receipt is taller, and has no header or footer


def lay_out(words: Sequence[Word], page: Image.Image, pictures: Sequence[Box] = ()) -> list[Block]:
    """`page` is upright, and all boxes are fractions of it. Each word ends up in one block, unless it is blank."""
    words = sorted(word for word in words if word.text.strip())
    if len(words) > _MOST_WORDS:
        lines = lines_of(spans_of(Token.of(word, page.size) for word in words))
        return [block_of("text", text_of(line), [line], UNSURE) for line in lines]
    vertical = turned.vertical_words(words, page.size)
    across = [word for word in words if word not in vertical]
    tokens = [Token.of(word, page.size) for word in across if not turned.is_turned(word)]
    size = usual_size(tokens) if tokens else max(page.size) / 80
    blocks = _upright_blocks(tokens, page, images_of(pictures, page.size, bool(tokens)), size)
    others = list(turned.turned_lines(list(filter(turned.is_turned, across)), page.size, size))
    if vertical:
        spans = spans_of(turned.as_horizontal(word, page.size) for word in words if word in vertical)
        flow = Flow(fonts.body_of(spans, page.width), (page.height, page.width), has_tables=False)
        # Whether it comes before or after horizontal text is not known.
        confidence = UNSURE if any(block.kind == "text" for block in blocks) else 1.0
        others += [replace(block, confidence=confidence) for block, _ in flow.blocks(spans)]
    return turned.merged(blocks, others)


def _upright_blocks(tokens: Sequence[Token], page: Image.Image, images: Sequence[Box], size: float) -> list[Block]:
    if not tokens:
        empty = Flow(Body(size, "", page.height, ()), page.size)
        return [block for block, _ in empty.blocks([], pictures_of(images, [], [], page.size, size))]
    marks = Marks(page, tokens, [box for box in images if not any(box.holds(token.box) for token in tokens)], size)
    spans = spans_of(tokens, marks.uprights)
    watermarks = margins.watermarks(spans, marks, size)
    spans = with_drop_caps(fonts.measured(without(spans, watermarks), marks), size)
    body = fonts.body_of(spans, page.height)
    pictures = pictures_of(
        [box for box in images if not marks.is_blank(box)], marks.figures(), spans, page.size, body.size
    )
    numbers = margins.line_numbers(spans)
    spans = without(spans, numbers)
    loose = [span for span in spans if not any(box.holds(span.box) for box in pictures)]
    lines = lines_of(loose) if page.height < _TALLEST_SHEET * page.width else []
    header = margins.running_lines(lines, page.height, body.size, at_top=True)
    footer = margins.running_lines(lines[len(header) :], page.height, body.size, at_top=False)
    spans = [
        marks.with_marker(span) for span in without(spans, (span for line in header + footer for span in line.spans))
    ]
    flow = Flow(body, page.size, marks.rules, marks.uprights, marks)
    return [
        *(block_of("page_header", text_of(line), [line]) for line in [*watermarks, *header]),
        *([block_of("page_header", " ".join(span.plain for span in numbers), numbers)] if numbers else []),
        *fonts.with_levels(list(flow.blocks(spans, pictures)), body.size),
        *(block_of("page_footer", text_of(line), [line]) for line in footer),
    ]
