"""Parquet through pyarrow, on this machine or in an object store."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs

from sparkvlm.images import sources


def open_location(location: str) -> tuple[fs.FileSystem, str]:
    if sources.is_uri(location):
        return sources.open_store(location)
    return fs.LocalFileSystem(), os.path.abspath(location)


def open_dataset(location: str) -> ds.Dataset:
    store, path = open_location(location)
    return ds.dataset(path, format="parquet", partitioning="hive", filesystem=store)


def batches(dataset: ds.Dataset, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    """A file at a time, since a scan of the whole dataset reads far ahead."""
    for fragment in dataset.get_fragments():
        yield from fragment.to_batches(schema=dataset.schema, columns=columns, batch_size=4096, batch_readahead=1)


def rows_of(batch: Any) -> Iterator[dict[str, Any]]:
    """From an Arrow batch or table, with its maps as dicts."""
    maps = [item.name for item in batch.schema if pa.types.is_map(item.type)]
    for row in batch.to_pylist():
        yield {**row, **{name: dict(row[name]) for name in maps if row[name] is not None}}


def replace_file(store: fs.FileSystem, path: str, table: pa.Table) -> None:
    """Readers see the old file or the new one. With no rows, it is removed."""
    folder, _, name = path.rpartition("/")
    with contextlib.suppress(FileNotFoundError):  # Hadoop would hold the new file to the old one's checksum
        store.delete_file(f"{folder}/.{name}.crc")
    if not len(table):
        store.delete_file(path)
        return
    partial = f"{folder}/.{name}.partial"
    pq.write_table(table, partial, filesystem=store, row_group_size=65_536)
    store.move(partial, path)


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With the schema's columns and types, whichever runner or release wrote it. New columns are null."""
    known = [
        table[item.name].cast(item.type) if item.name in table.column_names else pa.nulls(len(table), item.type)
        for item in schema
    ]
    others = {name: table[name] for name in table.column_names if name not in schema.names}
    return pa.table({**dict(zip(schema.names, known, strict=True)), **others})
