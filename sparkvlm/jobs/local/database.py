"""An SQLite database that does not outlive its process."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator

from sparkvlm.bundles.cache import jobs_folder


@contextlib.contextmanager
def private_database() -> Iterator[sqlite3.Connection]:
    """The file is unlinked at once, so that a killed job leaves no images or signed URLs behind.

    It is created in the cache, since the output may be on a network drive and the temporary folder may be in memory.
    """
    descriptor, path = tempfile.mkstemp(prefix="sparkvlm-", suffix=".db", dir=jobs_folder())
    os.close(descriptor)
    try:
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
            with contextlib.suppress(PermissionError):  # Windows removes no file that is open
                os.remove(path)
            yield database
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
