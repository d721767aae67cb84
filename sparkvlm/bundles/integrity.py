"""Detects corrupted files by their hashes, without hashing a model each time that it is loaded."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Mapping
from pathlib import Path

import psutil

from sparkvlm.bundles.bundle import FileEntry


def first_damaged(folder: Path, files: Mapping[str, FileEntry]) -> str | None:
    for name, entry in files.items():
        if not (folder / name).is_file() or FileEntry.of(folder / name) != entry:
            return name
    return None


class VerifiedFolders:
    """Keeps a note for each folder whose hashes matched. It expires when a file changes or the machine restarts."""

    def __init__(self, notes: Path) -> None:
        self._notes = notes

    def damaged(self, folder: Path, files: Mapping[str, FileEntry]) -> str | None:
        """The name of a file that is missing or does not match its hash, or None."""
        try:
            state = _state(folder, files)
        except FileNotFoundError as error:
            return Path(error.filename).name
        with contextlib.suppress(OSError):
            if self.note(folder).read_bytes() == state:
                self._write(folder, None)
                return None
        if (name := first_damaged(folder, files)) is None:
            self._write(folder, state)
        return name

    def mark_verified(self, folder: Path, files: Mapping[str, FileEntry]) -> None:
        """Write the note without hashing, for files that have just been hashed."""
        self._write(folder, _state(folder, files))

    def note(self, folder: Path) -> Path:
        """The path of the folder's note, whose modification time is the folder's last use."""
        return self._notes / hashlib.sha256(bytes(folder.absolute())).hexdigest()[:32]

    def _write(self, folder: Path, state: bytes | None) -> None:
        with contextlib.suppress(OSError):  # with a read-only cache, each load hashes
            self._notes.mkdir(parents=True, exist_ok=True)
            self.note(folder).write_bytes(state) if state else self.note(folder).touch()


def _state(folder: Path, files: Mapping[str, FileEntry]) -> bytes:
    # The boot time is included because a crash can lose written data without changing a file's times.
    stats = ((name, entry, (folder / name).stat()) for name, entry in sorted(files.items()))
    times = [(name, entry, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, entry, stat in stats]
    return hashlib.sha256(repr((times, psutil.boot_time() // 60)).encode()).digest()
