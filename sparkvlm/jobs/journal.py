"""Changes several files of an output, so that a reader never sees a key twice and a kill loses nothing.

The new files are written to a hidden folder first. Then a plan lists where each goes, and they are moved in its
order, each in place of an old one. If the job is killed, the next one finds the plan and finishes it.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from sparkvlm.jobs.claim import SCRATCH, JobError

FOLDER = f"{SCRATCH}_commit"
PLAN = "plan.json"


class Folder(Protocol):
    """An output's folder. Paths are relative to it, with slashes."""

    def exists(self, path: str) -> bool: ...

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: bytes) -> None: ...

    def replace(self, source: str, target: str) -> None:
        """Move a file. A reader sees the old target or the new one."""

    def delete(self, path: str) -> None:
        """Delete a file or a folder, if it exists."""


class Move(NamedTuple):
    source: str | None  # None deletes the target
    target: str


def commit(rewritten: Sequence[Move], added: Sequence[Move], folder: Folder) -> None:
    """Write the plan and carry it out. Added files come last, so that a key leaves its old file first."""
    moves = [*rewritten, *added]
    for path in (*(move.source for move in moves if move.source), *(move.target for move in rewritten)):
        if not folder.exists(path):
            raise JobError(
                f"The output's file {path} cannot be found, so nothing was changed. Check that nothing else changes "
                "the output, and that Python on every machine sees it; or write a Delta table."
            )
    folder.write(f"{FOLDER}/{PLAN}.partial", json.dumps(moves).encode())
    folder.replace(f"{FOLDER}/{PLAN}.partial", f"{FOLDER}/{PLAN}")
    finish(folder)


def finish(folder: Folder) -> None:
    """Make the moves that are left. Files without a plan were never committed, and are dropped."""
    if folder.exists(f"{FOLDER}/{PLAN}"):
        for source, target in json.loads(folder.read(f"{FOLDER}/{PLAN}")):
            if source is None:
                folder.delete(target)
            elif folder.exists(source):
                folder.replace(source, target)
    folder.delete(FOLDER)
