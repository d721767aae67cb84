"""Exports an output's Parquet parts as one CSV or JSON Lines file."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from sparkvlm.bundles.bundle import FileEntry
from sparkvlm.cli.output import EXPORT, OutputPath
from sparkvlm.jobs import storage
from sparkvlm.jobs.claim import machine_lock
from sparkvlm.jobs.exported_csv import escaped
from sparkvlm.questions.scores import ranked

_LONGEST_CELL = 32_767  # characters, in Excel


def unrecorded_export(output: OutputPath) -> str | None:
    """Earlier releases recorded no hash of the exported file. For those, return the hash of an unedited export."""
    if not output.text_format or _record(output).exists() or not os.path.isfile(output.path):
        return None
    with tempfile.TemporaryDirectory() as folder:
        _write(output, path := Path(folder, EXPORT))
        return _hash(path)


def export(output: OutputPath, keep_edits: bool, unrecorded: str | None) -> Path | None:
    """Write the file. If someone has edited it since the last export, keep a copy of that, and return its path."""
    path, partial, record = Path(output.path), Path(output.parts, EXPORT), _record(output)
    with machine_lock(str(partial.parent.resolve()), output.path):
        _write(output, partial)
        new, old = _hash(partial), _hash(path) if path.is_file() else None
        known = [None, new, unrecorded, *(record.read_text(encoding="ascii").split() if record.exists() else ())]
        if copy := _free_name(path) if keep_edits and old not in known else None:
            shutil.copy2(path, copy)
        # Record both hashes until the file is replaced, since a kill may leave either one in place.
        record.write_text(f"{old}\n{new}\n", encoding="ascii")
        partial.replace(path)
        record.write_text(f"{new}\n", encoding="ascii")
    return copy


def _write(output: OutputPath, path: Path) -> None:
    as_csv, header = output.text_format == "csv", ""
    # SQLite keeps a nameless database in a temporary file, so it can sort more rows than fit in memory.
    with contextlib.closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE lines (path, row_id, page, line)")
        for batch in output.results():
            table = pa.Table.from_batches([batch])
            table, header = (table.flatten(), _csv_line(table.flatten().column_names)) if as_csv else (table, "")
            lines = ((*output.sort_key(row), _line(row, as_csv)) for row in storage.rows_of(table))
            database.executemany("INSERT INTO lines VALUES (?, ?, ?, ?)", lines)
        with _text_file(path, as_csv) as file:
            file.write(header)
            file.writelines(line for (line,) in database.execute("SELECT line FROM lines ORDER BY path, row_id, page"))


def write_table(table: pa.Table, output: OutputPath) -> None:
    """Write a table that is in memory as one file, which is either whole or absent."""
    (path := Path(output.path)).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        partial, as_csv = Path(folder, EXPORT), output.text_format == "csv"
        if output.text_format:
            table = table.flatten() if as_csv else table
            rows = (row for batch in table.to_batches(4096) for row in storage.rows_of(batch))
            with _text_file(partial, as_csv) as file:
                file.write(_csv_line(table.column_names) if as_csv else "")
                file.writelines(_line(row, as_csv) for row in rows)
        else:
            storage.write_file(*storage.open_location(str(partial)), table)
        partial.replace(path)


def _text_file(path: Path, as_csv: bool) -> TextIO:
    # Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark.
    return path.open("w", encoding="utf-8-sig" if as_csv else "utf-8", newline="")


def _line(row: dict[str, object], as_csv: bool) -> str:
    return _csv_line(itertools.starmap(_fitting, row.items())) if as_csv else _json(row) + "\n"


def _fitting(name: str, value: object) -> object:
    """Of a great many scores, the best that fit in a spreadsheet's cell."""
    if not (name.endswith("scores") and isinstance(value, dict) and len(_json(value)) > _LONGEST_CELL):
        return value
    if not all(isinstance(score, float) for score in value.values()):
        return value
    labels = ranked(value)
    lengths = itertools.accumulate(len(_json({label: value[label]})) for label in labels)
    return {label: value[label] for label, length in zip(labels, lengths, strict=True) if length <= _LONGEST_CELL}


def _record(output: OutputPath) -> Path:
    return Path(output.parts, f"{EXPORT}.sha256")


def _hash(path: Path) -> str:
    return FileEntry.of(path).sha256


def _free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.stem}.edited-{number}{path.suffix}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(_cell, values))
    return line.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, (dict, list)):
        return _json(value)
    return escaped(value) if isinstance(value, str) else value
