"""Reads a Parquet file's rows, a few at a time, however large its row groups are."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvlm.images import sources
from sparkvlm.images.addresses import Addresses
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.listed import with_lookups
from sparkvlm.jobs.inputs.table import FORMAT_2_ID, IMAGE, PROMPT, Row, Split, image_struct
from sparkvlm.jobs.inputs.table_formats import DataFile
from sparkvlm.jobs.storage import open_location
from sparkvlm.jobs.versions import IMAGE_HASH, UNSEEN
from sparkvlm.questions.cells import cell_to_text

_BATCH_ROWS = 16
_SPLIT_BYTES = 128 << 20


@dataclass(frozen=True)
class ColumnRoles:
    """Which of a Parquet table's columns hold the image, its path and the prompt, and which are copied."""

    location: str
    image: str
    image_type: str  # see `Table.image_type`
    path: str | None
    prompt: str | None
    others: Mapping[str, str]  # the copied columns: from the output's name to the table's
    texts: Sequence[str]  # the output names of the string columns among `others`
    stored_names: Mapping[str, str]  # from a column's name to its name in the files, where Delta maps them

    @property
    def is_table_of_paths(self) -> bool:
        return self.image == self.path


@dataclass(frozen=True)
class _File:
    path: str
    name: str  # its path relative to the table's root
    version: str
    partition: Mapping[str, Any]


@dataclass(frozen=True)
class RowGroups(Split):
    roles: ColumnRoles
    file: _File
    groups: Sequence[int]
    indices: range  # the positions of their rows in the file
    lacks_bytes: bool  # whether some row may hold an image's path and not its bytes
    deleted: frozenset[int]  # the indices of rows that a Delta table has deleted

    @property
    def count(self) -> int:
        return len(self.indices) - len(self.deleted)

    def ids(self) -> Iterator[str]:
        return (f"{self.file.name}:{index}" for index in self.indices if index not in self.deleted)

    def keys(self, key: str, access: sources.Access) -> Iterator[tuple[str, str | None]]:
        if self.lacks_bytes:
            return super().keys(key, access)
        return ((row_id, self.file.version) for row_id in self.ids())

    def rows(self, access: sources.Access, look_up_files: bool = True) -> Iterator[Row]:
        """Without `look_up_files`, a row's version leaves out the versions of the files that it names."""
        versioned = functools.partial(self._versioned, self._addresses(), access if look_up_files else None)
        return (
            with_lookups(versioned, self.cells())
            if self.lacks_bytes and look_up_files
            else map(versioned, self.cells())
        )

    def _versioned(self, addresses: Addresses, access: sources.Access | None, row: Row) -> Row:
        """Add the version. In a table of paths it hashes the cells, so a rewrite redoes only the changed rows."""
        image, path, more = row[IMAGE], row["path"], {}
        versions = [sources.version_of(file, access) for file in _files_named(image, self.roles)] if access else []

        def of_cells(reference: str | None) -> str:
            cells = {**row, IMAGE: reference, "path": path and sources.origin_of(path), VERSION: None}
            return digest(json.dumps(cells))

        if self.roles.is_table_of_paths:
            own, image_hash = of_cells(unsigned := image and addresses.unsigned(image)), None
            more = {FORMAT_2_ID: of_cells(image)} if access and unsigned != image else {}
        else:
            own, image_hash = row[VERSION], _content_hash(image, addresses)
        version = own + UNSEEN if None in versions else " ".join(filter(None, [own, *versions]))
        version += IMAGE_HASH + image_hash if image_hash and None not in versions else ""
        return {**row, **more, "path": path and addresses.shown(path), VERSION: version}

    def _addresses(self) -> Addresses:
        rows, others = self.cells() if self.lacks_bytes else (), self.roles.others
        return Addresses((file, *map(row.get, others)) for row in rows for file in _files_named(row[IMAGE], self.roles))

    def cells(self, images: bool = True) -> Iterator[Row]:
        """The rows with their file's version, and with their `path` as it is written."""
        roles = self.roles
        with_image = images or (roles.path is None and roles.image_type != "binary")
        wanted = {*roles.others.values(), roles.path, roles.prompt, roles.image if with_image else None}
        for index, cells in zip(self.indices, self._read(wanted), strict=False):
            if index in self.deleted:
                continue
            image = cells.get(roles.image)
            yield {
                "row_id": f"{self.file.name}:{index}",
                "path": cell_to_text(cells.get(roles.path) if roles.path else _own_path(image)),
                **{shown: _text(cells.get(source)) for shown, source in roles.others.items()},
                IMAGE: _as_image_type(image, roles.image_type),
                PROMPT: cell_to_text(cells.get(roles.prompt or "")),
                VERSION: self.file.version,
            }

    def _read(self, wanted: set[str | None]) -> Iterator[dict[str, Any]]:
        roles = self.roles
        names = {roles.stored_names.get(name, name): name for name in filter(None, wanted)}
        with open_location(roles.location)[0].open_input_file(self.file.path) as source:
            file = _opened(source)
            present = file.schema_arrow.names
            if roles.stored_names.get(roles.image, roles.image) not in present:
                raise ValueError(f"{self.file.path} has no column {roles.image!r}. Move it out of the table.")
            if not (stored := [name for name in present if name in names]):
                yield from (dict(self.file.partition) for _ in self.indices)
                return
            for batch in file.iter_batches(_BATCH_ROWS, self.groups, stored, use_threads=False):
                for values in zip(*map(_values, batch.columns), strict=True):
                    yield {
                        **{names[name]: value for name, value in zip(batch.schema.names, values, strict=True)},
                        **self.file.partition,
                    }


def splits_of(roles: ColumnRoles, data: DataFile) -> list[RowGroups]:
    store, root = open_location(roles.location)
    with store.open_input_file(data.path) as source:
        metadata, info = pq.read_metadata(source), store.get_file_info(data.path)
    name = info.base_name if data.path == root else data.path.removeprefix(root.rstrip("/") + "/")
    file = _File(data.path, name, sources.file_version(info.size, info.mtime_ns), data.partition)
    splits, groups, start, end, size = [], [], 0, 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        groups.append(number)
        end, size = end + group.num_rows, size + group.total_byte_size
        if size >= _SPLIT_BYTES or number == metadata.num_row_groups - 1:
            indices, lacks_bytes = range(start, end), _lacks_bytes(roles, metadata, groups)
            splits.append(RowGroups(roles, file, groups, indices, lacks_bytes, data.deleted.intersection(indices)))
            groups, start, size = [], end, 0
    return splits


def first_cells(location: str, path: str, column: str) -> list[Any]:
    """The column's values in the file's first few rows, without nulls."""
    with open_location(location)[0].open_input_file(path) as source:
        batch = next(_opened(source).iter_batches(_BATCH_ROWS, columns=[column], use_threads=False), None)
        return [] if batch is None or not batch.num_columns else batch[0].drop_null().to_pylist()


def _content_hash(image: Any, addresses: Addresses) -> str | None:
    """A hash of a cell's bytes or pixels, or of its paths if it has neither."""
    found = hashlib.sha256()
    for item in image if isinstance(image, list) else [image]:
        data = item.get("data", item.get("bytes")) if isinstance(item, dict) else item
        data = addresses.unsigned(item["path"]).encode() if data is None and item and item.get("path") else data
        if data is None:
            return None
        found.update(hashlib.sha256(data).digest())
    return found.hexdigest()[:16]


def _opened(source: pa.NativeFile) -> pq.ParquetFile:
    return pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")


def _lacks_bytes(roles: ColumnRoles, metadata: pq.FileMetaData, groups: Sequence[int]) -> bool:
    if roles.image_type not in ("struct", "structs"):
        return roles.is_table_of_paths
    schema = metadata.schema
    leaves = [
        at
        for at, leaf in enumerate(map(schema.column, range(len(schema))))
        if leaf.path.startswith(f"{roles.image}.")
        and leaf.physical_type == "BYTE_ARRAY"
        and leaf.logical_type.type != "STRING"
    ]
    counts = [metadata.row_group(group).column(at).statistics for group in groups for at in leaves]
    return not (counts and all(item is not None and item.has_null_count and not item.null_count for item in counts))


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_float32(column.type):  # a Python float would print 0.1 as 0.10000000149
        return list(column.to_numpy(zero_copy_only=False))
    return column.to_pylist()


def _own_path(image: Any) -> str | None:
    if isinstance(image, list):
        return next(filter(None, map(_own_path, image)), None)
    if isinstance(image, dict):
        return image.get("origin", image.get("path"))
    return image if isinstance(image, str) else None


def _as_image_type(image: Any, image_type: str) -> Any:
    """Convert a cell to `image_struct`s. An empty list becomes null, or the model would be asked with no image."""
    if image_type == "structs":
        return [_as_image_type(item, "struct") for item in image] if image else None
    if image_type != "struct":
        return image
    if isinstance(image, dict):
        return image_struct(image.get("bytes"), image.get("path"))
    return image_struct(None, image) if isinstance(image, str) else image_struct(image, None)


def _files_named(image: Any, roles: ColumnRoles) -> list[str]:
    if roles.is_table_of_paths:
        return [image or ""]
    if roles.image_type not in ("struct", "structs"):
        return []
    structs = image if isinstance(image, list) else [image]
    return [item["path"] for item in structs if item and item["bytes"] is None and item["path"]]


def _text(value: object) -> str | None:
    return (
        json.dumps(value, ensure_ascii=False, separators=(",", ":")) if isinstance(value, list) else cell_to_text(value)
    )
