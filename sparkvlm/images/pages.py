"""Splits a stream of sources into pages in two steps, `locate` and `render`, with one document open at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images.documents import Document, Page
from sparkvlm.images.reader import Reader, origin_in

FETCHES_AT_ONCE = 8


@dataclass(frozen=True)
class PageRecord:
    """One page of a source, or the error that reading it gave. A photo counts as one page.

    After `locate`, the record of a document's first page has the whole file as `data`, and the others have none.
    """

    origin: str | None = None
    number: int | None = None
    data: bytes | None = None
    error_kind: str | None = None
    error: str | None = None
    page: Page | None = None

    @property
    def source(self) -> object:
        """What to pass to a backend as the row's image."""
        return RowError(self.error_kind, self.error or "") if self.error_kind else self.page or self.data


def locate(reader: Reader, rows: Iterable[Sequence[object]]) -> Iterator[list[PageRecord]]:
    """Fetch each row's sources, several rows in parallel, and list their pages."""

    def pages(source: object) -> list[PageRecord]:
        origin = origin_in(source)
        try:
            data = reader.read(source)
            first, *later = reader.document(data).pages
        except RowError as error:
            return [PageRecord(origin, error_kind=error.kind, error=error.message)]
        return [PageRecord(origin, first, data), *(PageRecord(origin, number) for number in later)]

    return map_ahead(lambda row: [page for source in row for page in pages(source)], rows, FETCHES_AT_ONCE)


def render(reader: Reader, records: Iterable[PageRecord], as_png: bool = False) -> Iterator[PageRecord]:
    """Render each located page into `page` or, for Spark, into `data` as a PNG. A photo keeps its file as `data`."""
    document: Document | None = None
    for record in records:
        if (number := record.number) is not None:
            document = document if record.data is None else reader.document(record.data)
            assert document is not None, "a document's pages were separated before they were rendered"
            try:
                if document.needs_rendering and as_png:
                    record = replace(record, data=document.encoded(number))
                elif document.needs_rendering:
                    record = replace(record, data=None, page=document.page(number))
            except RowError as error:
                record = replace(record, data=None, error_kind=error.kind, error=error.message)
        yield record
