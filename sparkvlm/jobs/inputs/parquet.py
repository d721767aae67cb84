"""Reads a Parquet table of images, a few rows at a time, however large its row groups are."""

from __future__ import annotations

import functools
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import sources
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.inputs.listed import with_lookups
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, KeyMigration, Row, Split, Table
from sparkvlm.jobs.storage import open_dataset, open_location
from sparkvlm.questions.cells import spell

FieldPath = tuple[str, ...]  # a column, and a field of it if it is a struct
_BATCH_ROWS = 16
_SPLIT_BYTES = 128 << 20


@dataclass(frozen=True)
class _Layout:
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
class _RowGroups(Split):
    layout: _Layout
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
            return {**row, VERSION: f"{cells} {version or ''}".strip()}

        return with_lookups(versioned, self._rows()) if self.layout.names_files else self._rows()

    def _rows(self) -> Iterator[Row]:
        layout = self.layout
        for index, cells in zip(self.indices, self._cells(), strict=False):
            path = spell(_at(cells, layout.path))
            yield {
                "row_id": f"{self.file.name}:{index}",
                "path": path and sources.origin_of(path),
                **{shown: _text(cells.get(source)) for shown, source in layout.others.items()},
                IMAGE: _at(cells, layout.image),
                PROMPT: spell(_at(cells, layout.prompt)),
                VERSION: self.file.version,
            }

    def _cells(self) -> Iterator[dict[str, Any]]:
        layout = self.layout
        wanted = {*layout.others.values(), *(path[0] for path in (layout.image, layout.path, layout.prompt) if path)}
        with open_location(layout.location)[0].open_input_file(self.file.path) as source:
            file = pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")
            names = [name for name in file.schema_arrow.names if name in wanted]
            if layout.image[0] not in names:
                raise ValueError(f"{self.file.path} has no column {layout.image[0]!r}. Move it out of the table.")
            for batch in file.iter_batches(_BATCH_ROWS, self.groups, names, use_threads=False):
                for values in zip(*map(_values, batch.columns), strict=True):
                    yield {**dict(zip(batch.schema.names, values, strict=True)), **self.file.partition}


def parquet_table(location: str, image_col: str | None, prompt_col: str | None) -> Table:
    remote = sources.is_uri(location)
    location = location.rstrip("/") if remote else os.path.abspath(location)
    dataset = open_dataset(location)
    schema, names = dataset.schema, dataset.schema.names
    binary = [name.casefold() for name in names if _is_bytes(schema.field(name).type)]
    name = headers.require(names, image_col, ("content", *binary, "image", *headers.PATH_NAMES), "--image-col")
    kind = schema.field(name).type
    fields = [item.name for item in kind] if pa.types.is_struct(kind) else []
    path_name = name if _is_text(kind) else headers.find([n for n in names if n != name], None, headers.PATH_NAMES)
    inner = next(((name, field) for field in ("origin", "path") if field in fields), None)
    if not (_is_text(kind) or _is_bytes(kind) or "bytes" in fields or "nChannels" in fields):
        raise ValueError(f"The column {name!r} is {kind}, which holds no images. Name another with --image-col.")
    prompt = headers.prompt_column(names, prompt_col)
    lists = [n for n in names if _is_list_of_text(schema.field(n).type)]
    plain = [n for n in names if n not in (name, path_name) and (n in lists or _is_plain(schema.field(n).type))]
    layout = _Layout(
        location,
        image=(name, "bytes") if "bytes" in fields else (name,),  # the first is Hugging Face datasets' layout
        path=(path_name,) if path_name else inner,
        prompt=(prompt,) if prompt else None,
        others=headers.output_names(plain),
    )
    splits = list(itertools.chain(*map_ahead(lambda item: _splits(layout, item), dataset.get_fragments(), 8)))
    return Table(
        "row_id",
        ["row_id", "path", *layout.others],
        sum(len(split.indices) for split in splits),
        splits,
        image_type="string" if _is_text(kind) else "pixels" if "nChannels" in fields else "binary",
        json_columns=[shown for shown, source in layout.others.items() if source in lists],
        roots=[] if remote else [os.path.dirname(location)],
        has_documents="nChannels" not in fields,
        migration=_migration(layout, list({split.file.path: split.file for split in splits}.values())),
    )


def _splits(layout: _Layout, fragment: ds.ParquetFileFragment) -> list[_RowGroups]:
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
            splits.append(_RowGroups(layout, file, groups, range(start, end)))
            groups, start, size = [], end, 0
    return splits


def _migration(layout: _Layout, files: Sequence[_File]) -> KeyMigration:
    """Format 1 could name a file by only the end of its path. The row's partition columns may tell the rest."""
    by_base_name, shown = defaultdict(list), {source: name for name, source in layout.others.items()}
    for file in files:
        by_base_name[file.name.rpartition("/")[2]].append(file)

    @functools.cache
    def names(ending: str, cells: tuple[tuple[str, str | None], ...]) -> list[str]:
        return [
            file.name
            for file in by_base_name[ending.rpartition("/")[2]]
            if f"/{file.path}".endswith(f"/{ending}")
            and all(_same(file.partition[name], text) for name, text in cells if name in file.partition)
        ]

    partitions = sorted({name for file in files for name in file.partition} & shown.keys())

    def key(row: Row) -> str | None:
        ending, _, index = row["row_id"].rpartition(":")
        found = names(ending, tuple((name, row.get(shown[name])) for name in partitions))
        return None if len(found) > 1 else f"{found[0] if found else ending}:{index}"

    return key


def _same(value: object, text: str | None) -> bool:
    """Spark and Arrow read a folder such as `price=1.50` as different types."""
    try:
        return spell(value) == text or float(str(value)) == float(str(text))
    except ValueError:
        return False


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


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_list_of_text(kind: pa.DataType) -> bool:
    return (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and _is_text(kind.value_type)


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or _is_bytes(kind))
