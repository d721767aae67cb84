"""Recognises a Parquet table's row after its file was renamed, compacted or rewritten."""

from __future__ import annotations

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from sparkvlm.images.sources import INLINE, Access, is_uri
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.identities import real_path
from sparkvlm.jobs.inputs.row_groups import ColumnRoles, RowGroups
from sparkvlm.jobs.inputs.table import DISPLACED, FORMAT_2_ID, IMAGE, Row, RowIdentity
from sparkvlm.jobs.versions import EDITED, IMAGE_HASH


class ParquetIdentity(RowIdentity):
    """Relies on the words of a row's version.

    The first is the version of the row's Parquet file or, in a table of paths, a hash of the row's id and cells. The
    others are the versions of the files that the row names, and a hash of its image.
    """

    def __init__(self, roles: ColumnRoles, splits: Sequence[RowGroups]) -> None:
        self._roles, self._splits = roles, defaultdict[str, list[RowGroups]](list)
        for split in splits:
            self._splits[split.file.name].append(split)

    def has(self, key: str) -> bool:
        name, _, position = key.rpartition(":")
        index = int(position) if position.isdecimal() else -1
        return any(index in split.indices and index not in split.deleted for split in self._splits.get(name, ()))

    def is_current(self, row: Row, is_other_source: bool) -> bool:
        if not self.has(row["row_id"]):
            return False
        if row[VERSION] is None:  # without a version, the key is all there is to go by
            return True
        if self._roles.is_table_of_paths:
            may_differ = is_other_source and _is_relative(row["path"])
            return not may_differ and hash((_version_words(row)[0], row["path"])) in self._current
        return _version_words(row)[0] == self._splits[row["row_id"].rpartition(":")[0]][0].file.version

    @functools.cached_property
    def _current(self) -> set[int]:
        """A hash of each input row's cells and path, made without looking up the files that the rows name."""
        rows = (
            row for some in self._splits.values() for split in some for row in split.rows(Access(), look_up_files=False)
        )
        return {hash((_version_words(row)[0], row["path"])) for row in rows}

    def rows(self, is_new: Callable[[str], bool], access: Access) -> Iterator[Row]:
        splits = (split for some in self._splits.values() for split in some if any(map(is_new, split.ids())))
        return (row for split in splits for row in split.rows(access) if is_new(row["row_id"]))

    def signatures(self, row: Row) -> Sequence[Hashable]:
        cells, image = tuple(map(row.get, self._roles.others)), self.image(row)
        if self._roles.is_table_of_paths:
            first, *files = _version_words(row)
            own = None if first in ("", EDITED) else (row.get(FORMAT_2_ID) or first, *files)
            return [signature for signature in (own, image and (image, cells)) if signature]
        # Before format 3, a version had no hash of the image. Those rows match by index, file size and time.
        position = (_version_words(row)[0], row["row_id"].rpartition(":")[2].partition(DISPLACED)[0])
        by_position = row[VERSION] and (IMAGE in row or not image)
        return [(signature, row["path"], cells) for signature in (image, by_position and position) if signature]

    def image(self, row: Row) -> Hashable | None:
        if not self._roles.is_table_of_paths:
            return (row[VERSION] or "").partition(IMAGE_HASH)[2] or None
        path = real_path(row["path"])
        return (path, *_version_words(row)[1:]) if _is_relative(path) else path

    def version(self, old: str | None, row: Row) -> str | None:
        if old is None or old.startswith(EDITED):
            return old
        return _version_words(row)[0] + re.sub(r"^\S*", "", old)


def _is_relative(path: str | None) -> bool:
    """A relative path means another file in another table's folder, so its size and time must match too."""
    return bool(path and path != INLINE and not is_uri(path) and not os.path.isabs(path))


def _version_words(row: Row) -> list[str]:
    return (row[VERSION] or "").split(" ")
