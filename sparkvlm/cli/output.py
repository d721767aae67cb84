"""Where `sparkvlm run` writes: a folder of Parquet parts, and perhaps a CSV or JSON Lines file."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from sparkvlm.images import sources
from sparkvlm.jobs import storage
from sparkvlm.jobs.claim import SCRATCH
from sparkvlm.jobs.columns import BOOKKEEPING, PAGE, STATE

_TEXT_FORMATS = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
EXPORT = "_export"  # the prefix of the export's own files in the parts folder
_LEADING = ("path", "page", "answer")


@dataclass(frozen=True)
class OutputPath:
    path: str
    text_format: str | None
    row_number: str = PAGE  # the column that orders a key's rows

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
        """The Parquet folder that the job writes. A CSV or JSON Lines file is exported from it."""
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

    @contextlib.contextmanager
    def file_set_aside(self) -> Iterator[None]:
        """Move aside a file that is at the parts folder's path, and put it back if the job writes no rows."""
        if sources.is_uri(self.parts) or os.path.isdir(self.parts) or not os.path.lexists(self.parts):
            yield
            return
        os.rename(self.parts, aside := f"{self.parts}.replaced-{secrets.token_hex(4)}")
        try:
            yield
        finally:
            if any(Path(self.parts).glob(f"{STATE}=*/*.parquet")):
                os.remove(aside)
            else:
                shutil.rmtree(self.parts, ignore_errors=True)
                os.rename(aside, self.parts)

    def results(self) -> Iterator[pa.RecordBatch]:
        """All rows, the leading columns first and the bookkeeping left out."""
        dataset = storage.open_dataset(self.parts)
        names = [name for name in dataset.schema.names if name not in BOOKKEEPING]
        ordered = [*(name for name in _LEADING if name in names), *(name for name in names if name not in _LEADING)]
        return storage.batches(dataset, ordered)

    def sort_key(self, row: Mapping[str, Any]) -> tuple[str, str, int]:
        return row["path"] or "", row.get("row_id") or "", row[self.row_number] or 0


def _is_ours(folder: Path) -> bool:
    ours = (f"{STATE}=", SCRATCH, "_SUCCESS", "._SUCCESS", "_temporary", EXPORT, ".spark-staging", ".DS_Store")
    return all(item.name.startswith(ours) for item in folder.iterdir())
