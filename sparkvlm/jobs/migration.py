"""Gives the rows that the command wrote in format 1 the keys that they have now."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvlm.jobs import storage
from sparkvlm.jobs.columns import STAMP
from sparkvlm.jobs.inputs.table import Table
from sparkvlm.jobs.stamp import is_format_1


def migrate_keys(parts: str, table: Table, schema: pa.Schema) -> None:
    """A row that could belong to several keys is removed, so that each of them is answered."""
    assert table.migration is not None
    store = storage.open_location(parts)[0]
    for path in storage.open_dataset(parts).files:
        with store.open_input_file(path) as source:
            file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
            keys, changed = [], False
            for batch in file.iter_batches(columns=[*table.columns, STAMP]):
                for row in batch.to_pylist():
                    keys.append(table.migration(row) if is_format_1(row[STAMP]) else row[table.key])
                    changed |= keys[-1] != row[table.key]
            if not changed:
                continue
            rows = storage.conformed(file.read(), schema)
        column = pa.array(keys, pa.string())
        rows = rows.set_column(schema.get_field_index(table.key), table.key, column)
        storage.replace_file(store, path, rows.filter(column.is_valid()))
