"""What the command reads. The same reader runs in-process and on Spark's executors."""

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
FORMER = "_former"  # a list row's id, or a table row's hash, as format 2 had it. That took in a URL's signature.
DISPLACED = "~"  # in the key of an output's row, once another row has taken its place in a Parquet file
Row = Mapping[str, Any]


class Split(ABC):
    """A part of the input that can be read by itself, anywhere."""

    @abstractmethod
    def rows(self, access: Access) -> Iterator[Row]:
        """Each has the table's columns, IMAGE, PROMPT and VERSION."""

    def keys(self, key: str, access: Access) -> Iterator[tuple[str, str | None]]:
        """Each row's key and version, without reading an image."""
        return ((row[key], row[VERSION]) for row in self.rows(access))


class Identity(ABC):
    """Recognises a row of the output among the input's, when its key has changed. See jobs/recognition.py.

    `marks` and `image` take a row of either.
    """

    @abstractmethod
    def has(self, key: str) -> bool:
        """False only if the input has no such key. It reads nothing."""

    def holds(self, row: Row, is_other_source: bool) -> bool:
        """Whether the key of an output's row surely still stands for it. It has only its key, `path` and VERSION."""
        return self.has(row["path"])

    @abstractmethod
    def rows(self, is_new: Callable[[str], bool], access: Access) -> Iterator[Row]:
        """The input's rows with such keys, read lazily."""

    @abstractmethod
    def marks(self, row: Row) -> Sequence[Hashable]:
        """Two rows that share one of these have the same image and cells."""

    def image(self, row: Row) -> Hashable | None:
        """What tells its image from others, if a row's other cells can be edited."""
        return None

    def version(self, old: str | None, row: Row) -> str | None:
        """What the version of an old row becomes, now that it is known to be this one of the input."""
        return old


@dataclass(frozen=True)
class Table:
    key: str
    columns: Sequence[str]  # those that are written out, all strings
    count: int
    splits: Sequence[Split]
    identity: Identity
    sources: Sequence[str | None] = ()  # the input's columns of images and of prompts
    # Or "binary"; "struct" or "structs" for `image_struct` or a list of them; "pixels" for Spark's image struct.
    image_type: str = "string"
    json_columns: Sequence[str] = ()  # those whose text is a JSON array
    location: str | None = None  # of a list or a table, to which its rows' ids are relative
    roots: Sequence[str] = ()  # where the rows' paths may be read
    skipped: Sequence[str] = ()
    unlisted: Sequence[str] = ()  # folders that could not be read, so that the input may be incomplete
    archives: Sequence[str] = ()  # that a listing found, and whose images are not among these rows
    has_documents: bool = True  # false if every image is known to be one page

    @property
    def has_files(self) -> bool:
        return self.image_type != "pixels"


def image_struct(data: bytes | None, path: str | None, offset: int | None = None) -> Row:
    """As Hugging Face's datasets store an image, and with its place if the path leads into a tar."""
    return {"bytes": data, "path": path, TAR_OFFSET: offset}


def any_documents(names: Iterable[str]) -> bool:
    single = tuple(set(formats.EXTENSIONS) - set(formats.PAGED_EXTENSIONS))
    return not all(name.lower().endswith(single) for name in names)
