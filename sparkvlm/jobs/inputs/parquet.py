"""Finds the images, paths and prompts in a Parquet or Delta table."""

from __future__ import annotations

import itertools
import os

import pyarrow as pa

from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import formats, sources
from sparkvlm.images.reader import is_image_struct
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.inputs.identities import real_path
from sparkvlm.jobs.inputs.parquet_rows import ParquetIdentity
from sparkvlm.jobs.inputs.row_groups import ColumnRoles, first_cells, splits_of
from sparkvlm.jobs.inputs.table import Table
from sparkvlm.jobs.inputs.table_formats import Snapshot, snapshot

_DIGEST_BYTES = (8, 12, 16, 20, 28, 32, 48, 64)


def parquet_table(location: str, image_col: str | None, prompt_col: str | None) -> Table:
    remote = sources.is_uri(location)
    location = location.rstrip("/") if remote else os.path.abspath(location)
    found = snapshot(location)
    schema, names = found.schema, found.schema.names
    name = _image_column(location, found, image_col)
    kind = schema.field(name).type
    if (image_type := _image_type(kind)) is None:
        raise ValueError(f"The column {name!r} is {kind}, which holds no images. Name another with --image-col.")
    if found.stored_names and "struct" in str(kind):
        raise ValueError(
            f"The Delta table maps its columns' names, so the command cannot read the struct {name!r}. "
            "Read it with Spark, and pass the DataFrame to sparkvlm.write."
        )
    beside = [n for n in names if n != name and _is_plain(schema.field(n).type)]
    path_name = name if image_type == "string" else headers.find(beside, None, headers.PATH_NAMES)
    prompt = headers.prompt_column(names, prompt_col)
    lists = [n for n in names if _is_list_of_text(schema.field(n).type)]
    plain = [n for n in names if n not in (name, path_name) and (n in lists or _is_plain(schema.field(n).type))]
    others = headers.output_names(plain)
    roles = ColumnRoles(
        location,
        image=name,
        image_type=image_type,
        path=path_name,
        prompt=prompt,
        others=others,
        texts=[shown for shown, source in others.items() if _is_text(schema.field(source).type)],
        stored_names=found.stored_names,
    )
    splits = list(itertools.chain(*map_ahead(lambda item: splits_of(roles, item), found.files, 8)))
    return Table(
        "row_id",
        ["row_id", "path", *others],
        sum(split.count for split in splits),
        splits,
        ParquetIdentity(roles, splits),
        sources=[name, prompt],
        image_type=image_type,
        json_columns=[shown for shown, source in others.items() if source in lists],
        location=real_path(sources.uri_prefix(location) if remote else location),
        roots=[] if remote else [os.path.dirname(location), *filter(os.path.isdir, [location])],
        has_documents=image_type != "pixels",
    )


def _image_column(location: str, table: Snapshot, chosen: str | None) -> str:
    """A binary column is preferred to a column of paths, which then only says where the bytes came from."""
    schema = table.schema
    if chosen or headers.find(schema.names, "content", ()):
        return headers.require(schema.names, chosen, ["content"], "--image-col")
    binary = [item.name for item in schema if _is_bytes(item.type)]
    nested = [item.name for item in schema if pa.types.is_nested(item.type) and _holds_bytes(item.type)]
    return (
        next((name for name in binary if not _holds_digests(location, table, name)), None)
        or headers.find(schema.names, None, ("image", *headers.PATH_NAMES))
        or next(iter(nested), None)
        or headers.find(schema.names, None, ("images", "imagepaths", "imageurls"))
        or headers.require(schema.names, None, map(headers.plain, binary), "--image-col")
    )


def _holds_digests(location: str, table: Snapshot, name: str) -> bool:
    """Whether a binary column holds hashes or UUIDs, judged by the length of its first cells."""
    stored = table.stored_names.get(name, name)
    cells = [cell for file in table.files[:1] for cell in first_cells(location, file.path, stored)]
    return bool(cells) and all(len(cell) in _DIGEST_BYTES and not formats.sniff(cell) for cell in cells)


def _image_type(kind: pa.DataType) -> str | None:
    if _is_list(kind):
        return "structs" if _image_type(kind.value_type) in ("string", "binary", "struct") else None
    if pa.types.is_struct(kind):
        fields = [item.name for item in kind]
        return "pixels" if "nChannels" in fields else "struct" if is_image_struct(fields) else None
    return "string" if _is_text(kind) else "binary" if _is_bytes(kind) else None


def _holds_bytes(kind: pa.DataType) -> bool:
    return _image_type(kind) is not None and "binary" in str(kind)


def _is_bytes(kind: pa.DataType) -> bool:
    return str(kind) in ("binary", "large_binary", "binary_view")


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_list_of_text(kind: pa.DataType) -> bool:
    return _is_list(kind) and _is_text(kind.value_type)


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or _is_bytes(kind))
