"""Reads a Parquet table of images."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from sparkvlm.images import sources
from sparkvlm.images.picture import Pixels
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.plan import IMAGE, PROMPT, FieldPath, ParquetInput, Table

_BATCH_ROWS = 32


def open_dataset(location: str) -> ds.Dataset:
    store, path = sources.open_store(location) if sources.is_uri(location) else (None, location)
    return ds.dataset(path, format="parquet", partitioning="hive", filesystem=store)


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
    found = ParquetInput(
        location,
        depth=1 + len(re.findall("/[^/]+=[^/]*(?=/)", dataset.files[0].rpartition(location.rpartition("/")[2])[2])),
        image=(name, "bytes") if "bytes" in fields else (name,),  # the first is Hugging Face datasets' layout
        path=(path_name,) if path_name else inner,
        prompt=(prompt,) if prompt else None,
        others=headers.output_names(plain),
        lists=lists,
    )
    roots = [] if remote else [os.path.dirname(location)]
    shown = ["row_id", "path", *found.others]
    return Table("row_id", shown, dataset.count_rows(), None, found, roots, has_files="nChannels" not in fields)


def parquet_rows(found: ParquetInput) -> Iterator[dict[str, Any]]:
    """The same rows as Spark makes of the table."""
    dataset = open_dataset(found.location)
    for fragment in dataset.get_fragments():
        name = "/".join(fragment.path.split("/")[-found.depth :])
        batches = fragment.to_batches(schema=dataset.schema, batch_size=_BATCH_ROWS, batch_readahead=1)
        for index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            image, path = _at(row, found.image), _text(_at(row, found.path))
            if isinstance(image, dict):
                image = Pixels.or_file(image["width"], image["height"], image["nChannels"], image["data"])
            yield {
                "row_id": f"{name}:{index}",
                "path": path and re.sub(*found.REDACTION, path),
                **{shown: _text(row[source]) for shown, source in found.others.items()},
                IMAGE: image,
                PROMPT: _text(_at(row, found.prompt)),
            }


def _at(value: Any, path: FieldPath | None) -> Any:
    for part in path or ():
        value = None if value is None else value[part]
    return value if path else None


def _text(value: object) -> str | None:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_list_of_text(kind: pa.DataType) -> bool:
    return (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and _is_text(kind.value_type)


def _is_plain(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or _is_bytes(kind))
