"""Finds the output's rows that the command's input now has under another key, and gives them that key.

Otherwise a folder that is reached through a link, a renamed Parquet file, a URL that was signed again or an edited
row of a list would be answered and written a second time.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvlm.images.sources import Access
from sparkvlm.jobs import storage
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.table import Identity, Row, Table
from sparkvlm.jobs.job import EXAMPLES, Overlap, Renaming
from sparkvlm.jobs.versions import EDITED


class _Cells(NamedTuple):
    """Those of a row that a renaming sets."""

    key: str
    path: str | None
    version: str | None


def renaming(parts: str, table: Table, schema: pa.Schema, access: Access) -> Renaming:
    identity, known, gone = table.identity, set[int](), dict[str, _Cells]()
    for row in _rows(parts, schema, [table.key, "path", VERSION]):
        known.add(hash(key := row[table.key]))
        if not identity.has(key):
            gone[key] = _Cells(key, row["path"], row[VERSION])
    renamed = _matched(parts, table, schema, gone, identity.rows(lambda key: hash(key) not in known, access))
    left = [cells.path or key for key, cells in itertools.islice(gone.items(), EXAMPLES)]
    return Renaming(
        Overlap(len(known), len(gone), lambda: left), functools.partial(_apply, parts, table, schema, renamed)
    )


def _matched(
    parts: str, table: Table, schema: pa.Schema, gone: dict[str, _Cells], new_rows: Iterator[Row]
) -> dict[str, _Cells]:
    """The new cells of old keys, which are taken out of `gone`. Marks are held as their hashes, to save memory."""
    if not gone or (first := next(new_rows, None)) is None:
        return {}
    identity: Identity = table.identity
    by_mark, by_image = defaultdict[int, list[str]](list), dict[int, str | None]()
    for row in _rows(parts, schema, [*table.columns, VERSION]):
        key, image = row[table.key], identity.image(row)
        for mark in identity.marks(row) if key in gone else ():
            by_mark[hash(mark)].append(key)
        if image and by_image.setdefault(hash(image), key) != key:
            by_image[hash(image)] = None  # several rows share it, so it tells none of them
    renamed, edited, uses = dict[str, _Cells](), dict[int, _Cells](), Counter[int]()
    for row in itertools.chain([first], new_rows):
        image = hash(identity.image(row))
        uses[image] += 1
        if old := _taken(gone, [by_mark.get(hash(mark), []) for mark in identity.marks(row)]):
            renamed[old.key] = _Cells(row[table.key], row["path"], identity.version(old.version, row))
        elif by_image.get(image):
            edited[image] = _Cells(row[table.key], row["path"], EDITED)
    for image, cells in edited.items():
        if uses[image] == 1 and (old := gone.pop(by_image[image] or "", None)):
            renamed[old.key] = cells
    return renamed


def _taken(gone: dict[str, _Cells], candidates: list[list[str]]) -> _Cells | None:
    for keys in candidates:
        while keys:
            if old := gone.pop(keys.pop(), None):
                return old
    return None


def _rows(parts: str, schema: pa.Schema, names: list[str]) -> Iterator[Row]:
    store, wanted = storage.open_location(parts)[0], pa.schema(map(schema.field, dict.fromkeys(names)))
    for path in storage.open_dataset(parts).files:
        for batch in storage.file_batches(store, path, wanted):
            yield from batch.to_pylist()


def _apply(parts: str, table: Table, schema: pa.Schema, renamed: Mapping[str, _Cells]) -> int:
    """A key's rows lie in one file, so each file can be replaced by itself."""
    store = storage.open_location(parts)[0]
    for path in storage.open_dataset(parts).files if renamed else ():
        with store.open_input_file(path) as source:
            keys = pq.ParquetFile(source).read([table.key])[0].to_pylist()
        if not any(key in renamed for key in keys):
            continue
        rows = storage.read_file(store, path, schema)
        for at, name in enumerate([table.key, "path", VERSION]):
            cells = (
                renamed[key][at] if key in renamed else old
                for key, old in zip(keys, rows[name].to_pylist(), strict=True)
            )
            rows = rows.set_column(schema.get_field_index(name), name, pa.array(cells, pa.string()))
        storage.replace_file(store, path, rows)
    return len(renamed)
