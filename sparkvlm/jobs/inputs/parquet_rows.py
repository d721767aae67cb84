"""Recognises a Parquet table's row in another place: its file was renamed, compacted or written again."""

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
from sparkvlm.jobs.inputs.table import DISPLACED, FORMER, IMAGE, Identity, Row
from sparkvlm.jobs.versions import EDITED, NOTE


class ParquetIdentity(Identity):
    """A version's first word is that of the row's Parquet file or, in a table of paths, a hash of its id and cells."""

    def __init__(self, roles: ColumnRoles, splits: Sequence[RowGroups]) -> None:
        self._roles, self._splits = roles, defaultdict[str, list[RowGroups]](list)
        for split in splits:
            self._splits[split.file.name].append(split)

    def has(self, key: str) -> bool:
        name, _, place = key.rpartition(":")
        index = int(place) if place.isdecimal() else -1
        return any(index in split.indices and index not in split.deleted for split in self._splits.get(name, ()))

    def holds(self, row: Row, is_other_source: bool) -> bool:
        if not self.has(row["row_id"]):
            return False
        if row[VERSION] is None:  # which says nothing of the row
            return True
        if self._roles.names_files:
            may_differ = is_other_source and _is_relative(row["path"])
            return not may_differ and hash((_words(row)[0], row["path"])) in self._current
        return _words(row)[0] == self._splits[row["row_id"].rpartition(":")[0]][0].file.version

    @functools.cached_property
    def _current(self) -> set[int]:
        """It looks at no file that a row names."""
        rows = (row for some in self._splits.values() for split in some for row in split.rows(Access(), look=False))
        return {hash((_words(row)[0], row["path"])) for row in rows}

    def rows(self, is_new: Callable[[str], bool], access: Access) -> Iterator[Row]:
        splits = (split for some in self._splits.values() for split in some if any(map(is_new, split.ids())))
        return (row for split in splits for row in split.rows(access) if is_new(row["row_id"]))

    def marks(self, row: Row) -> Sequence[Hashable]:
        cells, image = tuple(map(row.get, self._roles.others)), self.image(row)
        if self._roles.names_files:
            first, *files = _words(row)
            own = None if first in ("", EDITED) else (row.get(FORMER) or first, *files)
            return [mark for mark in (own, image and (image, cells)) if mark]
        # Before format 3, a version had no hash of the image. The same place in a file of that size and time will do.
        place = (_words(row)[0], row["row_id"].rpartition(":")[2].partition(DISPLACED)[0])
        by_place = row[VERSION] and (IMAGE in row or not image)
        return [(mark, row["path"], cells) for mark in (image, by_place and place) if mark]

    def image(self, row: Row) -> Hashable | None:
        if not self._roles.names_files:
            return (row[VERSION] or "").partition(NOTE)[2] or None
        path = real_path(row["path"])
        return (path, *_words(row)[1:]) if _is_relative(path) else path

    def version(self, old: str | None, row: Row) -> str | None:
        if old is None or old.startswith(EDITED):
            return old
        return _words(row)[0] + re.sub(r"^\S*", "", old)


def _is_relative(path: str | None) -> bool:
    """Beside another table it is another file, so its size and time count too."""
    return bool(path and path != INLINE and not is_uri(path) and not os.path.isabs(path))


def _words(row: Row) -> list[str]:
    return (row[VERSION] or "").split(" ")
