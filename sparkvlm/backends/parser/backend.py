"""Picks each page's route, and asks the model about those that need it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.backends.descriptor import Backend
from sparkvlm.backends.parser import doctags, ink, markdown, soundness, tables
from sparkvlm.backends.parser.ink import Ink
from sparkvlm.backends.parser.layout import blocks_of, lines_of, with_pictures
from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead, map_grouped
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.images import lettering
from sparkvlm.images.page_text import Box, Word
from sparkvlm.images.picture import Picture
from sparkvlm.images.reader import Reader
from sparkvlm.tasks.parse import Parse, ParsedPage
from sparkvlm.tasks.questions import GenerateWithLogprobs

_PROMPT = "Convert this page to docling."
_AHEAD = 2


def model_task(task: Parse) -> GenerateWithLogprobs:
    shared = {name: value for name, value in vars(task).items() if name in GenerateWithLogprobs.declared()}
    return GenerateWithLogprobs(**shared, prompt=_PROMPT, keep_special_tokens=True, on_loop="stop")


@dataclass(frozen=True)
class _Unread:
    """A page that needs the model, and what its reading will be checked against."""

    picture: Picture
    ink: Ink
    printed: Sequence[Word]


@dataclass(frozen=True)
class ParserBackend:
    load: Callable[[], Backend]  # called only if a page needs the model

    def answer(self, requests: Iterable[Request], task: Parse) -> Iterator[list[Result]]:
        reader, asking = task.reader, model_task(task)

        def routed(request: Request) -> tuple[Result | _Unread, list[Request]]:
            try:
                found = self._without_model(request, reader, task.text_layer)
            except RowError as error:
                return failure(error), []
            return found, [Request(None, images_of(request))] if isinstance(found, _Unread) else []

        rows = map_ahead(routed, requests, _AHEAD)
        for found, sent in map_grouped(lambda some: self.load().answer(some, asking), rows):
            yield [self._read(sent[0][0], found, asking) if isinstance(found, _Unread) else found]

    def _without_model(self, request: Request, reader: Reader, mode: str) -> Result | _Unread:
        picture = reader.one_page(images_of(request))
        page = picture.reduced(lettering.LONGEST_SIDE)
        text = None if mode == "never" else picture.own_text(page)
        if text and text.words:
            lines = lines_of(text.words, aspect := page.width / page.height)
            rest = ink.without(page, (word.box for word in text.words))
            if (sound := soundness.is_sound(text, lines, page, rest)) or mode == "always":
                lines = [
                    line.bulleted() if ink.mark_before(rest, line.box, line.size) == "bullet" else line
                    for line in lines
                ]
                elements = doctags.elements_of(with_pictures(blocks_of(lines, aspect), text.pictures))
                return _parsed(Result(finish_reason="stop", confidence=float(sound)), elements, "text_layer")
        if (marks := Ink.of(page)).is_blank and not (text and text.words):
            return _parsed(Result(finish_reason="stop", confidence=1.0), [], "blank")
        return _Unread(picture, marks, text.words if text and soundness.has_true_words(text) else [])

    def _read(self, result: Result, page: _Unread, task: GenerateWithLogprobs) -> Result:
        if result.error:
            return result
        readings, confidences = [result], []

        def read_parts(boxes: Sequence[Box]) -> list[Result]:
            try:
                image = page.picture.rgb()
            except RowError:  # the page's own reading then stands
                return []
            spans = (box.within((image.height - 1, image.width - 1)) for box in boxes)
            parts = (image.crop((across.start, down.start, across.stop, down.stop)) for down, across in spans)
            found = [reading for (reading,) in self.load().answer((Request(None, [part]) for part in parts), task)]
            readings.extend(found)
            return found

        elements = doctags.elements_in(result.text, result.finish_reason)
        is_whole = result.finish_reason == "stop" and not _has_unread_print(page.picture, elements)
        if page.ink.is_sparse:  # with little or nothing to read, the model makes text up
            there = [item for item in elements if not (box := doctags.box_of(item)) or page.ink.is_marked(box)]
            elements, is_whole = there, is_whole and there == elements
        for at, element in enumerate(elements):
            if element.startswith(tables.TABLE):
                table = tables.checked(element, result, page.printed, read_parts)
                elements[at] = table.element
                confidences.append(table.confidence)
        whole = replace(
            result,
            confidence=min([result.confidence or 0.0, *confidences]) if is_whole else 0.0,
            token_ids=[token for reading in readings for token in reading.token_ids],
            prompt_tokens=sum(reading.prompt_tokens for reading in readings),
        )
        return _parsed(whole, elements, "model", confidences)


def _has_unread_print(picture: Picture, elements: Sequence[str]) -> bool:
    boxes = (box.widened(0.008) for element in elements for box in doctags.boxes_in(element))
    try:
        return bool(lettering.find_print(ink.without(picture.reduced(lettering.LONGEST_SIDE), boxes)))
    except RowError:  # short of memory, so it is not known
        return True


def _parsed(result: Result, elements: Sequence[str], route: str, confidences: Sequence[float] = ()) -> Result:
    """`confidences` are the tables'."""
    page = ParsedPage(route=route, **markdown.columns_of(elements, confidences))
    return replace(result, text=page.markdown, payload=page)
