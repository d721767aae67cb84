"""A page's words for the review page, each with the number or the date that a click on it means."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from sparkvlm.backends.cluster import THIS_MACHINE, WorkerContext
from sparkvlm.backends.ocr.backend import OcrBackend
from sparkvlm.backends.ocr.descriptor import ocr_model
from sparkvlm.backends.parser.words import read_words
from sparkvlm.core.options import Loading
from sparkvlm.fields.candidates import candidates_for, date_order_in
from sparkvlm.fields.document import Document, PrintedPage
from sparkvlm.fields.targets import Target
from sparkvlm.images.page_text import Box, Word
from sparkvlm.images.picture import Picture
from sparkvlm.questions.field import Field
from sparkvlm.review.comparing import shown

_KINDS = {"number": "double", "date": "date", "time": "timestamp"}  # a form's type, and its column's


class ClickableWord(NamedTuple):
    text: str
    box: list[float]  # in fractions of the image as it was given
    values: dict[str, str]  # by type. Print that can be read in two ways stays as it is printed


class WordReader:
    """It loads OCR only if a page has no text of its own. Several threads may use it."""

    def __init__(self, ocr: str, date_order: str | None, tell: Callable[[str], object]) -> None:
        self._name, self._date_order, self._tell, self._lock = ocr, date_order, tell, threading.Lock()

    def words_on(self, picture: Picture) -> list[ClickableWord]:
        """In reading order."""
        found = read_words(picture, "auto", None)
        if found.unread:
            with self._lock:
                if ocr := self._ocr:
                    found = read_words(picture, "auto", lambda: ocr)
        frame = found.frame
        document = Document([PrintedPage(1, frame, found.words)])
        values, words = self._values_in(document), (word for cell in document.cells for word in cell.words)

        def box_of(word: Word) -> Box:
            return frame.to_source(word.box.scaled(1 / frame.width, 1 / frame.height))

        return [ClickableWord(w.text, [round(float(edge), 4) for edge in box_of(w)], values[w]) for w in words]

    def _values_in(self, document: Document) -> dict[Word, dict[str, str]]:
        values: dict[Word, dict[str, str]] = defaultdict(dict)
        order = self._date_order or date_order_in(document)
        for name, kind in _KINDS.items():
            for found in candidates_for(Target(Field(name, {}, kind)), document, order):
                for word in found.span.words:
                    values[word].setdefault(name, found.span.text if found.value is None else shown(found.value))
        return values

    @cached_property
    def _ocr(self) -> OcrBackend | None:
        if self._name == "none":
            return None
        try:
            model = ocr_model(self._name, Loading())
        except ValueError as error:
            if self._name != "auto":
                raise
            self._tell(f"The words on scans cannot be clicked, since OCR is not available. {error}")
            return None
        self._tell("Reading the words on scans, so that they can be clicked. To save the time, pass --ocr none.")
        return model.deployed(THIS_MACHINE).open(WorkerContext())
