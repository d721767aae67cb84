"""Parquet through pyarrow, on this machine or in an object store."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs

from sparkvlm.images import sources


def open_location(location: str) -> tuple[fs.FileSystem, str]:
    """The path has forward slashes on Windows too, as the paths that pyarrow lists do."""
    if sources.is_uri(location):
        return sources.open_store(location)
    return fs.LocalFileSystem(), os.path.abspath(location).replace(os.sep, "/")


def open_dataset(location: str) -> ds.Dataset:
    store, path = open_location(location)
    return ds.dataset(path, format="parquet", partitioning="hive", filesystem=store)


def files_in(location: str) -> list[str]:
    """The paths in its store of a Parquet folder's files. There are none if the folder does not exist."""
    try:
        return open_dataset(location).files
    except FileNotFoundError:
        return []


def column_names(location: str) -> list[str]:
    """Those of a Parquet folder. There are none if it does not exist, or cannot be read."""
    try:
        return open_dataset(location).schema.names
    except (OSError, pa.ArrowInvalid):
        return []


def batches(dataset: ds.Dataset, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Read one file at a time, since a scan of the whole dataset reads far ahead and holds it in memory."""
    for fragment in dataset.get_fragments():
        yield from fragment.to_batches(schema=dataset.schema, columns=columns, batch_size=4096, batch_readahead=1)


def rows_of(batch: Any) -> Iterator[dict[str, Any]]:
    """The rows of an Arrow batch or table, with maps as dicts."""
    maps = [item.name for item in batch.schema if pa.types.is_map(item.type)]
    for row in batch.to_pylist():
        yield {**row, **{name: dict(row[name]) for name in maps if row[name] is not None}}


class ArrowFolder:
    """A `journal.Folder` that uses pyarrow's file systems."""

    def __init__(self, location: str) -> None:
        self.store, self._root = open_location(location)

    def path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}"

    def exists(self, path: str) -> bool:
        return self.store.get_file_info(self.path(path)).type != fs.FileType.NotFound

    def read(self, path: str) -> bytes:
        with self.store.open_input_stream(self.path(path)) as file:
            return file.read()

    def write(self, path: str, data: bytes) -> None:
        self.store.create_dir(posixpath.dirname(self.path(path)))
        with self.store.open_output_stream(self.path(path)) as file:
            file.write(data)

    def replace(self, source: str, target: str) -> None:
        self.store.create_dir(posixpath.dirname(self.path(target)))
        _move(self.store, self.path(source), self.path(target))

    def delete(self, path: str) -> None:
        kind = self.store.get_file_info(self.path(path)).type
        if kind == fs.FileType.Directory:
            self.store.delete_dir(self.path(path))
        elif kind == fs.FileType.File:
            _delete_checksum(self.store, self.path(path))
            self.store.delete_file(self.path(path))


def file_batches(store: fs.FileSystem, path: str, schema: pa.Schema) -> Iterator[pa.Table]:
    """Read only the schema's columns. One that the file lacks is null."""
    with store.open_input_file(path) as source:
        file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us")
        for batch in file.iter_batches(
            4096, columns=[name for name in schema.names if name in file.schema_arrow.names]
        ):
            yield cast_to_schema(pa.Table.from_batches([batch]), schema)


def file_rows(store: fs.FileSystem, path: str, schema: pa.Schema, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    wanted = pa.schema(map(schema.field, dict.fromkeys(names)))
    return (row for batch in file_batches(store, path, wanted) for row in batch.to_pylist())


def read_file(store: fs.FileSystem, path: str, schema: pa.Schema) -> pa.Table:
    with store.open_input_file(path) as source:
        return cast_to_schema(pq.ParquetFile(source, coerce_int96_timestamp_unit="us").read(), schema)


def write_file(store: fs.FileSystem, path: str, table: pa.Table) -> None:
    pq.write_table(table, path, filesystem=store, row_group_size=65_536)


def replace_file(store: fs.FileSystem, path: str, table: pa.Table) -> None:
    """Replace a file so that readers see either the old or the new one. An empty table deletes it."""
    if not len(table):
        _delete_checksum(store, path)
        store.delete_file(path)
        return
    folder, name = posixpath.split(path)
    write_file(store, partial := f"{folder}/.{name}.partial", table)
    _move(store, partial, path)


def _move(store: fs.FileSystem, source: str, target: str) -> None:
    if isinstance(store, fs.LocalFileSystem):  # or a power cut could leave an empty file in the old one's place
        with open(source, "r+b") as file:
            os.fsync(file.fileno())
    _delete_checksum(store, target)
    store.move(source, target)


def _delete_checksum(store: fs.FileSystem, path: str) -> None:
    """Hadoop would check a new file of that name against the old file's .crc, and refuse to read it."""
    folder, name = posixpath.split(path)
    with contextlib.suppress(FileNotFoundError):
        store.delete_file(f"{folder}/.{name}.crc")


def cast_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast a table from any runner or release to the schema. Missing columns are null, and extra ones stay."""
    known = [
        table[item.name].cast(item.type) if item.name in table.column_names else pa.nulls(len(table), item.type)
        for item in schema
    ]
    others = {name: table[name] for name in table.column_names if name not in schema.names}
    return pa.table({**dict(zip(schema.names, known, strict=True)), **others})
