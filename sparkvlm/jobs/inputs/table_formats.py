"""Lists the files of a Parquet or Delta table. A Delta folder also has old files, so its log must be read."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from sparkvlm.images import sources
from sparkvlm.images.redaction import redact
from sparkvlm.jobs.storage import open_dataset, open_location

DELTA = "Delta"
_MARKERS = {"_delta_log": DELTA, ".hoodie": "Hudi", "metadata": "Iceberg"}
_ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")
_PHYSICAL_NAME = "delta.columnMapping.physicalName"
_REMEDY = "Read it with Spark, and pass the DataFrame to sparkvlm.write."


@dataclass(frozen=True)
class DataFile:
    path: str  # in the table's store
    partition: Mapping[str, Any]
    deleted: frozenset[int] = frozenset()  # the indices of rows that are no longer in the table


@dataclass(frozen=True)
class Snapshot:
    schema: pa.Schema
    files: Sequence[DataFile]
    stored_names: Mapping[str, str] = field(default_factory=dict)  # the files' names for columns that Delta maps


def format_of(location: str) -> str | None:
    """The name of the table format, if the location is the root of a table that has a log."""
    return _format_at(*open_location(location))


def snapshot(location: str) -> Snapshot:
    store, root = open_location(location)
    if (kind := _format_at(store, root)) == DELTA:
        return _delta(location, root.rstrip("/"))
    shown = redact(location)
    if kind:
        raise ValueError(f"{shown} is a table in the {kind} format, which the command does not read. {_REMEDY}")
    dataset = open_dataset(location)
    for folder in _possible_roots(root.rstrip("/"), dataset.files):
        if kind := _format_at(store, folder):
            remedy = f"Pass {folder} itself." if kind == DELTA else _REMEDY
            raise ValueError(f"{shown} has files of the {kind} table {folder}, which may hold deleted rows. {remedy}")
    files = [DataFile(item.path, ds.get_partition_keys(item.partition_expression)) for item in dataset.get_fragments()]
    return Snapshot(dataset.schema, files)


def _format_at(store: fs.FileSystem, folder: str) -> str | None:
    try:
        found = store.get_file_info([f"{folder.rstrip('/')}/{name}" for name in _MARKERS])
        kinds = [_MARKERS[item.base_name] for item in found if item.type == fs.FileType.Directory]
        if kinds == ["Iceberg"]:
            names = store.get_file_info(fs.FileSelector(found[-1].path))
            return kinds[0] if any(_ICEBERG_METADATA.search(item.path) for item in names) else None
    except OSError:  # a folder above the input may not be readable
        return None
    return next(iter(kinds), None)


def _possible_roots(root: str, files: Sequence[str]) -> set[str]:
    """The folders above and inside the input that could be a table's root. Partition folders are left out."""
    folders = set()
    for folder in {posixpath.dirname(path) for path in files}:
        while "=" in (name := posixpath.basename(folder)) or name == "data" or folder.startswith(f"{root}/"):
            folders.update([] if "=" in name else [folder])
            folder = posixpath.dirname(folder)
        folders.add(folder)
    return folders - {root}


def _delta(location: str, root: str) -> Snapshot:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    address = sources.uri_prefix(location) if sources.is_uri(location) else root
    try:
        table = DeltaTable(address, storage_options=dict(_storage_options(location)))
        schema, actions = pa.schema(table.schema().to_arrow()), table.get_add_actions(flatten=True)
        masks = {_file_name(row["filepath"]): row["selection_vector"] for row in _rows(table.deletion_vectors())}
    except DeltaError as error:
        raise ValueError(f"The Delta table {redact(location)} cannot be read ({error}). {_REMEDY}") from None
    stored = {item.name: item.metadata.get(_PHYSICAL_NAME, item.name) for item in table.schema().fields}
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") == "none":
        stored = {}
    partitions, files = table.metadata().partition_columns, []
    for row in _rows(actions.select(["path", *(f"partition.{name}" for name in partitions)]).to_batches()):
        if "://" in row["path"] or row["path"].startswith(("/", "file:")):
            raise ValueError(f"The Delta table {redact(location)} has files outside its folder. {_REMEDY}")
        deleted = np.flatnonzero(~np.array(masks.get(_file_name(row["path"]), []), bool)).tolist()
        partition = {name: row[f"partition.{name}"] for name in partitions}
        files.append(DataFile(f"{root}/{unquote(row['path'])}", partition, frozenset(deleted)))
    return Snapshot(schema, sorted(files, key=lambda file: file.path), stored)


def _rows(batches: Any) -> Iterator[dict[str, Any]]:
    return (row for batch in batches for row in pa.record_batch(batch).to_pylist())


def _file_name(path: str) -> str:
    """A Delta table's files have random names, so the name alone identifies one."""
    return unquote(os.path.basename(path))


def _storage_options(location: str) -> Iterator[tuple[str, str]]:
    """Translate pyarrow's options, in the query of an S3 URI, to those of deltalake."""
    options = dict(parse_qsl(urlsplit(location).query)) if sources.is_uri(location) else {}
    if region := options.get("region"):
        yield "aws_region", region
    if endpoint := options.get("endpoint_override"):
        yield "aws_endpoint", endpoint if "://" in endpoint else f"{options.get('scheme', 'https')}://{endpoint}"
        yield "allow_http", "true"
