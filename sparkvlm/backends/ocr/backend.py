"""Has a reader read each row's page, and judges what it read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from PIL import Image

from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.images.pages import FETCHES_AT_ONCE
from sparkvlm.images.picture import Picture
from sparkvlm.images.reader import Reader
from sparkvlm.tasks.ocr import ReadText, TextLine

_LONGEST_SIDE = 12_000  # OpenCV and Tesseract take no side of 32,768 or more
_LEGIBLE = 0.5  # a line with less confidence is left out
_LONG_LINE = 8  # in line heights; a photo's texture seldom looks like two of these


@dataclass(frozen=True)
class OcrBackend:
    read: Callable[[Image.Image], list[TextLine]]

    def answer(self, requests: Iterable[Request], task: ReadText) -> Iterator[list[Result]]:
        for page in map_ahead(functools.partial(_fetched, task.reader), requests, FETCHES_AT_ONCE):
            try:
                if isinstance(page, RowError):
                    raise page
                result = _result(self.read(_decoded(page)))
            except RowError as error:
                result = failure(error)
            yield [result]


def _fetched(reader: Reader, request: Request) -> Picture | RowError:
    if request.prompt or request.values or request.choices is not None:
        return RowError("bad_prompt", "OCR reads a page, and takes no prompt or choices. Remove them.")
    try:
        return reader.one_page(images_of(request))
    except RowError as error:
        return error


def _decoded(picture: Picture) -> Image.Image:
    image = picture.rgb()
    return image.reduce(factor) if (factor := -(-max(image.size) // _LONGEST_SIDE)) > 1 else image


def _result(lines: Sequence[TextLine]) -> Result:
    """Print that could not be read still counts in the page's confidence. No word is surer than its line."""
    legible = [line for line in lines if line.words and line.confidence >= _LEGIBLE]
    if not legible and sum(line.length >= _LONG_LINE for line in lines) >= 2:
        raise RowError(
            "unreadable_text",
            "The page has print, but none that this OCR model can read. Use a model that knows its script.",
        )
    total = sum(line.length for line in lines)
    return Result(
        text="\n".join(" ".join(word.text for word in line.words) for line in legible),
        finish_reason="stop",
        confidence=min(1.0, sum(line.confidence * line.length for line in lines) / total) if total else 1.0,
        payload=[
            word._replace(confidence=min(word.confidence, line.confidence)) for line in legible for word in line.words
        ],
    )
