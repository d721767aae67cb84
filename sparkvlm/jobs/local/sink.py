"""A folder of Parquet files on this machine, in the layout that Spark writes, so that either resumes the other."""

from __future__ import annotations

import contextlib
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from sparkvlm.jobs import storage
from sparkvlm.jobs.claim import SCRATCH
from sparkvlm.jobs.columns import STATE


class LocalScratch:
    def __init__(self, output: Path) -> None:
        self.folder = output / SCRATCH

    def names(self) -> list[str]:
        return [path.name for path in self.folder.glob("*")]

    def mark(self, name: str) -> None:
        (self.folder / name).mkdir(parents=True)
        (self.folder / name / "mark").write_text("A job holds this output.\n", encoding="utf-8")

    def drop(self, name: str) -> None:
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # each goes only if it is empty
            self.folder.rmdir()
            self.folder.parent.rmdir()


class LocalSink:
    def __init__(self, folder: Path, schema: pa.Schema) -> None:
        self._folder, self._schema = folder, schema

    def files(self) -> list[Path]:
        found = self._folder.glob(f"{STATE}=*/*")
        return sorted(path for path in found if path.is_file() and not path.name.startswith((".", "_")))

    def batches(self, path: Path, names: Sequence[str]) -> Iterator[pa.Table]:
        schema = pa.schema([self._schema.field(name) for name in names])
        with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
            for batch in file.iter_batches(4096, columns=[name for name in names if name in file.schema_arrow.names]):
                yield storage.conformed(pa.Table.from_batches([batch]), schema)

    def add(self, path: Path, state: str) -> None:
        folder = self._folder / f"{STATE}={state}"
        folder.mkdir(parents=True, exist_ok=True)
        path.rename(folder / f"part-{uuid.uuid4()}.parquet")

    def remove_rows(self, path: Path, numbers: Collection[int]) -> None:
        """Also gives the file any columns that it lacks."""
        with pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file:
            if not numbers and set(self._schema.names) <= set(file.schema_arrow.names):
                return
            rows = storage.conformed(file.read(), self._schema)
        kept = ~np.isin(np.arange(len(rows)), list(numbers))
        storage.replace_file(fs.LocalFileSystem(), str(path), rows.filter(pa.array(kept)))

    def clear(self) -> None:
        for folder in self._folder.glob(f"{STATE}=*"):
            shutil.rmtree(folder)
