"""Repairs a model's DocTags, and turns them into blocks. docling-core drops markup that it does not expect."""

from __future__ import annotations

import functools
import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from PIL import Image

from sparkvlm.images.page_text import Box
from sparkvlm.layout.blocks import Block
from sparkvlm.questions.loops import without_loop

_LESS_THAN = "\ufdd0"  # stands for a `<` that begins no tag; it is a noncharacter
_LOCATIONS = 500  # along a side of the page
_BOX_TAGS = re.compile(r"<loc_(\d{1,9})>" * 4)
_TAG = re.compile(r"(</?[\w#+ -]{1,40}>)")
_NUMBERED = re.compile(r"</?(loc|key|value|link|rec)_\d+>|<_[^<>]+_>")
_TEXTS = {
    *("text", "title", "page_header", "page_footer", "formula", "code", "caption", "footnote", "list_item"),
    *("checkbox_selected", "checkbox_unselected", *(f"section_header_level_{level}" for level in range(1, 7))),
}
_LISTS, _FLOATS = {"ordered_list", "unordered_list"}, {"otsl", "picture", "chart"}
_AS_TEXT = re.compile(r"(</?)(?:paragraph|references?|smiles|key_\d+|value_\d+)>")
_AS_TABLE = re.compile(
    r"<(chart|document_index)>((?:<loc_\d+>)*)(?:<\w+>)??(<(?:\wcel|ched)>.*?)(?:</\1>|$)", re.DOTALL
)
_WRAPPERS = re.compile(r"</?(?:doctag|form|group|inline|key_value_region|document_index|page_break|link_\d+)>")


def elements_in(doctags: str, finish_reason: str) -> list[str]:
    """Split DocTags into top-level elements, closing open tags and dropping duplicates."""
    if finish_reason != "stop":
        doctags = re.sub(r"</?\w*$", "", without_loop(doctags))
    doctags = _AS_TABLE.sub(r"<otsl>\2\3</otsl>", doctags)
    doctags = _WRAPPERS.sub("", _AS_TEXT.sub(r"\1text>", doctags))
    elements = list(map(_with_fixed_cells, _balanced(_parts(_BOX_TAGS.sub(_normalised_box, doctags)))))
    # Elements with the same text and the same box are duplicates.
    placed = {element if "<loc_" in element else at: element for at, element in enumerate(elements)}
    return list(placed.values())


def blocks_in(elements: Sequence[str], confidences: Iterable[float] = ()) -> list[Block]:
    """From whole elements. `confidences` are those of the tables among them."""
    doc, confidences = _docling(), iter(confidences)
    # Boxes are scaled by the image's size, and without an image some are dropped. Pictures are cut from it.
    page = Image.new("1", (_LOCATIONS, _LOCATIONS))
    tagged = doc.DocTagsDocument.from_doctags_and_image_pairs(["".join(elements)], [page])
    document, blocks = doc.DoclingDocument.load_from_doctags(tagged), []
    layers = {doc.ContentLayer.BODY, doc.ContentLayer.FURNITURE}
    for item, _ in document.iterate_items(included_content_layers=layers, traverse_pictures=True):
        box = Box(*(getattr(item.prov[0].bbox, side) / _LOCATIONS for side in "ltrb")) if item.prov else None
        text, marker = getattr(item, "text", "").replace(_LESS_THAN, "<"), getattr(item, "marker", "")
        block = Block(item.label.value, text, box, level=getattr(item, "level", 0), marker=marker)
        if block.kind == "table":
            rows = [[cell.text.replace(_LESS_THAN, "<") for cell in row] for row in item.data.grid]
            block = replace(block, rows=rows, confidence=next(confidences, 1.0))
        blocks.append(block)
    return blocks


def moved(element: str, band: Box) -> str:
    """With the boxes of a reading of that band of the page made into boxes of the whole page."""

    def on_page(places: re.Match[str]) -> str:
        left, top, right, bottom = map(int, places.groups())
        top, bottom = (round(band.top * _LOCATIONS + side * band.height) for side in (top, bottom))
        return "".join(f"<loc_{side}>" for side in (left, top, right, bottom))

    return _BOX_TAGS.sub(_normalised_box, _BOX_TAGS.sub(on_page, element))


def box_of(element: str) -> Box | None:
    found = _BOX_TAGS.search(element)
    return Box(*(int(side) / _LOCATIONS for side in found.groups())) if found else None


def check_installed() -> None:
    if importlib.util.find_spec("docling_core") is None:
        raise ValueError(
            'Parsing documents needs docling-core, on the workers too. Run: pip install "sparkvlm[documents]"'
        )


@functools.cache
def _docling() -> Any:
    check_installed()
    from docling_core.types import doc  # slow to import

    return doc


@functools.cache
def _known_tags() -> frozenset[str]:
    return frozenset(_docling().DocumentToken.get_special_tokens())


def _with_fixed_cells(element: str) -> str:
    """Make each table cell's tag, full or empty, agree with whether the cell has text."""
    if not element.startswith("<otsl>"):
        return element
    element = re.sub(r"<(?:[elux]cel)>(?=\s*[^<\s])", "<fcel>", element)
    element = re.sub(r"(<otsl>(?:<loc_\d+>)*|<nl>)(?=\s*[^<\s])", r"\g<0><fcel>", element)
    return re.sub(r"<(?:fcel|[cr]hed|srow)>(?=\s*<)", "<ecel>", element)


def _normalised_box(places: re.Match[str]) -> str:
    """Order a box's corners and give it some area, so that it can be cropped from the page."""
    sides = [min(int(side), _LOCATIONS - 1) for side in places.groups()]
    (left, right), (top, bottom) = sorted(sides[::2]), sorted(sides[1::2])
    return "".join(f"<loc_{side}>" for side in (left, top, max(right, left + 1), max(bottom, top + 1)))


def _parts(doctags: str) -> Iterator[str]:
    for part in filter(None, _TAG.split(doctags)):
        is_tag = _TAG.fullmatch(part) and (part in _known_tags() or _NUMBERED.fullmatch(part) or _name(part))
        yield part if is_tag else part.replace("<", _LESS_THAN)


def _name(part: str) -> str | None:
    """The name of the element that this tag opens or closes, or None if it is no such tag."""
    name = part.strip("</>")
    return name if part[0] == "<" and name in _TEXTS | _LISTS | _FLOATS else None


def _balanced(parts: Iterator[str]) -> Iterator[str]:
    inside: list[str] = []
    element = ""

    def close(depth: int) -> Iterator[str]:
        nonlocal element
        element += "".join(f"</{name}>" for name in reversed(inside[depth:]))
        del inside[depth:]
        if element and not inside:
            yield element
            element = ""

    def begin(name: str) -> Iterator[str]:
        nonlocal element
        outer = inside[0] if inside else None
        nests = name == "list_item" if outer in _LISTS else outer in _FLOATS and name in ("caption", "footnote")
        nests = nests and not (name == "caption" and "<caption>" in element)
        yield from close(int(nests))
        opened = ["unordered_list", name] if name == "list_item" and not nests else [name]
        element += "".join(f"<{item}>" for item in opened)
        inside.extend(opened)

    for part in parts:
        name = _name(part)
        if name and part[1] != "/":
            yield from begin(name)
        elif name:
            yield from close(inside.index(name) if name in inside else len(inside))
        elif inside and inside[-1] in _TEXTS and part[0] == "<" and not _NUMBERED.fullmatch(part):
            element += _LESS_THAN + part[1:]  # a page may well print <table> or <code>
        elif inside and inside[-1] not in _LISTS and (inside[-1] != "picture" or part[0] == "<"):
            element += part
        elif part.strip() and part[0] != "<":
            yield from begin("list_item" if inside and inside[-1] in _LISTS else "text")
            element += part
    yield from close(0)
