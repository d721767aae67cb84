"""Finds the output's rows that the command's input now has under another key, and gives them that key.

Otherwise a folder that is reached through a link, a Parquet row that has moved, a URL that was signed again or an
edited row of a list would be answered and written a second time. Keys and signatures are stored as hashes
to save memory.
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


class _KeyCells(NamedTuple):
    """The cells of an output row that a renaming changes."""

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
        identity, current, unmatched = self.table.identity, set[int](), dict[str, _KeyCells]()
        for row in self._rows([self.table.key, "path", VERSION]):
            if identity.is_current(row, is_other_source):
                current.add(hash(row[self.table.key]))
            else:
                unmatched[row[self.table.key]] = _KeyCells(row[self.table.key], row["path"], row[VERSION])
        keys, occupied = len(current) + len(unmatched), set(map(hash, unmatched))
        renamed, edited = self._match(unmatched, identity.rows(lambda key: hash(key) not in current, self.access))
        # If a different list shares only images with the output, its rows are new questions and not edits.
        if not self.appending and (current or renamed or not is_other_source):
            renamed.update({unmatched.pop(key).key: cells for key, cells in edited.items()})
        taken = {cells.key for cells in renamed.values()}
        displaced = {key: _with_spare_key(cells) for key, cells in unmatched.items() if key in taken}
        gone = [cells for key, cells in unmatched.items() if key in taken or not identity.has(key)]
        names = [cells.path or cells.key for cells in itertools.islice(gone or unmatched.values(), EXAMPLES)]
        overlap = Overlap(keys, len(gone), lambda: names, len(unmatched) - len(gone) if is_other_source else 0)
        return Renaming(overlap, functools.partial(self._apply, renamed, displaced, occupied))

    def _match(
        self, unmatched: dict[str, _KeyCells], new_rows: Iterator[Row]
    ) -> tuple[dict[str, _KeyCells], dict[str, _KeyCells]]:
        """Match input rows that have new keys to output rows, and return two maps from an old key to its new cells.

        The first is for unchanged rows, which are removed from `unmatched`. The second is for rows that have the
        same image but edited cells.
        """
        if not unmatched or (first := next(new_rows, None)) is None:
            return {}, {}
        identity, key_name = self.table.identity, self.table.key
        by_signature, by_image = defaultdict[int, list[str]](list), dict[int, str | None]()
        for row in self._rows([*self.table.columns, VERSION]):
            key, image = row[key_name], identity.image(row)
            for signature in identity.signatures(row) if key in unmatched else ():
                by_signature[hash(signature)].append(key)
            if image and by_image.setdefault(hash(image), key) != key:
                by_image[hash(image)] = None  # several rows share it, so it identifies none of them
        same, edited, uses = dict[str, _KeyCells](), dict[int, _KeyCells](), Counter[int]()
        for row in itertools.chain([first], new_rows):
            uses[image := hash(identity.image(row))] += 1
            if old := _pop_first(
                unmatched, [by_signature.get(hash(signature), []) for signature in identity.signatures(row)]
            ):
                same[old.key] = _KeyCells(row[key_name], row["path"], identity.version(old.version, row))
            elif by_image.get(image):
                edited[image] = _KeyCells(row[key_name], row["path"], edited_version(row[VERSION]))
        unique = {by_image[image] or "": cells for image, cells in edited.items() if uses[image] == 1}
        return same, {key: cells for key, cells in unique.items() if key in unmatched}

    def _rows(self, names: list[str]) -> Iterator[Row]:
        store = storage.open_location(self.parts)[0]
        for path in storage.open_dataset(self.parts).files:
            yield from storage.file_rows(store, path, self.schema, names)

    def _apply(self, renamed: dict[str, _KeyCells], displaced: dict[str, _KeyCells], occupied: set[int]) -> int:
        """Rename in two passes, so that no key is there twice: a row whose new key is in use gets a spare first."""
        waiting = {key: cells for key, cells in renamed.items() if cells.key != key and hash(cells.key) in occupied}
        spare = {key: _with_spare_key(cells) for key, cells in waiting.items()}
        self._rewrite({**renamed, **displaced, **spare})
        self._rewrite({spare[key].key: cells for key, cells in waiting.items()})
        return sum(key != cells.key for key, cells in renamed.items())

    def _rewrite(self, changes: Mapping[str, _KeyCells]) -> None:
        """All of a key's rows are in one file, so the files can be replaced one at a time."""
        store, key = storage.open_location(self.parts)[0], self.table.key
        for path in storage.open_dataset(self.parts).files if changes else ():
            names = [key, "path", VERSION]
            olds = (tuple(row[name] for name in names) for row in storage.file_rows(store, path, self.schema, names))
            found = [new if (new := changes.get(old[0])) != old else None for old in olds]
            if not any(found):
                continue
            rows = storage.read_file(store, path, self.schema)
            for at, name in enumerate(names):
                cells = (new[at] if new else old for new, old in zip(found, rows[name].to_pylist(), strict=True))
                rows = rows.set_column(self.schema.get_field_index(name), name, pa.array(cells, pa.string()))
            storage.replace_file(store, path, rows)


def _pop_first(unmatched: dict[str, _KeyCells], candidates: list[list[str]]) -> _KeyCells | None:
    for keys in candidates:
        while keys:
            if old := unmatched.pop(keys.pop(), None):
                return old
    return None


def _with_spare_key(cells: _KeyCells) -> _KeyCells:
    """The cells with a random key that no input has."""
    return cells._replace(key=f"{cells.key}{DISPLACED}{secrets.token_hex(4)}")
