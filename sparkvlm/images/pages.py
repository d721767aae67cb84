"""Turns a stream of sources into a stream of single images, holding one document at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images.documents import Document
from sparkvlm.images.reader import Reader, origin_in

FETCHES_AT_ONCE = 8


@dataclass(frozen=True)
class Page:
    """An image file, or the reason there is none.

    Until rendered, a document's first page holds the whole file and its later pages hold nothing.
    """

    origin: str | None = None
    number: int | None = None
    data: bytes | None = None
    error_kind: str | None = None
    error: str | None = None

    @property
    def source(self) -> object:
        return RowError(self.error_kind, self.error or "") if self.error_kind else self.data


def locate(reader: Reader, rows: Iterable[Sequence[object]]) -> Iterator[list[Page]]:
    """Fetch each row's sources, some rows ahead, and list their pages."""

    def pages(source: object) -> list[Page]:
        origin = origin_in(source)
        try:
            data = reader.read(source)
            first, *later = reader.document(data).pages
        except RowError as error:
            return [Page(origin, error_kind=error.kind, error=error.message)]
        return [Page(origin, first, data), *(Page(origin, number) for number in later)]

    return map_ahead(lambda row: [page for source in row for page in pages(source)], rows, FETCHES_AT_ONCE)


def render(reader: Reader, pages: Iterable[Page]) -> Iterator[Page]:
    """Render what `locate` listed, in its order."""
    document: Document | None = None
    for page in pages:
        if page.number is not None:
            document = document if page.data is None else reader.document(page.data)
            assert document is not None, "a document's pages were separated before they were rendered"
            try:
                page = replace(page, data=document.encoded(page.number))
            except RowError as error:
                page = replace(page, data=None, error_kind=error.kind, error=error.message)
        yield page
