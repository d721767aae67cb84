"""Gets a page's words from the cheapest reader that is right: the PDF's own text, and then OCR."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from PIL import Image

from sparkvlm.backends.ocr.backend import LONGEST_SIDE, OcrBackend, decoded
from sparkvlm.backends.ocr.page import OcrPage, TextLine
from sparkvlm.backends.parser import ink, text_layer
from sparkvlm.images import lettering
from sparkvlm.images.page_text import Box, PageText, Word
from sparkvlm.images.picture import Picture
from sparkvlm.images.upright import QUARTER, Frame, levelled
from sparkvlm.layout.blocks import UNSURE
from sparkvlm.layout.margins import kind_of_logo

WHOLE_PAGE = Box(0, 0, 1, 1)
_INNER = Box(0.02, 0.02, 0.98, 0.98)
SURE = 0.75  # clean print has a confidence above 0.95, and handwriting or an unknown script below 0.7
_SMALLEST_PICTURE = 0.001  # of the page; bullets and rules may be images too
_SHORTEST = 4  # in line heights, for a line that OCR is unsure of to count as print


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
        return replace(own, confidence=own.confidence * (is_trusted and not own.unread), unread=())
    if is_trusted:
        return _from_layer(text, page, ocr)
    found = _from_pixels(picture, page, ocr)
    if not is_readable and text_layer.is_confirmed(text, found.words) and not text_layer.is_scan(text, page):
        return _from_layer(text, page, ocr)
    if is_readable and text.is_on_top:  # the words of a stamp, or of a slide with a pasted scan
        exact = _in_frame(text.words, found.frame)
        seen = [word for word in found.words if not any(item.box.holds(word.box) for item in exact)]
        return replace(found, words=[*exact, *seen])
    return found


def _in_frame(words: Sequence[Word], frame: Frame) -> list[Word]:
    whole, turn = Frame.whole(frame.source), _quarter_degrees(frame)
    return [word._replace(box=frame.box_in(whole, word.box), angle=(word.angle - turn) % 360) for word in words]


def _quarter_degrees(frame: Frame) -> int:
    return round(frame.angle / QUARTER) % 4 * 90


def _from_pixels(picture: Picture, page: Image.Image, ocr: Callable[[], OcrBackend] | None) -> PageWords:
    if ocr is None:
        return PageWords("model", levelled(page), confidence=0.0, unread=[WHOLE_PAGE], is_upright=False)
    found = ocr().read(page if page.size == picture.size and max(page.size) <= LONGEST_SIDE else decoded(picture))
    has_print = any(map(_may_be_print, found.lines)) or lettering.find_print(page)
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
        words = _in_frame(words, frame)
        pictures, page = [frame.box_in(whole, box) for box in pictures], frame.view(page)
    pictures = [box for box in pictures if box.area > _SMALLEST_PICTURE]
    shown = text_layer.fully_shown(words, page)
    rest = ink.without(page, (word.box for word in shown))
    has_more = bool({word.text for word in words} - {word.text for word in shown} or lettering.find_print(rest))
    has_more = has_more or (text.annotated and not ink.Ink.of(rest.convert("RGB")).is_blank)
    if ocr is None:
        # Too little print to be worth the model, such as a heading that is drawn as outlines, is only flagged.
        is_whole = has_more or not ink.has_letters(ink.without(rest, pictures))
        return PageWords("text_layer", frame, shown, pictures, 1.0 if is_whole else UNSURE, [WHOLE_PAGE] * has_more)
    if not (has_more or pictures or ink.has_letters(rest)):
        return PageWords("text_layer", frame, shown, pictures)
    return _with_rest(PageWords("text_layer", frame, shown, pictures), ocr().read(rest.convert("RGB")), has_more)


def _with_rest(page: PageWords, rest: OcrPage, has_more: bool) -> PageWords:
    """Add OCR's reading of the page without its own words. With `has_more`, text is known to be missing."""

    def is_outside_pictures(line: TextLine) -> bool:
        return not any(box.holds(line.box) for box in page.pictures)

    def is_field(line: TextLine) -> bool:
        """A form's field may hold one digit. Elsewhere, OCR makes that much of a bullet or a rule."""
        return has_more and line.confidence >= SURE and _letters(line) > 0 and is_outside_pictures(line)

    lines = [_moved(line, rest.frame) for line in rest.lines]
    lines = [line for line in lines if _may_be_print(line) or is_field(line)]
    more = [word for line in lines if line.is_long or line.confidence >= SURE for word in line.legible_words]
    # Outlined letters in the top or bottom margin are a logo, like a picture there.
    logos = [line.box for line in lines if not has_more and is_outside_pictures(line) and kind_of_logo(line.box)]
    return replace(
        page,
        words=[*page.words, *more],
        pictures=[*page.pictures, *logos],
        confidence=min((line.confidence for line in lines), default=1.0),
        unread=_illegible(lines),
    )


def _moved(line: TextLine, frame: Frame) -> TextLine:
    words = [word._replace(box=frame.to_source(word.box), angle=_quarter_degrees(frame)) for word in line.words]
    return line._replace(words=words, box=frame.to_source(line.box))


def _may_be_print(line: TextLine) -> bool:
    """In a photo or a drawing, a round shape can pass for a character or two."""
    return line.length >= _SHORTEST or (
        line.confidence >= SURE and _letters(line) >= (2 if line.confidence > 0.95 else 3)
    )


def _letters(line: TextLine) -> int:
    return sum(character.isalnum() for word in line.words for character in word.text)


def _illegible(lines: Sequence[TextLine]) -> list[Box]:
    """Print that OCR reads poorly, the model reads no better. A row of stars, or the paper's edge, is no print."""

    def is_stars(line: TextLine) -> bool:
        text = "".join(word.text for word in line.words)
        return bool(re.search(r"(\W)\1{3}", text))

    unread = (line for line in lines if line.is_long and not line.legible_words and not is_stars(line))
    return [line.box for line in unread if _INNER.holds(line.box)]
