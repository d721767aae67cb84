"""Finds the output's rows that the command's input now has under another key, and gives them that key.

Otherwise a folder that is reached through a link, a Parquet row that has moved, a URL that was signed again or an
edited row of a list would be answered and written a second time. Keys and marks are held as hashes, to save memory.
"""

from __future__ import annotations

import functools
import itertools
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from sparkvlm.images.sources import Access
from sparkvlm.jobs import format_1, storage
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.jobs.inputs.table import DISPLACED, Row, Table
from sparkvlm.jobs.job import EXAMPLES, Overlap, Renaming
from sparkvlm.jobs.versions import edited_version


class _Cells(NamedTuple):
    """Those of a row that a renaming sets."""

    key: str
    path: str | None
    version: str | None


@dataclass(frozen=True)
class Recognition:
    parts: str
    table: Table
    schema: pa.Schema
    access: Access
    appending: bool

    def __call__(self, fingerprint: RunFingerprint, stored: Collection[str | None]) -> Renaming:
        """`stored` are the output's fingerprints. Format 1's keys are rewritten at once; the rest waits for `apply`."""
        format_1.migrate_keys(self.parts, self.table, self.schema, stored)
        is_other_source = fingerprint.has_other_source(stored)
        identity, held, loose = self.table.identity, set[int](), dict[str, _Cells]()
        for row in self._rows([self.table.key, "path", VERSION]):
            if identity.holds(row, is_other_source):
                held.add(hash(row[self.table.key]))
            else:
                loose[row[self.table.key]] = _Cells(row[self.table.key], row["path"], row[VERSION])
        keys, occupied = len(held) + len(loose), set(map(hash, loose))
        renamed, edited = self._matched(loose, identity.rows(lambda key: hash(key) not in held, self.access))
        # Another list that has nothing but images in common with the output asks something new about them.
        if not self.appending and (held or renamed or not is_other_source):
            renamed.update({loose.pop(key).key: cells for key, cells in edited.items()})
        taken = {cells.key for cells in renamed.values()}
        displaced = {key: _aside(cells) for key, cells in loose.items() if key in taken}
        gone = [cells for key, cells in loose.items() if key in taken or not identity.has(key)]
        names = [cells.path or cells.key for cells in itertools.islice(gone or loose.values(), EXAMPLES)]
        overlap = Overlap(keys, len(gone), lambda: names, len(loose) - len(gone) if is_other_source else 0)
        return Renaming(overlap, functools.partial(self._apply, renamed, displaced, occupied))

    def _matched(
        self, loose: dict[str, _Cells], new_rows: Iterator[Row]
    ) -> tuple[dict[str, _Cells], dict[str, _Cells]]:
        """New cells for the rows that are the same, which are taken out of `loose`, and for the edited ones."""
        if not loose or (first := next(new_rows, None)) is None:
            return {}, {}
        identity, key_name = self.table.identity, self.table.key
        by_mark, by_image = defaultdict[int, list[str]](list), dict[int, str | None]()
        for row in self._rows([*self.table.columns, VERSION]):
            key, image = row[key_name], identity.image(row)
            for mark in identity.marks(row) if key in loose else ():
                by_mark[hash(mark)].append(key)
            if image and by_image.setdefault(hash(image), key) != key:
                by_image[hash(image)] = None  # several rows share it, so it tells none of them
        same, edited, uses = dict[str, _Cells](), dict[int, _Cells](), Counter[int]()
        for row in itertools.chain([first], new_rows):
            uses[image := hash(identity.image(row))] += 1
            if old := _taken(loose, [by_mark.get(hash(mark), []) for mark in identity.marks(row)]):
                same[old.key] = _Cells(row[key_name], row["path"], identity.version(old.version, row))
            elif by_image.get(image):
                edited[image] = _Cells(row[key_name], row["path"], edited_version(row[VERSION]))
        alone = {by_image[image] or "": cells for image, cells in edited.items() if uses[image] == 1}
        return same, {key: cells for key, cells in alone.items() if key in loose}

    def _rows(self, names: list[str]) -> Iterator[Row]:
        store, wanted = storage.open_location(self.parts)[0], pa.schema(map(self.schema.field, dict.fromkeys(names)))
        for path in storage.open_dataset(self.parts).files:
            for batch in storage.file_batches(store, path, wanted):
                yield from batch.to_pylist()

    def _apply(self, renamed: dict[str, _Cells], displaced: dict[str, _Cells], occupied: set[int]) -> int:
        """A row that takes another's key waits under a spare one until that is free, so that no key is there twice."""
        waiting = {key: cells for key, cells in renamed.items() if cells.key != key and hash(cells.key) in occupied}
        aside = {key: _aside(cells) for key, cells in waiting.items()}
        self._set({**renamed, **displaced, **aside})
        self._set({aside[key].key: cells for key, cells in waiting.items()})
        return sum(key != cells.key for key, cells in renamed.items())

    def _set(self, changes: Mapping[str, _Cells]) -> None:
        """A key's rows lie in one file, so each file can be replaced by itself."""
        store, key = storage.open_location(self.parts)[0], self.table.key
        for path in storage.open_dataset(self.parts).files if changes else ():
            names = [key, "path", VERSION]
            batches = storage.file_batches(store, path, pa.schema(map(self.schema.field, dict.fromkeys(names))))
            olds = (tuple(map(row.get, names)) for batch in batches for row in batch.to_pylist())
            found = [new if (new := changes.get(old[0])) != old else None for old in olds]
            if not any(found):
                continue
            rows = storage.read_file(store, path, self.schema)
            for at, name in enumerate(names):
                cells = (new[at] if new else old for new, old in zip(found, rows[name].to_pylist(), strict=True))
                rows = rows.set_column(self.schema.get_field_index(name), name, pa.array(cells, pa.string()))
            storage.replace_file(store, path, rows)


def _taken(loose: dict[str, _Cells], candidates: list[list[str]]) -> _Cells | None:
    for keys in candidates:
        while keys:
            if old := loose.pop(keys.pop(), None):
                return old
    return None


def _aside(cells: _Cells) -> _Cells:
    """Under a key that no input has."""
    return cells._replace(key=f"{cells.key}{DISPLACED}{secrets.token_hex(4)}")
