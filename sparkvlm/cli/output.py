"""The files that `sparkvlm run` writes: a folder of Parquet parts, and from it a CSV or JSON Lines file."""

from __future__ import annotations

import csv
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from sparkvlm.images import sources
from sparkvlm.jobs import ledger
from sparkvlm.jobs.inputs.parquet import open_dataset

_TEXT_FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_LEADING = ("path", "page", "answer")


@dataclass(frozen=True)
class OutputPath:
    path: str
    text_format: str | None

    @classmethod
    def at(cls, path: str) -> OutputPath:
        suffix = Path(path).suffix.lower()
        if suffix not in ("", ".parquet", *_TEXT_FORMATS):
            raise ValueError(f"Cannot write {suffix} files. End --output in .parquet, .jsonl or .csv.")
        if sources.is_uri(path) and suffix in _TEXT_FORMATS:
            raise ValueError("CSV and JSON Lines are written to local files only. Write Parquet to the store.")
        return cls(
            path if sources.is_uri(path) else os.path.abspath(os.path.expanduser(path)), _TEXT_FORMATS.get(suffix)
        )

    @property
    def parts(self) -> str:
        return f"{self.path}.parts" if self.text_format else self.path

    def check(self, input_path: str, overwrite: bool, resume: bool) -> None:
        if overwrite and resume:
            raise ValueError("Pass --overwrite or --resume, not both.")
        if sources.is_uri(self.path):
            store, path = sources.open_store(self.path)
            if store.get_file_info(path).type and not resume:
                raise ValueError(
                    f"{self.path} exists already. Pass --resume, or remove it: nothing in a store is deleted."
                )
            return
        existing = [Path(path) for path in {self.path, self.parts} if os.path.lexists(path)]
        if any(Path(input_path).resolve().is_relative_to(path.resolve()) for path in existing):
            raise ValueError(f"{self.path} is, or holds, the input. Choose another --output.")
        if existing and not (overwrite or resume):
            raise ValueError(
                f"{existing[0]} exists already. Pass --resume to continue it, or --overwrite to replace it."
            )
        if resume and existing and not (os.path.isdir(self.parts) and _is_ours(Path(self.parts))):
            raise ValueError(
                f"{self.parts} holds no earlier run to resume. Pass --overwrite, or choose another --output."
            )
        for folder in filter(Path.is_dir, existing):
            if not _is_ours(folder):
                raise ValueError(
                    f"{folder} holds files that sparkvlm did not write. Remove it yourself, or choose another --output."
                )

    def clear(self) -> None:
        """Remove an earlier run's parts. A text file stays until its successor is complete."""
        if os.path.isdir(self.parts) and not os.path.islink(self.parts):
            shutil.rmtree(self.parts)
        elif os.path.lexists(self.parts):
            os.remove(self.parts)

    def export(self, table: pa.Table) -> None:
        if not self.text_format:
            return
        partial = Path(f"{self.parts}/_export")
        # Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark.
        with partial.open("w", encoding="utf-8-sig" if self.text_format == "csv" else "utf-8", newline="") as file:
            if self.text_format == "csv":
                table, writer = table.flatten(), csv.writer(file)
                writer.writerow(map(_cell, table.column_names))
                writer.writerows(map(_cell, row.values()) for row in rows_of(table))
            else:
                file.writelines(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows_of(table))
        partial.replace(self.path)


def read_results(parts: str) -> pa.Table:
    """All rows by path and page, the leading columns first and the bookkeeping left out."""
    table = open_dataset(parts).to_table()
    names = [name for name in table.column_names if name not in (ledger.STAMP, ledger.STATE)]
    ordered = [*(name for name in _LEADING if name in names), *(name for name in names if name not in _LEADING)]
    return table.select(ordered).sort_by([(name, "ascending") for name in ("path", "row_id", "page") if name in names])


def rows_of(table: Any) -> Iterator[dict[str, Any]]:
    """From an Arrow table or dataset."""
    maps = [item.name for item in table.schema if pa.types.is_map(item.type)]
    for batch in table.to_batches():
        for row in batch.to_pylist():
            yield {**row, **{name: dict(row[name]) for name in maps if row[name] is not None}}


def _is_ours(folder: Path) -> bool:
    ours = (f"{ledger.STATE}=", "_SUCCESS", "._SUCCESS", "_temporary", "_export", ".spark-staging", ".DS_Store")
    return all(item.name.startswith(ours) for item in folder.iterdir())


def _cell(value: object) -> object:
    if isinstance(value, (dict, list)):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))):
        return f"'{value}"  # or a spreadsheet would run it
    return value
