"""Reads each document's words, fills the schema from them, and asks a model about what they leave unsure."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from PIL import Image

from sparkvlm.backends.descriptor import Backend
from sparkvlm.backends.ocr.backend import OcrBackend
from sparkvlm.backends.parser.words import read_words
from sparkvlm.core.errors import TRANSIENT_ERRORS, RowError
from sparkvlm.core.piece import Cell
from sparkvlm.core.prefetch import map_grouped
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.fields.candidates import Candidate
from sparkvlm.fields.document import Document, PrintedPage
from sparkvlm.fields.extraction import NOT_LOCATED, Extraction, Reading, is_within
from sparkvlm.fields.learnt import Learnt
from sparkvlm.fields.locating import key_of, located, parts_of
from sparkvlm.fields.targets import Target, targets_of
from sparkvlm.images.documents import Page
from sparkvlm.images.memory import CompressedImage
from sparkvlm.images.picture import Picture, Pixels
from sparkvlm.tasks.extract import Extract, Findings
from sparkvlm.tasks.questions import Generate

UNSURE = 0.5
_MOST_WAITING = 64  # documents, behind one that the model is reading
_MOST_PAGES, _MOST_CHARACTERS = 4, 6000  # that the model is shown: the first and the last of a document


@dataclass(frozen=True)
class Fallback:
    load: Callable[[], Backend]
    task_for: Callable[[Extract], Generate]
    is_asked_if_unsure: bool  # or else only about pages that could not be read


@dataclass(frozen=True)
class ExtractorBackend:
    """Each model is loaded only if a document needs it."""

    ocr: Callable[[], OcrBackend] | None
    learnt: Learnt
    fallback: Fallback
    only_reads: bool = False

    def answer(self, requests: Iterable[Request], task: Extract) -> Iterator[list[Result]]:
        targets, checks, asking = targets_of(task.root), task.conditions(), self.fallback.task_for(task)

        def started(request: Request) -> tuple[tuple[Reading, Extraction] | Result, list[Request]]:
            try:
                pages, shown = self._read(request, task)
                if self.only_reads:
                    return Result(finish_reason="stop", payload=pages), []
                reading = Reading(Document(pages), targets, task.date_order)
                made = reading.extracted(checks, self.learnt)
                is_asked = any(self._is_doubted(target.name, reading, made) for target in targets)
                return (reading, made), [_question(reading.document, shown, task)] if is_asked else []
            except RowError as error:
                return failure(error), []

        rows = map(started, requests)
        for first in rows:
            some = itertools.chain([first], itertools.islice(rows, _MOST_WAITING))
            for row, replies in map_grouped(lambda sent: self.fallback.load().answer(sent, asking), some):
                if isinstance(row, Result):
                    yield [row]
                else:
                    yield [self._result(*row, replies[0][0] if replies else None, task)]

    def _read(self, request: Request, task: Extract) -> tuple[list[PrintedPage], list[Picture]]:
        """One page's pixels are held at a time. Also return the pages that a model would be shown."""
        if request.prompt or request.values or request.choices is not None:
            raise RowError("bad_prompt", "Extraction takes no prompt or choices. Describe the fields in the schema.")
        pages, shown = list[PrintedPage](), list[tuple[bool, Picture]]()
        for number, picture in _pictures(request, task):
            found = read_words(picture, "auto", self.ocr)
            number = max(number, pages[-1].number + 1 if pages else 1)  # several files in a row are counted through
            pages.append(PrintedPage(number, found.frame, found.words, bool(found.unread and not found.words)))
            shown.append((pages[-1].is_unread, picture))
            if len(shown) > _MOST_PAGES:
                del shown[next((at for at, (unread, _) in enumerate(shown[1:-1], 1) if not unread), _MOST_PAGES // 2)]
        return pages, [picture for _, picture in shown]

    def _is_doubted(self, name: str, reading: Reading, made: Extraction) -> bool:
        """A field that was learnt is not put to the model, since its confidence was measured without one."""
        is_unsure = made.values.confidence[name] < UNSURE
        may_ask = self.fallback.is_asked_if_unsure and name not in self.learnt.calibration
        return is_unsure and (reading.document.is_unread or (may_ask and bool(reading.document.cells)))

    def _result(self, reading: Reading, made: Extraction, reply: Result | None, task: Extract) -> Result:
        document = reading.document
        if reply and reply.error and (reply.error_kind in TRANSIENT_ERRORS or not document.cells):
            return reply
        if reply and not reply.error:
            for target in [target for target in reading.targets if self._is_doubted(target.name, reading, made)]:
                _take(target, reply, reading, made)
        failed = [check.text for check in task.conditions() if not check.passes(made.values.value)]
        base = replace(reply, error=None, error_kind=None, logprob=None) if reply else Result()
        result = made.values.added_to(
            replace(base, finish_reason="stop" if base.finish_reason == "error" else base.finish_reason)
        )
        confidence = row_confidence(made, failed, reading)
        is_accepted = (
            self.learnt.cutoff is not None and confidence > 0 and confidence >= self.learnt.cutoff and not reply
        )
        return replace(result, confidence=confidence, payload=Findings(made.sources, failed, is_accepted))


def row_confidence(made: Extraction, failed: Sequence[str], reading: Reading) -> float:
    """The least of the fields'. It is 0 if a check failed, a page was not read, or no field was found."""
    if failed or reading.document.is_unread or not made.sources:
        return 0.0
    return min(made.values.confidence[target.name] for target in reading.targets)


def _pictures(request: Request, task: Extract) -> Iterator[tuple[int, Picture]]:
    """With each one's number in its file."""
    reader = task.reader
    for source, number in itertools.zip_longest(images_of(request) or [None], request.page_numbers):
        if isinstance(source, (Page, Pixels, Image.Image)):
            yield getattr(source, "number", 1), reader.pictures(source)[0]
        else:
            document = reader.document(source)
            yield from ((number or page, document.picture(page)) for page in document.pages)


def _question(document: Document, pictures: Sequence[Picture], task: Extract) -> Request:
    text, half = document.text, _MOST_CHARACTERS // 2
    text = f"{text[:half]}\n...\n{text[-half:]}" if len(text) > _MOST_CHARACTERS else text
    pages = [Page(CompressedImage.of(picture.rgb()), at) for at, picture in enumerate(pictures, 1)]
    return Request(Cell(f"The document's text is:\n{text}\n") if text else None, pages)


def _take(target: Target, reply: Result, reading: Reading, made: Extraction) -> None:
    """Use the model's value if the page has it. Where a page was not read, use it even if not, and say so."""
    name, values = target.name, made.values
    value, ours = json.loads(reply.text, parse_float=Decimal).get(name), values.value[name]
    places = {path: _place(item, own, reading) for path, own, item in parts_of(target, value)}
    is_located = bool(places) and all(places.values())
    if not (is_located or (reading.document.is_unread and (places or ours is None))):
        return
    if target.field.kind == "string" and value and ours and key_of(value) in key_of(ours) != key_of(value):
        return  # a small model often gives only the start of a name or an address
    made.forget(name)
    values.text.update(_within(reply.field_text, name))
    values.reason.update(_within(reply.field_reason, name))
    values.confidence.update({name: UNSURE, **_within(reply.field_confidence, name)})  # a server may give none
    values.value[name] = value
    made.sources.update({path: place.span.source() if place else NOT_LOCATED for path, place in places.items()})
    if place := places.get(name):
        values.value[name], values.text[name] = place.value, place.span.text  # as it is printed


def _place(value: Any, target: Target, reading: Reading) -> Candidate | None:
    """Of several, the one that the field's captions favour."""
    pool = reading.pools.get(target.name) if target in reading.targets else None
    favoured = (
        item for item in (pool.candidates if pool else ()) if item.value is not None and item.key == key_of(value)
    )
    return next(itertools.chain(favoured, located(value, target, reading.document, reading.date_order)), None)


def _within(details: Mapping[str, Any] | None, name: str) -> dict[str, Any]:
    return {path: item for path, item in (details or {}).items() if is_within(path, name)}
