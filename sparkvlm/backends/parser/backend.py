"""Lays out each page's words, and asks the document model only about what they cannot give."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.backends.descriptor import Backend
from sparkvlm.backends.ocr.backend import OcrBackend, fetched
from sparkvlm.backends.parser import ink, markdown, regions, unread
from sparkvlm.backends.parser.model import PageModel, model_task
from sparkvlm.backends.parser.words import PageWords, read_words
from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_grouped
from sparkvlm.core.request import Request, Result, failure
from sparkvlm.images.lettering import LONGEST_SIDE
from sparkvlm.images.picture import Picture
from sparkvlm.layout.blocks import Block
from sparkvlm.layout.page import lay_out
from sparkvlm.tasks.parse import Parse, ParsedPage

_MOST_WAITING = 64  # pages, behind one that the model is reading; each holds its file
_Started = tuple[PageModel, PageWords, list[Block]]


@dataclass(frozen=True)
class ParserBackend:
    """Each model is loaded only if a page needs it."""

    load: Callable[[], Backend]
    ocr: Callable[[], OcrBackend] | None = None

    def answer(self, requests: Iterable[Request], task: Parse) -> Iterator[list[Result]]:
        asking = model_task(task)

        def started(picture: Picture | RowError) -> tuple[_Started | RowError, list[Request]]:
            """Unread print is asked about here, so that the model reads several pages in one batch.

            Any other page is laid out now, while its pixels are at hand. A page that waits holds none.
            """
            if isinstance(picture, RowError):
                return picture, []
            try:
                page = read_words(decoded := picture.keeping_pixels(), task.text_layer, self.ocr)
                model = PageModel(self.load, asking, picture, page.frame)
                if page.unread:
                    return (model, page, []), replace(model, picture=decoded).requests([unread.band_of(page)])
                return (model, page, _laid_out(replace(model, picture=decoded), page)), []
            except RowError as error:
                return error, []

        pages = map(started, fetched(task.reader, requests))
        for first in pages:
            some = itertools.chain([first], itertools.islice(pages, _MOST_WAITING))
            for page, readings in map_grouped(lambda sent: self.load().answer(sent, asking), some):
                try:
                    result = failure(page) if isinstance(page, RowError) else _parsed(*page, readings, task)
                except RowError as error:
                    result = failure(error)
                yield [result]


def _laid_out(model: PageModel, page: PageWords, read: Sequence[Block] = ()) -> list[Block]:
    if not (page.words or page.pictures):
        return []
    image = model.image(LONGEST_SIDE)
    if read:  # or the layout would take that print for a drawing
        image = ink.without(image, (block.box.widened(unread.MARGIN) for block in read if block.box)).convert("RGB")
    return lay_out(page.words, image, page.pictures)


def _parsed(
    model: PageModel, page: PageWords, blocks: list[Block], readings: Sequence[Sequence[Result]], task: Parse
) -> Result:
    model = replace(model, picture=model.picture.keeping_pixels())
    read: list[Block] = []
    finish_reason = "stop"
    if readings:
        model.readings.append(reading := readings[0][0])
        if reading.error and page.route == "model":
            return reading
        page, read, finish_reason = unread.filled_in(page, reading, model)
        blocks = _laid_out(model, page, read)
    if not (task.text_layer == "always" and page.route == "text_layer"):
        blocks = regions.read_by(model, blocks)
    blocks = unread.merged(blocks, read)
    placed = [replace(block, box=block.box and page.frame.to_source(block.box)) for block in blocks]
    payload = ParsedPage(route=page.route, **markdown.columns_of(placed))
    return Result(
        text=payload.markdown,
        finish_reason=finish_reason,
        confidence=min([page.confidence, *(block.confidence for block in blocks)]),
        token_ids=[token for reading in model.readings for token in reading.token_ids],
        prompt_tokens=sum(reading.prompt_tokens for reading in model.readings),
        payload=payload,
    )
