"""The files that `sparkvlm run` writes: a folder of Parquet parts, and from it a CSV or JSON Lines file."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from sparkvlm.images import sources
from sparkvlm.jobs import storage
from sparkvlm.jobs.claim import SCRATCH
from sparkvlm.jobs.columns import BOOKKEEPING, STATE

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

    def make_way(self) -> None:
        """Remove a plain file where the parts go, which `check` has allowed. A text file stays until its successor."""
        if not sources.is_uri(self.parts) and os.path.lexists(self.parts) and not os.path.isdir(self.parts):
            os.remove(self.parts)

    def results(self) -> Iterator[pa.RecordBatch]:
        """All rows, the leading columns first and the bookkeeping left out."""
        dataset = storage.open_dataset(self.parts)
        names = [name for name in dataset.schema.names if name not in BOOKKEEPING]
        ordered = [*(name for name in _LEADING if name in names), *(name for name in names if name not in _LEADING)]
        return storage.batches(dataset, ordered)

    def export(self) -> None:
        if not self.text_format:
            return
        partial, as_csv, header = Path(f"{self.parts}/_export"), self.text_format == "csv", ""
        # A nameless database is a temporary file, which sorts more than memory holds.
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute("CREATE TABLE lines (path, row_id, page, line)")
            for batch in self.results():
                table = pa.Table.from_batches([batch])
                table, header = (table.flatten(), _csv_line(table.flatten().column_names)) if as_csv else (table, "")
                lines = (
                    (*sort_key(row), _csv_line(row.values()) if as_csv else _json(row) + "\n")
                    for row in storage.rows_of(table)
                )
                database.executemany("INSERT INTO lines VALUES (?, ?, ?, ?)", lines)
            # Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark.
            with partial.open("w", encoding="utf-8-sig" if as_csv else "utf-8", newline="") as file:
                file.write(header)
                file.writelines(
                    line for (line,) in database.execute("SELECT line FROM lines ORDER BY path, row_id, page")
                )
        partial.replace(self.path)


def sort_key(row: Mapping[str, Any]) -> tuple[str, str, int]:
    return row["path"] or "", row.get("row_id") or "", row["page"] or 0


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return line.getvalue()


def _is_ours(folder: Path) -> bool:
    ours = (f"{STATE}=", SCRATCH, "_SUCCESS", "._SUCCESS", "_temporary", "_export", ".spark-staging", ".DS_Store")
    return all(item.name.startswith(ours) for item in folder.iterdir())


def _cell(value: object) -> object:
    if isinstance(value, (dict, list)):
        return _json(value)
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))):
        return f"'{value}"  # or a spreadsheet would run it
    return value
