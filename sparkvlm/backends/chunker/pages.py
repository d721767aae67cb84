"""Reads the parser's rows: which of a table's columns they are in, and each page's elements."""

from __future__ import annotations

import html
import json
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparkvlm.core.outcome import COLLISION_PREFIX
from sparkvlm.tasks.chunk import SIDES

HEADINGS, TABLES = ("title", "section_header"), ("table", "document_index")
OUTCOME = ("finish_reason", "error", "error_kind")
_REQUIRED = ("markdown", "elements", "tables")
_FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
_HEADING, _ITEM = re.compile(r"(#+) (.*)"), re.compile(r"( *)([-*+]|\d+[.)]) (.*)")


class Place(NamedTuple):
    """A box on a page. Its sides are None if the parser gave it none."""

    page: int
    left: float | None
    top: float | None
    right: float | None
    bottom: float | None


@dataclass(frozen=True, eq=False)
class Element:
    kind: str
    text: str  # a list item's begins with its indent and marker; a table's is its caption
    place: Place
    level: int = 0  # of a heading; a title's is 0
    rows: Sequence[Sequence[str]] = ()  # of a table


def page_columns(names: Collection[str], page: str = "page", annotations: str | None = None) -> dict[str, str]:
    """Where a table that has those columns keeps each field of a page. `annotations` is the parser's output column."""

    def parsers(name: str) -> str | None:
        return next((found for found in (COLLISION_PREFIX + name, name) if found in names), None)

    found = {name: parsers(name) for name in _REQUIRED}
    if absent := [name for name, column in found.items() if column is None]:
        raise ValueError(
            f"Chunks are made from parsed pages, and this table has no column {absent[0]!r}. "
            "Pass the output of `sparkvlm parse` or DocumentParser, with all its columns."
        )
    found["confidence"] = parsers(f"{annotations}_confidence" if annotations else "confidence")
    found |= {"page": page, **{name: name for name in OUTCOME}}
    return {field: column for field, column in found.items() if column and column in names}


def document_json(key: Sequence[object], pages: Iterable[str], vectors: Mapping[str, Sequence[float]]) -> str:
    """`pages` are JSON objects with the fields of `page_columns`. `vectors` are those known, by their chunks' ids."""
    return json.dumps({"key": key, "pages": list(pages), "vectors": vectors})


def elements_of(row: Mapping[str, Any], page: int) -> list[Element]:
    """The page's elements that have text, in reading order."""
    levels, markers = _markup(row.get("markdown") or "")
    tables, found = deque(row.get("tables") or ()), []
    texts = {(item.get("text") or "").strip() for item in row["elements"]}

    def add_table(table: Mapping[str, Any]) -> None:
        caption, place = (table.get("caption") or "").strip(), _place(table, page)
        if caption and caption not in texts:
            found.append(Element("caption", caption, place))
        rows = [[" ".join((cell or "").split()) for cell in cells or ()] for cells in table.get("rows") or ()]
        if rows := list(filter(any, rows)):
            found.append(Element("table", caption, place, rows=rows))

    for item in row["elements"]:
        kind, text, level = item.get("kind") or "text", (item.get("text") or "").strip(), 0
        if kind in TABLES and tables:
            add_table(tables.popleft())
        elif text:
            if kind in HEADINGS:
                text, stated = " ".join(text.split()), levels[_letters(text)]
                level = stated.popleft() if stated else HEADINGS.index(kind)
            elif kind == "list_item":
                text = (markers[_letters(text)] or deque(["- "])).popleft() + text
            found.append(Element("text" if kind in TABLES else kind, text, _place(item, page), level))
    for table in tables:
        add_table(table)
    return found


def _markup(markdown: str) -> tuple[dict[str, deque[int]], dict[str, deque[str]]]:
    """What only the Markdown has: each heading's level, and each list item's marker. Both are found by their text."""
    levels, markers = defaultdict[str, deque[int]](deque), defaultdict[str, deque[str]](deque)
    for line in html.unescape(_FENCED.sub("", markdown)).splitlines():
        if heading := _HEADING.fullmatch(line):
            levels[_letters(heading[2])].append(len(heading[1]) - 1)
        elif item := _ITEM.fullmatch(line):
            indent, marker, text = item.groups()
            markers[_letters(text)].append(f"{indent}{marker} ")
            if marker[0].isdigit():  # the element's text may have the number too
                markers[_letters(marker + text)].append(indent)
            elif " " in text:  # a marker that Markdown lacks, such as (a), follows the bullet
                own, _, rest = text.partition(" ")
                if own.endswith((")", ".")):
                    markers[_letters(rest)].append(f"{indent}{own} ")
    return levels, markers


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))


def _place(item: Mapping[str, Any], page: int) -> Place:
    return Place(page, *map(item.get, SIDES))
