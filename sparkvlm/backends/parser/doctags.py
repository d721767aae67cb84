"""Repairs a model's DocTags. docling-core drops any markup that it does not expect, along with its words."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from sparkvlm.backends.parser.layout import Block
from sparkvlm.backends.parser.markdown import LESS_THAN, LOCATIONS, known_tags
from sparkvlm.images.page_text import Box
from sparkvlm.questions.loops import without_loop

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


def elements_of(blocks: Iterable[Block]) -> list[str]:
    def tagged(block: Block) -> str:
        tag = "section_header_level_1" if block.kind == "heading" else block.kind
        places = "".join(f"<loc_{round(side * LOCATIONS)}>" for side in block.box)
        return f"<{tag}>{places}{block.text.replace('<', LESS_THAN)}</{tag}>"

    return elements_in("".join(map(tagged, blocks)), "stop")


def boxes_in(element: str) -> list[Box]:
    return [Box(*(int(side) / LOCATIONS for side in sides)) for sides in _BOX_TAGS.findall(element)]


def box_of(element: str) -> Box | None:
    return next(iter(boxes_in(element)), None)


def _with_fixed_cells(element: str) -> str:
    """Make each table cell's tag, full or empty, agree with whether the cell has text."""
    if not element.startswith("<otsl>"):
        return element
    element = re.sub(r"<(?:[elux]cel)>(?=\s*[^<\s])", "<fcel>", element)
    element = re.sub(r"(<otsl>(?:<loc_\d+>)*|<nl>)(?=\s*[^<\s])", r"\g<0><fcel>", element)
    return re.sub(r"<(?:fcel|[cr]hed|srow)>(?=\s*<)", "<ecel>", element)


def _normalised_box(places: re.Match[str]) -> str:
    """Order a box's corners and give it some area, so that it can be cropped from the page."""
    sides = [min(int(side), LOCATIONS - 1) for side in places.groups()]
    (left, right), (top, bottom) = sorted(sides[::2]), sorted(sides[1::2])
    return "".join(f"<loc_{side}>" for side in (left, top, max(right, left + 1), max(bottom, top + 1)))


def _parts(doctags: str) -> Iterator[str]:
    for part in filter(None, _TAG.split(doctags)):
        is_tag = _TAG.fullmatch(part) and (part in known_tags() or _NUMBERED.fullmatch(part) or _name(part))
        yield part if is_tag else part.replace("<", LESS_THAN)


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
            element += LESS_THAN + part[1:]  # a page may well print <table> or <code>
        elif inside and inside[-1] not in _LISTS and (inside[-1] != "picture" or part[0] == "<"):
            element += part
        elif part.strip() and part[0] != "<":
            yield from begin("list_item" if inside and inside[-1] in _LISTS else "text")
            element += part
    yield from close(0)
