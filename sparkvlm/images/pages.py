"""Splits a stream of sources into pages in two steps, `locate` and `render`, with one document open at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkvlm.core.errors import RowError
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images.documents import Document, Page
from sparkvlm.images.memory import CompressedImage
from sparkvlm.images.picture import Frame
from sparkvlm.images.reader import Reader, origin_in
from sparkvlm.images.video.file import VideoFile, changed
from sparkvlm.images.video.video import Video

FETCHES_AT_ONCE = 8


@dataclass(frozen=True)
class PageRecord:
    """One page of a source, or the error that reading it gave. A photo counts as one page.

    After `locate`, the record of a document's first page has the whole file as `data`, and the others have none.
    That of a video that is left where it is has its `reference` instead.
    """

    origin: str | None = None
    number: int | None = None
    data: bytes | None = None
    error_kind: str | None = None
    error: str | None = None
    page: Page | None = None
    reference: str | None = None
    # As in `Frame`, and None for what is no frame.
    seconds: float | None = None
    duration: float | None = None
    frame_number: int | None = None

    @property
    def frame(self) -> Frame:
        return Frame(self.seconds or 0.0, self.duration or 0.0, int(self.frame_number or 1))

    def failed(self, error: RowError) -> PageRecord:
        return replace(self, data=None, reference=None, error_kind=error.kind, error=error.message)

    @property
    def source(self) -> object:
        """What to pass to a backend as the row's image."""
        return RowError(self.error_kind, self.error or "") if self.error_kind else self.page or self.data


def locate(reader: Reader, rows: Iterable[Sequence[object]]) -> Iterator[list[PageRecord]]:
    """Fetch each row's sources, several rows in parallel, and list their pages."""

    def pages(source: object) -> list[PageRecord]:
        origin = origin_in(source)
        try:
            if isinstance(data := reader.read(source), VideoFile):
                return _frames(reader, data, origin)
            first, *later = reader.document(data).pages
        except RowError as error:
            return [PageRecord(origin, error_kind=error.kind, error=error.message)]
        return [PageRecord(origin, first, data), *(PageRecord(origin, number) for number in later)]

    return map_ahead(lambda row: [page for source in row for page in pages(source)], rows, FETCHES_AT_ONCE)


def _frames(reader: Reader, file: VideoFile, origin: str | None) -> list[PageRecord]:
    first, *later = (
        PageRecord(origin, page, seconds=frame.seconds, duration=frame.duration, frame_number=frame.number)
        for page, frame in Video(file, reader.paging, reader.limits).frames.items()
    )
    return [replace(first, data=file.data, reference=file.reference), *later]


def render(reader: Reader, records: Iterable[PageRecord], as_png: bool = False) -> Iterator[PageRecord]:
    """Render each located page into `page` or, for Spark, into `data` as a PNG. A photo keeps its file as `data`."""
    videos = 0

    def video_of(record: PageRecord) -> int | None:
        nonlocal videos
        videos += bool(record.data or record.reference)
        return None if record.seconds is None else videos

    for video, some in itertools.groupby(records, video_of):
        yield from (_rendered if video is None else _decoded)(reader, some, as_png)


def _decoded(reader: Reader, located: Iterable[PageRecord], as_png: bool) -> Iterator[PageRecord]:
    """One video's frames, in one pass over it."""
    records = list(located)
    try:
        if not isinstance(file := reader.read(records[0].data or records[0].reference), VideoFile):
            raise changed()
        images = Video(file, reader.paging, reader.limits).images([record.frame.seconds for record in records])
    except RowError as error:
        images = itertools.repeat(error, len(records))
    for record, image in zip(records, images, strict=True):
        if isinstance(image, RowError):
            yield record.failed(image)
        elif as_png:
            yield replace(record, data=record.frame.as_png(image), reference=None)
        else:
            page = Page(CompressedImage.of(image), record.number or 1, frame=record.frame)
            yield replace(record, data=None, reference=None, page=page)


def _rendered(reader: Reader, records: Iterable[PageRecord], as_png: bool) -> Iterator[PageRecord]:
    document: Document | None = None
    for record in records:
        if (number := record.number) is not None:
            document = document if record.data is None else Document(record.data, reader.paging, reader.limits)
            assert document is not None, "a document's pages were separated before they were rendered"
            try:
                if document.needs_rendering and as_png:
                    record = replace(record, data=document.encoded(number))
                elif document.needs_rendering:
                    record = replace(record, data=None, page=document.page(number))
            except RowError as error:
                record = record.failed(error)
        yield record
