"""Has a reader read each row's page, and judges what it read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sparkvlm.backends.ocr.page import OcrPage
from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.images.pages import FETCHES_AT_ONCE
from sparkvlm.images.picture import Picture
from sparkvlm.images.reader import Reader
from sparkvlm.layout.order import rows_in_order
from sparkvlm.tasks.ocr import ReadText

LONGEST_SIDE = 12_000  # OpenCV and Tesseract take no side of 32,768 or more


@dataclass(frozen=True)
class OcrBackend:
    read: Callable[[Image.Image], OcrPage]

    def answer(self, requests: Iterable[Request], task: ReadText) -> Iterator[list[Result]]:
        for page in fetched(task.reader, requests):
            try:
                if isinstance(page, RowError):
                    raise page
                result = _result(self.read(decoded(page)))
            except RowError as error:
                result = failure(error)
            yield [result]


def fetched(reader: Reader, requests: Iterable[Request]) -> Iterator[Picture | RowError]:
    """Each request's page, fetched ahead of its use."""
    return map_ahead(functools.partial(_fetched, reader), requests, FETCHES_AT_ONCE)


def _fetched(reader: Reader, request: Request) -> Picture | RowError:
    if request.prompt or request.values or request.choices is not None:
        return RowError("bad_prompt", "This reads a page, and takes no prompt or choices. Remove them.")
    try:
        return reader.one_page(images_of(request))
    except RowError as error:
        return error


def decoded(picture: Picture) -> Image.Image:
    image = picture.rgb()
    return image.reduce(factor) if (factor := -(-max(image.size) // LONGEST_SIDE)) > 1 else image


def _result(page: OcrPage) -> Result:
    lines, frame = [line for line in page.lines if line.legible_words], page.frame
    if not lines and sum(line.is_long for line in page.lines) >= 2:
        raise RowError(
            "unreadable_text",
            "The page has print, but none that this OCR model can read. Use a model that knows its script.",
        )
    boxes = np.reshape([line.box for line in lines], (-1, 4)) * ([frame.width, frame.height] * 2)
    rows = [[word for at in row for word in lines[at].legible_words] for row in rows_in_order(boxes)]
    return Result(
        text="\n".join(" ".join(word.text for word in row) for row in rows),
        finish_reason="stop",
        confidence=page.confidence,
        payload=[word._replace(box=frame.to_source(word.box)) for row in rows for word in row],
    )
