"""Decides which of a page's images and drawings are pictures, and not a backdrop to its text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sparkvlm.images.page_text import Box
from sparkvlm.layout.lines import Span
from sparkvlm.layout.paragraphs import CAPTION

_SMALLEST, _BACKGROUND = 0.001, 0.5  # of the page; bullets and rules may be images too
_MOST = 100
_MOSTLY_PRINT = 0.12  # the share of an area that its words cover


def images_of(boxes: Iterable[Box], page: tuple[int, int], has_words: bool) -> list[Box]:
    """Those of a size to matter, in pixels."""
    kept = {box for box in boxes if box.area > _SMALLEST and not (has_words and box.area > _BACKGROUND)}
    return [box.scaled(*page) for box in sorted(kept, key=lambda box: (-box.area, box))[:_MOST]]


def pictures_of(
    images: Sequence[Box], drawings: Iterable[Box], spans: Sequence[Span], page: tuple[int, int], size: float
) -> list[Box]:
    """A drawing at the edge is a scanner's shadow, and one that is mostly print is the dotted rules of a form."""
    inner = Box(0, 0, *page).grown(-0.02 * page[0], -0.02 * page[1])
    figures = [box for box in drawings if Box.around([box, inner]) == inner and not is_mostly_print(box, spans)]
    found = [box for box in images if not _is_backdrop(box, spans)]
    found += [_with_labels(box, spans, size) for box in figures if not _is_backdrop(box, spans)]
    merged: list[Box] = []
    for box in found:  # a picture may be drawn in strips or layers
        while same := [other for other in merged if other.touches(box.grown(1, 1))]:
            merged, box = [other for other in merged if other not in same], Box.around([box, *same])
        merged.append(box)
    return merged


def is_mostly_print(box: Box, spans: Sequence[Span]) -> bool:
    return sum(span.box.area for span in spans if box.holds(span.box)) > _MOSTLY_PRINT * box.area


def _is_backdrop(box: Box, spans: Sequence[Span]) -> bool:
    """Whether lines run over the picture's edges, or it is no more than the shadow of one."""
    level = [span for span in spans if box.top < span.box.middle < box.bottom and box.is_stacked_with(span.box)]
    over = sum(max(box.left - span.box.left, span.box.right - box.right) > 2 * span.size for span in level)
    near = (span for span in spans if span.tokens[0].is_exact and span.box.grown(span.size, 0).touches(box))
    return over > 1 or any(box.height < 2 * span.size for span in near)


def _with_labels(box: Box, spans: Sequence[Span], size: float) -> Box:
    """With the numbers and titles along a chart's axes."""
    short = (span for span in spans if len(span.tokens) <= 3 and span.size < 1.1 * size and span.style != "code")
    labels = [span.box for span in short if span.plain[-1] not in ".:" and not CAPTION.match(span.plain)]
    for _ in range(2):
        reach = box.grown(2.5 * size, 2.5 * size)._replace(top=box.top - 1.5 * size)
        box = Box.around([box, *(label for label in labels if reach.holds(label) and label.left > reach.left)])
    return box
