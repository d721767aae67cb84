"""Reads a Parquet file's rows, a few at a time, however large its row groups are."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from sparkvlm.images import sources
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.listed import with_lookups
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Row, Split, image_struct
from sparkvlm.jobs.queries import UNSEEN
from sparkvlm.jobs.storage import open_location
from sparkvlm.questions.cells import spell

_BATCH_ROWS = 16
_SPLIT_BYTES = 128 << 20


@dataclass(frozen=True)
class Layout:
    location: str
    image: str
    image_type: str  # as a `Table` has it
    path: str | None
    prompt: str | None
    others: Mapping[str, str]  # output names to the table's

    @property
    def names_files(self) -> bool:
        return self.image == self.path


@dataclass(frozen=True)
class _File:
    path: str
    name: str  # from the table's root
    version: str
    partition: Mapping[str, Any]


@dataclass(frozen=True)
class RowGroups(Split):
    layout: Layout
    file: _File
    groups: Sequence[int]
    indices: range  # of their rows in the file
    lacks_bytes: bool  # whether a row may name a file in place of holding it

    def keys(self, key: str, access: sources.Access) -> Iterator[tuple[str, str | None]]:
        if self.lacks_bytes:
            return super().keys(key, access)
        return ((f"{self.file.name}:{index}", self.file.version) for index in self.indices)

    def rows(self, access: sources.Access) -> Iterator[Row]:
        def versioned(row: Row) -> Row:
            """A table of paths may be written anew each night, and only its changed rows are redone."""
            if not (files := _files_named(row[IMAGE], self.layout)):
                return row
            versions = [sources.version_of(file, access) for file in files]
            cells = digest(json.dumps({**row, VERSION: None})) if self.layout.names_files else row[VERSION]
            known = " ".join(filter(None, [cells, *versions]))
            return {**row, VERSION: cells + UNSEEN if None in versions else known}

        return with_lookups(versioned, self.cells()) if self.lacks_bytes else self.cells()

    def cells(self, images: bool = True) -> Iterator[Row]:
        layout = self.layout
        for index, cells in zip(self.indices, self._read(images), strict=False):
            image = cells.get(layout.image)
            path = spell(cells.get(layout.path) if layout.path else _own_path(image))
            yield {
                "row_id": f"{self.file.name}:{index}",
                "path": path and sources.origin_of(path),
                **{shown: _text(cells.get(source)) for shown, source in layout.others.items()},
                IMAGE: _in_shape(image, layout.image_type),
                PROMPT: spell(cells.get(layout.prompt or "")),
                VERSION: self.file.version,
            }

    def _read(self, images: bool) -> Iterator[dict[str, Any]]:
        layout = self.layout
        image = layout.image if images or (layout.path is None and layout.image_type != "binary") else None
        with open_location(layout.location)[0].open_input_file(self.file.path) as source:
            file = _opened(source)
            present = file.schema_arrow.names
            if layout.image not in present:
                raise ValueError(f"{self.file.path} has no column {layout.image!r}. Move it out of the table.")
            wanted = {*layout.others.values(), layout.path, layout.prompt, image}
            if not (names := [name for name in present if name in wanted]):
                yield from (dict(self.file.partition) for _ in self.indices)
                return
            for batch in file.iter_batches(_BATCH_ROWS, self.groups, names, use_threads=False):
                for values in zip(*map(_values, batch.columns), strict=True):
                    yield {**dict(zip(batch.schema.names, values, strict=True)), **self.file.partition}


def splits_of(layout: Layout, fragment: ds.ParquetFileFragment) -> list[RowGroups]:
    store, root = open_location(layout.location)
    info = store.get_file_info(fragment.path)
    name = info.base_name if fragment.path == root else fragment.path.removeprefix(root.rstrip("/") + "/")
    partition = ds.get_partition_keys(fragment.partition_expression)
    file = _File(fragment.path, name, sources.file_version(info.size, info.mtime_ns), partition)
    with store.open_input_file(fragment.path) as source:
        metadata = pq.read_metadata(source)
    splits, groups, start, end, size = [], [], 0, 0, 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        groups.append(number)
        end, size = end + group.num_rows, size + group.total_byte_size
        if size >= _SPLIT_BYTES or number == metadata.num_row_groups - 1:
            splits.append(RowGroups(layout, file, groups, range(start, end), _lacks_bytes(layout, metadata, groups)))
            groups, start, size = [], end, 0
    return splits


def first_cells(fragment: ds.ParquetFileFragment, column: str) -> list[Any]:
    """Those of a few rows that are not null."""
    with fragment.filesystem.open_input_file(fragment.path) as source:
        batch = next(_opened(source).iter_batches(_BATCH_ROWS, columns=[column], use_threads=False), None)
        return [] if batch is None or not batch.num_columns else batch[0].drop_null().to_pylist()


def _opened(source: pa.NativeFile) -> pq.ParquetFile:
    return pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")


def _lacks_bytes(layout: Layout, metadata: pq.FileMetaData, groups: Sequence[int]) -> bool:
    if layout.image_type not in ("struct", "structs"):
        return layout.names_files
    schema = metadata.schema
    leaves = [
        at
        for at, leaf in enumerate(map(schema.column, range(len(schema))))
        if leaf.path.startswith(f"{layout.image}.")
        and leaf.physical_type == "BYTE_ARRAY"
        and leaf.logical_type.type != "STRING"
    ]
    counts = [metadata.row_group(group).column(at).statistics for group in groups for at in leaves]
    return not (counts and all(item is not None and item.has_null_count and not item.null_count for item in counts))


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_float32(column.type):  # as numpy's, which keep their width
        return list(column.to_numpy(zero_copy_only=False))
    return column.to_pylist()


def _own_path(image: Any) -> str | None:
    if isinstance(image, list):
        return next(filter(None, map(_own_path, image)), None)
    if isinstance(image, dict):
        return image.get("origin", image.get("path"))
    return image if isinstance(image, str) else None


def _in_shape(image: Any, image_type: str) -> Any:
    """An empty list becomes null, or the model would answer about no image."""
    if image_type == "structs":
        return [_in_shape(item, "struct") for item in image] if image else None
    if image_type != "struct":
        return image
    if isinstance(image, dict):
        return image_struct(image.get("bytes"), image.get("path"))
    return image_struct(None, image) if isinstance(image, str) else image_struct(image, None)


def _files_named(image: Any, layout: Layout) -> list[str]:
    if layout.names_files:
        return [image or ""]
    structs = image if isinstance(image, list) else [image]
    return [item["path"] for item in structs if item and item["bytes"] is None and item["path"]]


def _text(value: object) -> str | None:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) if isinstance(value, list) else spell(value)
