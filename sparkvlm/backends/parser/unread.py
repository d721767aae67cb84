"""Adds the document model's reading of print that neither the text layer nor OCR could give."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sparkvlm.backends.parser import doctags, ink, tables
from sparkvlm.backends.parser.model import PageModel
from sparkvlm.backends.parser.words import WHOLE_PAGE, PageWords
from sparkvlm.core.request import Result
from sparkvlm.images import lettering
from sparkvlm.images.page_text import Box, Word
from sparkvlm.layout.blocks import Block

KNOWN = 0.9  # the model's reading never replaces a word that has this confidence
MARGIN = 0.008  # of the page; the model's boxes are rough


def band_of(page: PageWords) -> Box:
    """The part of the page to show. It has the page's whole width, since the model makes text up on fragments."""
    box = Box.around(page.unread).widened(0.02)
    return WHOLE_PAGE if box.height > 0.5 else Box(0, box.top, 1, box.bottom)


def filled_in(page: PageWords, reading: Result, model: PageModel) -> tuple[PageWords, list[Block], str]:
    """Return the page less the words that the model's blocks replace, those blocks, and why the model stopped."""
    if reading.error:
        return replace(page, confidence=0.0), [], "stop"
    left, blocks = _with_reading(page, reading, model)
    if not left.confidence and not page.is_upright:  # it may be upside down
        turned = replace(model, frame=page.frame.turned(2))
        (again,) = turned.read([WHOLE_PAGE])
        if not again.error:
            other, others = _with_reading(replace(page, frame=turned.frame), again, turned)
            if other.confidence:
                model.frame = turned.frame
                return other, others, again.finish_reason
    return left, blocks, reading.finish_reason


def merged(laid_out: Sequence[Block], read: Sequence[Block]) -> list[Block]:
    """The list with more text keeps its order. Each block of the other goes before the first that lies below it."""
    fewer, blocks = sorted((list(read), list(laid_out)), key=lambda some: sum(map(len, map(_text, some))))
    for block in fewer:
        boxes = enumerate(other.box for other in blocks)
        under = (at for at, box in boxes if box and block.box and _is_under(box, block.box))
        blocks.insert(next(under, len(blocks)), block)
    return blocks


def _with_reading(page: PageWords, reading: Result, model: PageModel) -> tuple[PageWords, list[Block]]:
    band, image = band_of(page), model.image(lettering.LONGEST_SIDE)
    sure = [word for word in page.words if word.confidence >= KNOWN]
    marks = ink.Ink.of(ink.without(image, (word.box for word in sure)).convert("RGB") if sure else image)
    elements = [doctags.moved(item, band) for item in doctags.elements_in(reading.text, reading.finish_reason)]
    is_whole = reading.finish_reason == "stop"
    if sure or marks.is_sparse:  # with little to read the model makes text up, and known words are not written again
        needed = [item for item in elements if (marks.is_marked(box) if (box := doctags.box_of(item)) else not sure)]
        elements, is_whole = needed, is_whole and (bool(sure) or needed == elements)
    if band != WHOLE_PAGE:  # the model writes the neighbouring lines too, and often twice
        elements = [item for item in elements if _is_level_with_any(doctags.box_of(item), page.unread)]
    confidences = []
    for at, element in enumerate(elements):
        if element.startswith(tables.TABLE):
            table = tables.checked(element, reading, sure, model.read)
            elements[at] = table.element
            confidences.append(table.confidence)
    blocks = doctags.blocks_in(elements, confidences)
    if page.words:
        blocks = [block for block in blocks if block.kind != "picture" or not _holds_any(block, page.words)]
    words, written = _not_in(blocks, page.words), [block for block in blocks if block.kind != "picture"]
    boxes = [*(word.box for word in words), *(block.box.widened(MARGIN) for block in written if block.box)]
    is_whole = is_whole and bool(blocks or sure) and not lettering.find_print(ink.without(image, boxes))
    confidence = min([reading.confidence or 0.0, *(word.confidence for word in words)]) if is_whole else 0.0
    pictures = [box for box in page.pictures if not any(block.box and box.holds(block.box) for block in blocks)]
    return replace(page, words=words, pictures=pictures, confidence=confidence), blocks


def _not_in(blocks: Sequence[Block], words: Sequence[Word]) -> list[Word]:
    """A block replaces the unsure words in its box, but a sure one only by repeating it. So no known text is lost."""
    left = list(words)
    for block in (block for block in blocks if block.kind != "picture"):
        box, written, kept = (block.box or WHOLE_PAGE).widened(MARGIN), _parts(_text(block)), []
        for word in left:
            parts = _parts(word.text)
            if box.holds(word.box) and (parts <= written or (block.box and word.confidence < KNOWN)):
                written -= parts
            else:
                kept.append(word)
        left = kept
    return left


def _is_level_with_any(box: Box | None, others: Sequence[Box]) -> bool:
    return box is not None and any(map(box.is_level_with, others))


def _holds_any(block: Block, words: Sequence[Word]) -> bool:
    return any((block.box or WHOLE_PAGE).holds(word.box) for word in words)


def _parts(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))


def _text(block: Block) -> str:
    return " ".join(cell for row in block.rows for cell in row) if block.rows else block.text


def _is_under(box: Box, other: Box) -> bool:
    return box.top > other.top and box.is_stacked_with(other)
