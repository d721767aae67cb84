"""Reads a finished table back, a row at a time."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from sparkvlm.images import sources
from sparkvlm.jobs import storage
from sparkvlm.jobs.exported_csv import rows_in_csv
from sparkvlm.jobs.inputs import table_formats

Row = dict[str, Any]


def rows_in(table: Any) -> Iterator[Row]:
    """The rows of an output's path, of a Spark or pandas DataFrame, or of a list of dicts."""
    if isinstance(table, (str, os.PathLike)):
        return _stored(os.fspath(table).rstrip("/"))
    if hasattr(table, "toLocalIterator"):
        images = [name for name, kind in table.dtypes if "binary" in kind]
        return (row.asDict(recursive=True) for row in table.drop(*images).toLocalIterator())
    if hasattr(table, "to_dict") and hasattr(table, "notna"):
        return map(_plain, table.astype(object).where(table.notna(), None).to_dict("records"))
    if not isinstance(table, Iterable) or isinstance(table, Mapping):
        raise TypeError(f"Pass a path, a DataFrame or a list of dicts, not {type(table).__name__}.")
    return map(_dict, table)


def _stored(path: str) -> Iterator[Row]:
    path = path if sources.is_uri(path) else os.path.expanduser(path)
    exported = path.lower().endswith((".csv", ".jsonl", ".ndjson", ".json"))
    parts = f"{path}.parts" if exported else path
    if sources.is_uri(parts) or os.path.exists(parts):
        if kind := table_formats.format_of(parts):  # its files include the rows that were replaced
            raise ValueError(
                f"{path} is in the {kind} format. Read it with Spark, and pass the DataFrame or write it as Parquet."
            )
        try:
            return (row for batch in storage.batches(storage.open_dataset(parts)) for row in storage.rows_of(batch))
        except pa.ArrowInvalid:
            raise ValueError(f"{path} is no Parquet table. Pass the --output of `sparkvlm run`.") from None
    if exported and os.path.exists(path):
        return rows_in_csv(path) if path.lower().endswith(".csv") else _json_lines(path)
    raise ValueError(f"{path} does not exist. Pass the --output of a finished `sparkvlm run`.")


def _json_lines(path: str) -> Iterator[Row]:
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            try:
                yield from [dict(json.loads(line).items())] if line.strip() else ()
            except (ValueError, AttributeError):
                raise ValueError(
                    f"Line {number} of {path} is not a JSON object in UTF-8. Pass the file as `sparkvlm run` wrote it."
                ) from None


def _dict(row: Any) -> Row:
    if not (isinstance(row, Mapping) or hasattr(row, "asDict")):
        raise TypeError(f"Each row is a dict of its columns, not {type(row).__name__}.")
    return dict(row) if isinstance(row, Mapping) else row.asDict(recursive=True)


def _plain(value: Any) -> Any:
    """Convert pandas' cells to plain Python: it holds an array as a numpy array, and a map as a list of pairs."""
    if isinstance(value, np.ndarray):
        return [_plain(item) for item in value.tolist()]
    if isinstance(value, list) and value and all(isinstance(item, tuple) for item in value):
        return dict(value)
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value
