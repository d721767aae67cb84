"""Gives the rows that the command wrote in format 1 the keys that they have now."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from sparkvlm.jobs import storage
from sparkvlm.jobs.columns import FINGERPRINT, PAGE
from sparkvlm.jobs.fingerprint import is_format_1
from sparkvlm.jobs.inputs.table import Table


def migrate_keys(parts: str, table: Table, schema: pa.Schema) -> None:
    """A row that could have several keys is removed, as are rows that share one. The job then answers those keys."""
    store, files = storage.open_location(parts)[0], storage.open_dataset(parts).files
    claims = Counter(
        hash((new, page)) for path in files for old, new, page in _keys(store, path, table) if new not in (old, None)
    )
    for path in files:
        found = list(_keys(store, path, table))
        in_file = Counter((new, page) for _, new, page in found)
        keys = [
            None if (claims[hash((new, page))] if new != old else in_file[new, page]) > 1 else new
            for old, new, page in found
        ]
        if keys != [old for old, _, _ in found]:
            rows, column = storage.read_file(store, path, schema), pa.array(keys, pa.string())
            rows = rows.set_column(schema.get_field_index(table.key), table.key, column)
            storage.replace_file(store, path, rows.filter(column.is_valid()))


def _keys(store: fs.FileSystem, path: str, table: Table) -> Iterator[tuple[str, str | None, int | None]]:
    """Each row's key as it stands, its key now, and its page."""
    assert table.migration is not None
    with store.open_input_file(path) as source:
        for batch in pq.ParquetFile(source).iter_batches(columns=[*table.columns, PAGE, FINGERPRINT]):
            for row in batch.to_pylist():
                yield (
                    row[table.key],
                    table.migration(row) if is_format_1(row[FINGERPRINT]) else row[table.key],
                    row[PAGE],
                )
