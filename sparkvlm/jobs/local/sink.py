"""A folder of Parquet files on this machine, in the layout that Spark writes, so either runner can resume it."""

from __future__ import annotations

import contextlib
import shutil
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from sparkvlm.jobs import journal, storage
from sparkvlm.jobs.claim import SCRATCH
from sparkvlm.jobs.columns import STATE, VERSION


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
    """Writes the output without Spark. File names are relative to the output's folder."""

    def __init__(self, folder: Path, schema: pa.Schema, key: str) -> None:
        self._path, self._schema, self._key = folder, schema, key
        self.folder, self._store = storage.ArrowFolder(str(folder)), fs.LocalFileSystem()

    def files(self) -> list[str]:
        found = self._path.glob(f"{STATE}=*/*")
        found = (path for path in found if path.is_file() and not path.name.startswith((".", "_")))
        return sorted(f"{path.parent.name}/{path.name}" for path in found)

    def batches(self, file: str, names: Sequence[str]) -> Iterator[pa.Table]:
        return storage.file_batches(self._store, self.folder.path(file), pa.schema(map(self._schema.field, names)))

    def read(self, file: str) -> pa.Table:
        return storage.read_file(self._store, self.folder.path(file), self._schema)

    def schema_of(self, file: str) -> pa.Schema:
        return pq.read_schema(self._path / file)

    def count(self, file: str) -> int:
        return pq.read_metadata(self._path / file).num_rows

    def add(self, file: str, state: str) -> None:
        self.folder.replace(file, _new_file(state))

    def replace(self, rows: Mapping[str, pa.Table], homes: Mapping[str, Collection[str]]) -> None:
        """Replace the old rows of some keys. `rows` has a table for each state, and `homes` each key's old files.

        A key stays in its file, unless its state has changed.
        """
        placed, leaving = defaultdict[str, list[pa.Table]](list), defaultdict[str, list[str]](list)
        for state, table in rows.items():
            new, places = _new_file(state), defaultdict[str, list[int]](list)
            for at, key in enumerate(table[self._key].to_pylist()):
                files = list(homes.get(key, ()))
                places[files[0] if len(files) == 1 and state_of(files[0]) == state else new].append(at)
                for file in files:
                    leaving[file].append(key)
            for file, some in places.items():
                placed[file].append(table.take(some))
        rewritten = []
        for file, keys in leaving.items():
            old = self.read(file)
            old = old.filter(pc.invert(pc.is_in(old[self._key], pa.array(keys))))
            new_rows = (storage.cast_to_schema(table, old.schema) for table in placed.pop(file, []))
            rewritten.append(self._staged(pa.concat_tables([old, *new_rows]), file))
        journal.commit(rewritten, [self._staged(tables[0], file) for file, tables in placed.items()], self.folder)

    def mend(self, file: str, dropped: Collection[int], versions: Mapping[int, str]) -> None:
        """Drop some rows and set the versions of others, by index. Add any columns that the file lacks."""
        if not (dropped or versions) and set(self._schema.names) <= set(self.schema_of(file).names):
            return
        rows = self.read(file)
        column = pa.array((versions.get(at, old) for at, old in enumerate(rows[VERSION].to_pylist())), pa.string())
        rows = rows.set_column(self._schema.get_field_index(VERSION), VERSION, column)
        kept = ~np.isin(np.arange(len(rows)), list(dropped))
        storage.replace_file(self._store, self.folder.path(file), rows.filter(pa.array(kept)))

    def overwrite(self, files: Mapping[str, str]) -> None:
        """Replace the whole output. `files` has a new file for each state."""
        added = [self._staged(self.read(file), _new_file(state)) for state, file in files.items()]
        journal.commit([journal.Move(None, file) for file in self.files()], added, self.folder)

    def _staged(self, table: pa.Table, target: str) -> journal.Move:
        if not len(table):
            return journal.Move(None, target)
        source = f"{journal.FOLDER}/{uuid.uuid4()}"
        (self._path / journal.FOLDER).mkdir(exist_ok=True)
        storage.write_file(self._store, self.folder.path(source), table)
        return journal.Move(source, target)


def state_of(file: str) -> str:
    return file.partition("/")[0].partition("=")[2]


def _new_file(state: str) -> str:
    return f"{STATE}={state}/part-{uuid.uuid4()}.parquet"
