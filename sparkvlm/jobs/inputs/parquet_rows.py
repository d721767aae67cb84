"""Recognises a Parquet table's row in another file: one that was renamed, compacted or written again."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from sparkvlm.images.sources import Access
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.identities import real_path
from sparkvlm.jobs.inputs.row_groups import Layout, RowGroups
from sparkvlm.jobs.inputs.table import IMAGE, Identity, Row
from sparkvlm.jobs.versions import EDITED, NOTE


class ParquetIdentity(Identity):
    """A version's first word is that of the row's Parquet file or, in a table of paths, a hash of its id and cells."""

    def __init__(self, layout: Layout, splits: Sequence[RowGroups]) -> None:
        self._layout, self._splits = layout, defaultdict[str, list[RowGroups]](list)
        for split in splits:
            self._splits[split.file.name].append(split)

    def has(self, key: str) -> bool:
        name, _, place = key.rpartition(":")
        index = int(place) if place.isdecimal() else -1
        return any(index in split.indices and index not in split.deleted for split in self._splits.get(name, ()))

    def rows(self, is_new: Callable[[str], bool], access: Access) -> Iterator[Row]:
        splits = (split for some in self._splits.values() for split in some if any(map(is_new, split.ids())))
        return (row for split in splits for row in split.rows(access) if is_new(row["row_id"]))

    def marks(self, row: Row) -> Sequence[Hashable]:
        cells, image = tuple(map(row.get, self._layout.others)), self.image(row)
        if self._layout.names_files:
            return [(image, cells)] if image else []
        # Before format 3, a version had no hash of the image. The same place in a file of that size and time will do.
        place = (_first_word(row[VERSION]), row["row_id"].rpartition(":")[2])
        by_place = row[VERSION] and (IMAGE in row or not image)
        return [(mark, row["path"], cells) for mark in (image, by_place and place) if mark]

    def image(self, row: Row) -> Hashable | None:
        return real_path(row["path"]) if self._layout.names_files else (row[VERSION] or "").partition(NOTE)[2] or None

    def version(self, old: str | None, row: Row) -> str | None:
        if old in (None, EDITED):
            return old
        return _first_word(row[VERSION]) + re.sub(r"^\S*", "", old or "")


def _first_word(version: str | None) -> str:
    return (version or "").partition(" ")[0]
