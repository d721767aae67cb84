"""Finds the row of a Parquet table that an id from format 1 stands for."""

from __future__ import annotations

import functools
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence

from sparkvlm.images.sources import origin_of
from sparkvlm.jobs.inputs.row_groups import ColumnRoles, RowGroups
from sparkvlm.jobs.inputs.table import Row
from sparkvlm.questions.cells import cell_to_text


class IdMigration:
    """Format 1 could name a file by only the end of its path. The row's partition and its text cells tell the rest."""

    def __init__(self, layout: ColumnRoles, splits: Sequence[RowGroups], text_columns: Sequence[str]) -> None:
        self._layout, self._text_columns = layout, text_columns
        self._splits: dict[str, dict[str, list[RowGroups]]] = defaultdict(lambda: defaultdict(list))
        for split in splits:
            self._splits[split.file.name.rpartition("/")[2]][split.file.name].append(split)
        self._marks: dict[str, array[int]] = {}
        self._named = functools.cache(self._files_named)
        self._partitions = sorted({key for split in splits for key in split.file.partition} & {*layout.others.values()})
        self._shown = {source: name for name, source in layout.others.items()}

    def __call__(self, row: Row) -> str | None:
        ending, _, index = row["row_id"].rpartition(":")
        named = self._named(ending, tuple(row.get(self._shown[name]) for name in self._partitions))
        if named in ([], [ending]):
            return row["row_id"]
        mark = [self._mark(row)]
        found = [name for name in named if self._marks_of(name)[int(index) : int(index) + 1].tolist() == mark]
        if len(found) > 1 or (not found and ending in named):
            return None
        return f"{found[0] if found else ending}:{index}"

    def _files_named(self, ending: str, cells: tuple[str | None, ...]) -> list[str]:
        files = (splits[0].file for splits in self._splits[ending.rpartition("/")[2]].values())
        return [
            file.name
            for file in files
            if f"/{file.path}".endswith(f"/{ending}")
            and all(_same(file.partition.get(name), text) for name, text in zip(self._partitions, cells, strict=True))
        ]

    def _marks_of(self, name: str) -> array[int]:
        if name not in self._marks:
            splits = self._splits[name.rpartition("/")[2]][name]
            self._marks[name] = array("q", (self._mark(row) for split in splits for row in split.cells(images=False)))
        return self._marks[name]

    def _mark(self, row: Row) -> int:
        """Of the cells that every release spelt alike. So a path counts only by its last name, up to any query."""
        path = re.split("[?#]", origin_of(row.get("path") or ""))[0]
        name = "" if path.startswith(("data:", "(inline")) else path.rpartition("/")[2].rpartition("@")[2][:200]
        return hash((name, *map(row.get, self._text_columns)))


def _same(value: object, text: str | None) -> bool:
    """Spark and Arrow read a folder such as `price=1.50` as different types."""
    try:
        return cell_to_text(value) == text or float(str(value)) == float(str(text))
    except ValueError:
        return False
