"""Recognises a row of a folder, an archive or a list after its key has changed."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from sparkvlm.images import archives, sources
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.listed import ListedSplit, versioned, with_lookups
from sparkvlm.jobs.inputs.table import FORMAT_2_ID, Row, RowIdentity, Split
from sparkvlm.jobs.versions import IMAGE_HASH

_SCHEMES = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "abfs": "abfss"}


def real_path(path: str | None) -> str | None:
    """A file's canonical path or URI, or None for an inline image."""
    if not path or path == sources.INLINE:
        return None
    if sources.is_uri(path):
        return re.sub(r"^\w+", lambda scheme: _SCHEMES.get(scheme[0], scheme[0]), path)
    return os.path.realpath(path) if os.path.isabs(path) and "\0" not in path else path


@dataclass(frozen=True)
class FileIdentity(RowIdentity):
    """Identifies a file by its real path. Size and time are not enough, since different files can share them."""

    splits: Sequence[ListedSplit]
    key: str = "path"

    @functools.cached_property
    def _keys(self) -> set[int]:
        return {hash(row[self.key]) for split in self.splits for row in split.listed()}

    def has(self, key: str) -> bool:
        return hash(key) in self._keys

    def rows(self, is_new: Callable[[str], bool], access: sources.Access) -> Iterator[Row]:
        return (row for split in self.splits for row in split.listed() if is_new(row[self.key]))

    def signatures(self, row: Row) -> Sequence[Hashable]:
        return [real_path(row["path"])]


@dataclass(frozen=True)
class ListIdentity(FileIdentity):
    cells: Sequence[str] = ()  # the names of the list's other columns

    @functools.cached_property
    def _paths(self) -> set[int]:
        return {hash((row[self.key], row["path"])) for split in self.splits for row in split.listed()}

    def is_current(self, row: Row, is_other_source: bool) -> bool:
        return hash((row[self.key], row["path"])) in self._paths

    def rows(self, is_new: Callable[[str], bool], access: sources.Access) -> Iterator[Row]:
        return with_lookups(functools.partial(versioned, access), super().rows(is_new, access))

    def signatures(self, row: Row) -> Sequence[Hashable]:
        """An id is not enough without the version: in another folder's list, the same relative path is another file."""
        image, row_id = self.image(row), row.get(FORMAT_2_ID) or row[self.key]
        return [(row_id, row[VERSION]), *[(image, *map(row.get, self.cells))] * bool(image)]

    def image(self, row: Row) -> Hashable | None:
        return real_path(row["path"]) or (row[VERSION] or "").partition(IMAGE_HASH)[2] or None


@dataclass(frozen=True)
class ArchiveIdentity(RowIdentity):
    splits: dict[str, Split]  # by the archive's path

    def has(self, key: str) -> bool:
        return any(archive in self.splits for archive, _ in archives.ways_to_split(key))

    def rows(self, is_new: Callable[[str], bool], access: sources.Access) -> Iterator[Row]:
        keys = (pair for split in self.splits.values() for pair in split.keys("path", access))
        return ({"path": key, VERSION: version} for key, version in keys if is_new(key))

    def signatures(self, row: Row) -> Sequence[Hashable]:
        return [real_path(row["path"])]
