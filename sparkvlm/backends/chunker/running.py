"""Finds a document's running headers and footers. In doubt a line is kept, since it may be real content."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from sparkvlm.backends.chunker.pages import HEADINGS, Element

MARKED = ("page_header", "page_footer")
_MARGIN, _MARKED_MARGIN = 0.15, 0.3  # how far from the top or the bottom a line may reach, as a share of the page
_OUTERMOST = 3  # the most elements in a margin that can be running lines
_DRIFT = 0.02  # of a running line's height on the page, as in a scan
_LINE, _LONGEST = 150, 300  # characters in a line of small print, and in an unmarked running element
_FRONT_MATTER = 50  # the most pages by which a printed number may be off, in a line that has other text too
_NUMBER = re.compile(r"(?<![\d.,])\d{1,5}(?![.,]?\d)")
_PAGE_NUMBER = re.compile(r"[-\u2013\u2014 ]*(page )?(\d{1,3}|[ivx]{1,6})( ?(/|of) ?\d{1,4})?[-\u2013\u2014 ]*", re.I)


def running_lines(pages: Sequence[Sequence[Element]]) -> set[Element]:
    """`pages` are those that have text."""
    alike, running = defaultdict[Hashable, list[Element]](list), set[Element]()
    for element in (element for page in pages for element in _at_edges(page)):
        if element.kind in MARKED and _PAGE_NUMBER.fullmatch(element.text):
            running.add(element)
        for signature in _signatures(element):
            alike[signature].append(element)
    # Odd and even pages can have different headers, each on a little under half of them.
    many = max(3, len(pages) / 3)
    for lines in alike.values():
        if _page_count(lines) < 2:
            continue
        marked = [line for line in lines if line.kind in MARKED]
        running.update(marked)
        middle = sorted(line.place.top or 0 for line in lines)[len(lines) // 2]
        level = [line for line in lines if abs((line.place.top or 0) - middle) <= _DRIFT]
        count = _page_count(level)
        is_numbered = count == len(pages) and lines[0].text != lines[-1].text
        if count >= many or is_numbered or _page_count(marked) >= 2:
            running.update(line for line in level if line.kind not in HEADINGS)
        if count > max(2, len(pages) / 2) or _page_count(marked) >= 2:
            # The first may be the document's title, which the later pages repeat.
            running.update(line for line in level if line.kind in HEADINGS and line is not lines[0])
    if len(running) == sum(map(len, pages)):
        return set()
    return running - _letterhead(line for page in pages for line in page if line in running)


def _letterhead(running: Iterable[Element]) -> set[Element]:
    """The first copy of a header or footer that is longer than a line. It states facts, such as a bank account."""
    margins, first, seen = defaultdict[Hashable, list[Element]](list), list[Element](), set[Hashable]()
    for line in running:
        margins[line.place.page, _is_header(line)].append(line)
    for lines in margins.values():
        for line in lines if sum(len(line.text) for line in lines) > _LINE else ():
            if not _PAGE_NUMBER.fullmatch(line.text):
                signatures = set(_signatures(line))
                first += [line] if signatures.isdisjoint(seen) else []
                seen |= signatures
    return set(first)


def _is_header(line: Element) -> bool:
    return _from_top(line) < _from_bottom(line)


def _at_edges(page: Sequence[Element]) -> Iterator[Element]:
    lines = [element for element in page if not element.rows and len(element.text) <= _LONGEST]
    unmarked = [line for line in lines if line.kind not in MARKED]
    for depth in _from_top, _from_bottom:
        yield from sorted((line for line in unmarked if depth(line) <= _MARGIN), key=depth)[:_OUTERMOST]
    for line in (element for element in page if element.kind in MARKED):
        # A stamp along the side reaches the middle of the page.
        beside = (line.place.right or 1) <= _MARGIN or (line.place.left or 0) >= 1 - _MARGIN
        if line.place.top is None or beside or min(_from_top(line), _from_bottom(line)) <= _MARKED_MARGIN:
            yield line


def _from_top(line: Element) -> float:
    return 1 if line.place.bottom is None else line.place.bottom


def _from_bottom(line: Element) -> float:
    return 1 - (line.place.top or 0)


def _signatures(line: Element) -> Iterator[Hashable]:
    """Two lines share one if they are equal, or differ only in a number that counts the pages."""
    text, edge = " ".join(line.text.casefold().split()), _is_header(line)
    yield edge, text
    if line.kind in HEADINGS or len(text) > _LONGEST:  # Chapter 1 and Chapter 2 are different headings
        return
    for number in _NUMBER.finditer(text):
        before, after = text[: number.start()], text[number.end() :]
        offset = int(number[0]) - line.place.page
        if line.kind in MARKED or abs(offset) <= _FRONT_MATTER or not any(map(str.isalpha, before + after)):
            yield edge, before, offset, after


def _page_count(lines: Sequence[Element]) -> int:
    return len({line.place.page for line in lines})
