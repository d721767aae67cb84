"""The command's input, as a table of splits. The same code reads them in-process and on Spark's executors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sparkvlm.images import formats
from sparkvlm.images.reader import TAR_OFFSET
from sparkvlm.images.sources import Access
from sparkvlm.jobs.columns import VERSION

IMAGE, PROMPT = "_image", "_prompt"  # columns that feed the model and are not written out
FORMAT_2_ID = "_former"  # a list row's id or a table row's hash as format 2 made it, including a URL's signature
DISPLACED = "~"  # marks an output row's key after a different row has taken its position in a Parquet file
VIDEO_NOTICE = "a video; to read it, pass --fps 1"
Row = Mapping[str, Any]


class Split(ABC):
    """A part of the input that any worker can read by itself."""

    @abstractmethod
    def rows(self, access: Access) -> Iterator[Row]:
        """Each row has the table's columns, IMAGE, PROMPT and VERSION."""

    def keys(self, key: str, access: Access) -> Iterator[tuple[str, str | None]]:
        """Each row's key and version, without reading an image."""
        return ((row[key], row[VERSION]) for row in self.rows(access))


class RowIdentity(ABC):
    """Matches an output row to its input row after the row's key has changed. See jobs/recognition.py.

    `signatures` and `image` take an input row or an output row.
    """

    @abstractmethod
    def has(self, key: str) -> bool:
        """Whether the input may have this key, judged without reading a file. False is certain."""

    def is_current(self, row: Row, is_other_source: bool) -> bool:
        """Whether an output row's key certainly still means the same input row. `row` has its key, path and version."""
        return self.has(row["path"])

    @abstractmethod
    def rows(self, is_new: Callable[[str], bool], access: Access) -> Iterator[Row]:
        """The input rows whose keys pass `is_new`, read lazily."""

    @abstractmethod
    def signatures(self, row: Row) -> Sequence[Hashable]:
        """Values that identify a row. Two rows that share any one of them have the same image and cells."""

    def image(self, row: Row) -> Hashable | None:
        """A value that identifies the row's image alone, or None if this input's rows cannot be edited."""
        return None

    def version(self, old: str | None, row: Row) -> str | None:
        """The version to store for an output row, whose version was `old`, once it is matched to the input's `row`."""
        return old


@dataclass(frozen=True)
class Table:
    key: str
    columns: Sequence[str]  # the columns that are copied to the output, all strings
    count: int
    splits: Sequence[Split]
    identity: RowIdentity
    sources: Sequence[str | None] = ()  # the names of the input's image and prompt columns
    # "string" (a path or URL), "binary", "struct" (see `image_struct`), "structs" (a list of those), or "pixels"
    # (Spark's image struct).
    image_type: str = "string"
    json_columns: Sequence[str] = ()  # the columns whose text is a JSON array
    location: str | None = None  # the path of a list or a table; its row ids mean nothing in another one
    roots: Sequence[str] = ()  # the folders and URIs under which the rows' paths may be read
    skipped: Sequence[str] = ()
    unlisted: Sequence[str] = ()  # folders that could not be read, so that the input may be incomplete
    archives: Sequence[str] = ()  # archives that the listing found; their images are not among these rows
    has_documents: bool = True  # false if every image is known to be one page
    has_videos: bool = False  # whether they are read, so that the output needs a column for their frames' times

    @property
    def has_files(self) -> bool:
        return self.image_type != "pixels"


def image_struct(data: bytes | None, path: str | None, offset: int | None = None) -> Row:
    """An image as Hugging Face datasets store it, plus its byte offset if the path leads into a tar."""
    return {"bytes": data, "path": path, TAR_OFFSET: offset}


def skipped_video(name: str) -> str:
    return f"{name} ({VIDEO_NOTICE})"


def any_documents(names: Iterable[str]) -> bool:
    """Whether any of the files may have several pages, going by its extension."""
    single = tuple(set(formats.EXTENSIONS) - set(formats.PAGED_EXTENSIONS))
    return not all(name.lower().endswith(single) for name in names)
