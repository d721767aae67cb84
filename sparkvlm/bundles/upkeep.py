"""The cache's large folders, for listing and removing."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sparkvlm.bundles import cache
from sparkvlm.bundles.bundle import Manifest
from sparkvlm.bundles.integrity import first_damaged
from sparkvlm.core.errors import CheckpointError, LaterFormat


@dataclass(frozen=True)
class CacheEntry:
    folder: Path
    size: int
    used: float

    @classmethod
    def of(cls, folder: Path) -> CacheEntry:
        note = cache.checks().note(folder)
        size = sum(path.stat().st_size for path in folder.iterdir())
        return cls(folder, size, (note if note.exists() else folder).stat().st_mtime)

    @property
    def is_leftover(self) -> bool:
        """Whether a killed conversion left it, or a killed job of a release before format 3."""
        return self.folder.suffix == cache.PARTIAL or self.folder.parent.name == "jobs"

    def is_damaged(self) -> bool:
        if self.is_leftover:
            return False
        is_bundle = self.folder.parent.name == "bundles"
        try:
            files = Manifest.read(self.folder).files if is_bundle else cache.prepared_files(self.folder)
        except LaterFormat:  # another release on this machine may use it
            return False
        except CheckpointError:
            return True
        return first_damaged(self.folder, files) is not None

    def remove(self) -> bool:
        """Delete the folder. Return False, leaving it, if another process is writing it."""
        try:
            with FileLock(f"{str(self.folder).removesuffix(cache.PARTIAL)}.lock", timeout=0):
                shutil.rmtree(self.folder)
        except Timeout:
            return False
        cache.checks().note(self.folder).unlink(missing_ok=True)
        return True

    def __str__(self) -> str:
        place = f"{self.folder.parent.name}/{self.folder.name}"
        try:
            manifest = Manifest.read(self.folder)
        except CheckpointError:
            return place
        return f"{manifest.name}, {manifest.precision} ({place})"


def entries() -> list[CacheEntry]:
    kinds = ("bundles", "prepared", "jobs")
    folders = (path for kind in kinds for path in sorted(cache.cache_folder().glob(f"{kind}/*")))
    return [CacheEntry.of(folder) for folder in folders if folder.is_dir()]
