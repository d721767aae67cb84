"""Works out a page's ordinary font, and from that the sizes, weights and levels of the rest."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sparkvlm.layout.blocks import Block
from sparkvlm.layout.lines import Span, tokens_in, usual_size
from sparkvlm.layout.marks import Marks
from sparkvlm.layout.paragraphs import CODE_SIGNS, SECTION_NUMBER, Body, Sized
from sparkvlm.layout.text import vocabulary_of

_MOST_MEASURED = 400


def body_of(spans: Sequence[Span], height: float) -> Body:
    """Long lines say best what ordinary text looks like. A page may be mostly small print, so the larger counts."""
    prose = [span for span in spans if span.box.width > 15 * span.size and span.style != "code"]
    tokens = tokens_in(prose if len(prose) >= 3 else spans)
    size = usual_size(tokens)
    larger = [token for token in tokens if token.size > 1.05 * size]
    size = usual_size(larger) if len(prose) >= 3 and len(larger) > 0.3 * len(tokens) and tokens[0].is_exact else size
    is_typed = len(spans) > 4 and sum(span.style == "code" for span in spans) > 0.9 * len(spans)
    is_typed = is_typed and sum(bool(CODE_SIGNS.search(span.plain)) for span in spans) < 0.1 * len(spans)
    style = "typewriter" if is_typed else Counter(token.style for token in tokens).most_common(1)[0][0]
    return Body(size, style, height, vocabulary_of(tokens_in(spans)))


def measured(spans: Sequence[Span], marks: Marks) -> list[Span]:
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


def with_levels(found: Sequence[Sized], body_size: float) -> list[Block]:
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
