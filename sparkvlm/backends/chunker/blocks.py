"""A document's sections, whose paragraphs and tables are joined where they cross a page."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from sparkvlm.backends.chunker.pages import HEADINGS, Element, Place
from sparkvlm.backends.chunker.running import MARKED

_ASIDES = ("footnote", *MARKED)  # which a paragraph or a table may go on past
_FLOATS = ("caption", "picture", "table")  # which a paragraph may go on past too
_PROSE = ("text", "paragraph", "list_item", "reference")
_ENDED = re.compile(r"[.!?:\u3002\uff01\uff1f\u061f\u0964][\"'\u201d\u2019)\]]*(\^\w+|\[[\d, ]+\])?$")
_WORD = re.compile(r"\w+(?:-\w+)*")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3000-\u9fff\uff00-\uffef]")  # Thai, Lao, Chinese and Japanese
_LINE_OF_WORDS = 8
_LONGEST_HEADER = 120  # characters in a cell; a longer one is prose


@dataclass
class Block:
    """A paragraph, a list item, a table or the like. It has an element for each page that it is on."""

    elements: list[Element]

    @property
    def kind(self) -> str:
        return self.elements[0].kind


@dataclass
class Section:
    headings: Sequence[str]
    blocks: list[Block] = field(default_factory=list)


def joined(pages: Iterable[tuple[int, Sequence[Element]]]) -> list[Block]:
    """From each page's number and elements. Nothing is joined across a page that is not among them."""
    blocks, unfinished, previous = list[Block](), list[Block](), None
    for number, elements in pages:
        on_page = [Block([element]) for element in elements]
        for skipped, goes_on in ((_ASIDES, _table_goes_on), ((*_ASIDES, *_FLOATS), _paragraph_goes_on)):
            last = next((block for block in reversed(unfinished) if block.kind not in skipped), None)
            at = next((at for at, block in enumerate(on_page) if block.kind not in skipped), None)
            if previous == number - 1 and last and at is not None and goes_on(last, on_page[at].elements[0]):
                last.elements += on_page[at].elements
                on_page[at] = last
        blocks += [block for block in on_page if len(block.elements) == 1]
        unfinished, previous = on_page, number
    return blocks


def sections(blocks: Sequence[Block], is_heading: Callable[[str], bool]) -> Iterator[Section]:
    """A heading with nothing under it is text, so that it is not lost. So is one that fails `is_heading`."""
    heads = [block.elements[0] if block.kind in HEADINGS else None for block in blocks]
    heads = [head if head and is_heading(head.text) else None for head in heads]
    path, placed = list[Element](), []
    for at, (block, head) in enumerate(zip(blocks, heads, strict=True)):
        if head:
            while path and path[-1].level >= head.level:
                path.pop()
            if at + 1 < len(blocks) and ((following := heads[at + 1]) is None or following.level > head.level):
                path.append(head)
                continue
        placed.append((tuple(path), block))
    for headings, group in itertools.groupby(placed, lambda item: item[0]):
        yield Section([heading.text for heading in headings], [block for _, block in group])


def words_in(blocks: Iterable[Block]) -> Counter[str]:
    return Counter(word for block in blocks for item in block.elements for word in _WORD.findall(item.text.casefold()))


def paragraph_parts(block: Block, words: Counter[str]) -> list[tuple[str, Place]]:
    """Each page's part of the text, so that they need nothing between them. `words` are the document's."""
    texts = [element.text for element in block.elements]
    for at, (before, after) in enumerate(itertools.pairwise(texts.copy())):
        if before.endswith(("-", "\xad")) and before[-2:-1].isalpha() and (start := _WORD.match(after)):
            texts[at] = before if _keeps_hyphen(before, start[0], words) else before[:-1]
        elif not (_UNSPACED.match(before[-1]) and _UNSPACED.match(after)):
            texts[at] = before + " "
    return [(text, element.place) for text, element in zip(texts, block.elements, strict=True)]


def table_parts(block: Block) -> tuple[Sequence[Sequence[str]], list[tuple[Sequence[str], Place]]]:
    """The rows of a table's header, and its other rows. A header that a later page prints again is left out."""
    first = block.elements[0].rows
    header, body = first[: _header_rows(first)], []
    for element in block.elements:
        repeated = len(header) if element.rows[: len(header)] == header else 0
        body += [(row, element.place) for row in element.rows[repeated:]]
    return header, body


def _header_rows(rows: Sequence[Sequence[str]]) -> int:
    """The parser does not mark a header. One whose cells span columns, and so are repeated, has a second row."""
    if any(len(cell) > _LONGEST_HEADER for cell in rows[0]):
        return 0
    spans = any(cell and cell == beside for cell, beside in itertools.pairwise(rows[0]))
    return 2 if spans and len(rows) > 2 else 1


def _keeps_hyphen(before: str, second: str, words: Counter[str]) -> bool:
    """Whether the hyphen at a page's end is the word's own, going by how the rest of the document spells."""
    first, rest = _WORD.findall(before[-100:])[-1].casefold(), second.casefold()
    if before[-1] != "-" or first + rest in words:
        return False
    return f"{first}-{rest}" in words or not second[0].islower() or min(words[first], words[rest]) > 1


def _paragraph_goes_on(block: Block, after: Element) -> bool:
    before, start = block.elements[-1].text, after.text[0]
    if block.kind not in _PROSE or after.kind not in ("text", "paragraph") or _ENDED.search(before[-50:]):
        return False
    if start.islower() or before.endswith((",", "\xad")):
        return True
    # A name or a number may begin the page, but a short line, such as a signature, is complete without a full stop.
    is_long = len(before.split()) >= _LINE_OF_WORDS or len(_UNSPACED.findall(before)) >= 2 * _LINE_OF_WORDS
    return is_long and (before[-1].isalpha() or before[-1] == "-")


def _table_goes_on(block: Block, after: Element) -> bool:
    first, before = block.elements[0], block.elements[-1]
    if not (first.rows and after.rows) or after.text or len(first.rows[0]) != len(after.rows[0]):
        return False
    if after.rows[0] == first.rows[0]:
        return True
    # A row of words under a row with figures is another table's header.
    is_header = _has_digit(before.rows[-1]) and not _has_digit(after.rows[0])
    return not is_header and (before.place.bottom or 0) > 2 / 3 and (after.place.top or 0) < 1 / 3


def _has_digit(row: Sequence[str]) -> bool:
    return any(map(str.isdigit, "".join(row)))
