"""Gets a page's words from the cheapest reader that is right: the PDF's own text, and then OCR."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from PIL import Image

from sparkvlm.backends.ocr.backend import OcrBackend, decoded
from sparkvlm.backends.ocr.page import TextLine
from sparkvlm.backends.parser import ink, text_layer
from sparkvlm.images import lettering
from sparkvlm.images.page_text import Box, PageText, Word
from sparkvlm.images.picture import Picture
from sparkvlm.images.upright import Frame, levelled

WHOLE_PAGE = Box(0, 0, 1, 1)
_INNER = Box(0.02, 0.02, 0.98, 0.98)
SURE = 0.75  # clean print has a confidence above 0.95, and handwriting or an unknown script below 0.7
_SMALLEST_PICTURE = 0.001  # of the page; bullets and rules may be images too
_LEAST_LETTERS = 3  # on a line inside a picture, where a round shape can pass for a character


@dataclass(frozen=True)
class PageWords:
    """Its boxes are fractions of `frame`, in which the print is upright."""

    route: str  # "text_layer", "ocr", "blank", or "model" if neither could read it
    frame: Frame
    words: Sequence[Word] = ()
    pictures: Sequence[Box] = ()
    confidence: float = 1.0
    unread: Sequence[Box] = ()  # print that `words` lack
    is_upright: bool = True  # false if nothing has shown which way up it is


def read_words(picture: Picture, mode: str, ocr: Callable[[], OcrBackend] | None) -> PageWords:
    """`mode` is the option `text_layer`."""
    page = picture.reduced(lettering.LONGEST_SIDE)
    text = None if mode == "never" else picture.own_text(page)
    if not (text and text.words):
        if ink.Ink.of(page).is_blank:
            return PageWords("blank", Frame.whole(page.size))
        return _from_pixels(picture, page, ocr)
    is_readable = text_layer.is_readable(text)
    is_trusted = is_readable and not text_layer.is_scan(text, page)
    if mode == "always":
        own = _from_layer(text, page, None)
        return replace(own, confidence=float(is_trusted and not own.unread), unread=())
    if is_trusted:
        return _from_layer(text, page, ocr)
    found = _from_pixels(picture, page, ocr)
    if not is_readable and text_layer.is_confirmed(text, found.words) and not text_layer.is_scan(text, page):
        return _from_layer(text, page, ocr)
    if found.unread and is_readable:  # another program's OCR, in a script that ours lacks
        own = _from_layer(text, page, None)
        unsure = [word._replace(confidence=min(word.confidence, SURE / 2)) for word in own.words]
        return replace(own, route="model", words=unsure, pictures=(), confidence=0.0, unread=[WHOLE_PAGE])
    return found


def _from_pixels(picture: Picture, page: Image.Image, ocr: Callable[[], OcrBackend] | None) -> PageWords:
    if ocr is None:
        return PageWords("model", levelled(page), confidence=0.0, unread=[WHOLE_PAGE], is_upright=False)
    found = ocr().read(decoded(picture))
    has_print = any(_is_print(line, [WHOLE_PAGE]) for line in found.lines) or lettering.find_print(page)
    if not has_print and not ink.Ink.of(page).is_sparse:  # a photo or a drawing
        return PageWords("ocr", Frame.whole(page.size), pictures=[WHOLE_PAGE])
    if not found.words or found.confidence < SURE:
        frame = found.frame if found.words else levelled(page)  # letters that OCR cannot read have no way up for it
        return PageWords("model", frame, found.words, (), found.confidence, [WHOLE_PAGE], bool(found.words))
    return PageWords("ocr", found.frame, found.words, (), found.confidence, _illegible(found.lines))


def _from_layer(text: PageText, page: Image.Image, ocr: Callable[[], OcrBackend] | None) -> PageWords:
    """What the page shows beyond its own text, such as a form's fields or the print in a picture, is left to OCR."""
    turns = Counter(round(word.angle / 90) % 4 for word in text.words for _ in word.text)
    whole = Frame.whole(page.size)
    frame, words, pictures = whole.turned(turns.most_common(1)[0][0]), text.words, text.pictures
    if frame != whole:
        degrees = round(math.degrees(frame.angle))
        words = [w._replace(box=frame.box_in(whole, w.box), angle=(w.angle - degrees) % 360) for w in words]
        pictures, page = [frame.box_in(whole, box) for box in pictures], frame.view(page)
    pictures = [box for box in pictures if box.area > _SMALLEST_PICTURE]
    shown = text_layer.fully_shown(words, page)
    rest = ink.without(page, (word.box for word in shown))
    has_more = bool({word.text for word in words} - {word.text for word in shown} or lettering.find_print(rest))
    has_more = has_more or (text.annotated and not ink.Ink.of(rest.convert("RGB")).is_blank)
    if ocr is None or not (has_more or pictures):
        return PageWords("text_layer", frame, shown, pictures, unread=[WHOLE_PAGE] * has_more)
    found = ocr().read(rest.convert("RGB"))
    lines = [_moved(line, found.frame) for line in found.lines]
    lines = [line for line in lines if _is_print(line, pictures)]
    more = [word for line in lines for word in line.legible_words]
    confidence = min((line.confidence for line in lines if line.is_long), default=1.0)
    return PageWords("text_layer", frame, [*shown, *more], pictures, confidence, _illegible(lines))


def _moved(line: TextLine, frame: Frame) -> TextLine:
    words = [word._replace(box=frame.to_source(word.box)) for word in line.words]
    return line._replace(words=words, box=frame.to_source(line.box))


def _is_print(line: TextLine, pictures: Sequence[Box]) -> bool:
    """Bullets, rules, logos and photos are among what is left of the page, and OCR makes something of them too."""
    letters = sum(character.isalnum() for word in line.words for character in word.text)
    least = _LEAST_LETTERS if any(box.holds(line.box) for box in pictures) else 1
    return line.is_long or (line.confidence >= SURE and letters >= least)


def _illegible(lines: Sequence[TextLine]) -> list[Box]:
    """Print that OCR reads poorly, the model reads no better. A row of stars, or the paper's edge, is no print."""

    def is_stars(line: TextLine) -> bool:
        text = "".join(word.text for word in line.words)
        return bool(re.search(r"(\W)\1{3}", text))

    unread = (line for line in lines if line.is_long and not line.legible_words and not is_stars(line))
    return [line.box for line in unread if _INNER.holds(line.box)]
