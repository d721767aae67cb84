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
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Row, Split
from sparkvlm.jobs.queries import UNSEEN
from sparkvlm.jobs.storage import open_location
from sparkvlm.questions.cells import spell

FieldPath = tuple[str, ...]  # a column, and a field of it if it is a struct
_BATCH_ROWS = 16
_SPLIT_BYTES = 128 << 20


@dataclass(frozen=True)
class Layout:
    location: str
    image: FieldPath
    path: FieldPath | None
    prompt: FieldPath | None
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

    def keys(self, key: str, access: sources.Access) -> Iterator[tuple[str, str | None]]:
        if self.layout.names_files:
            return super().keys(key, access)
        return ((f"{self.file.name}:{index}", self.file.version) for index in self.indices)

    def rows(self, access: sources.Access) -> Iterator[Row]:
        def versioned(row: Row) -> Row:
            """A table of paths may be written anew each night, and only its changed rows are redone."""
            version = sources.version_of(row[IMAGE] or "", access)
            cells = digest(json.dumps({**row, VERSION: None}))
            return {**row, VERSION: cells + UNSEEN if version is None else f"{cells} {version}".strip()}

        return with_lookups(versioned, self.cells()) if self.layout.names_files else self.cells()

    def cells(self, images: bool = True) -> Iterator[Row]:
        layout = self.layout
        for index, cells in zip(self.indices, self._read(images), strict=False):
            path = spell(_at(cells, layout.path))
            yield {
                "row_id": f"{self.file.name}:{index}",
                "path": path and sources.without_secret(sources.origin_of(path)),
                **{shown: _text(cells.get(source)) for shown, source in layout.others.items()},
                IMAGE: _at(cells, layout.image),
                PROMPT: spell(_at(cells, layout.prompt)),
                VERSION: self.file.version,
            }

    def _read(self, images: bool) -> Iterator[dict[str, Any]]:
        layout = self.layout
        fields = [path for path in (layout.image if images else None, layout.path, layout.prompt) if path]
        with open_location(layout.location)[0].open_input_file(self.file.path) as source:
            file = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")
            present = file.schema_arrow.names
            if layout.image[0] not in present:
                raise ValueError(f"{self.file.path} has no column {layout.image[0]!r}. Move it out of the table.")
            wanted = {*layout.others.values(), *(path[0] for path in fields)}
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
            splits.append(RowGroups(layout, file, groups, range(start, end)))
            groups, start, size = [], end, 0
    return splits


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_float32(column.type):  # as numpy's, which keep their width
        return list(column.to_numpy(zero_copy_only=False))
    return column.to_pylist()


def _at(cells: Any, path: FieldPath | None) -> Any:
    for part in path or ():
        cells = None if cells is None else cells.get(part)
    return cells if path else None


def _text(value: object) -> str | None:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")) if isinstance(value, list) else spell(value)
