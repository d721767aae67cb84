"""Finds the images, paths and prompts in a Parquet table."""

from __future__ import annotations

import itertools
import os

import pyarrow as pa

from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import sources
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.inputs.parquet_ids import IdMigration
from sparkvlm.jobs.inputs.row_groups import Layout, splits_of
from sparkvlm.jobs.inputs.table import Table
from sparkvlm.jobs.storage import open_dataset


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
    layout = Layout(
        location,
        image=(name, "bytes") if "bytes" in fields else (name,),  # the first is Hugging Face datasets' layout
        path=(path_name,) if path_name else inner,
        prompt=(prompt,) if prompt else None,
        others=headers.output_names(plain),
    )
    splits = list(itertools.chain(*map_ahead(lambda item: splits_of(layout, item), dataset.get_fragments(), 8)))
    partitions = {key for split in splits for key in split.file.partition}
    texts = [
        s for s, source in layout.others.items() if _is_text(schema.field(source).type) and source not in partitions
    ]
    return Table(
        "row_id",
        ["row_id", "path", *layout.others],
        sum(len(split.indices) for split in splits),
        splits,
        sources=[name, prompt],
        image_type="string" if _is_text(kind) else "pixels" if "nChannels" in fields else "binary",
        json_columns=[shown for shown, source in layout.others.items() if source in lists],
        roots=[] if remote else [os.path.dirname(location)],
        has_documents="nChannels" not in fields,
        migration=IdMigration(layout, splits, texts),
    )


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_list_of_text(kind: pa.DataType) -> bool:
    return (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and _is_text(kind.value_type)


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or _is_bytes(kind))
