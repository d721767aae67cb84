"""The one folder on each machine where bundles live."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from sparkvlm.bundles.bundle import MANIFEST, Bundle, FileEntry, Manifest
from sparkvlm.bundles.integrity import VerifiedFolders
from sparkvlm.core.errors import CheckpointError
from sparkvlm.models.assets import Assets

PARTIAL = ".partial"
_HASHES = "hashes.json"


def cache_folder() -> Path:
    if chosen := os.environ.get("SPARKVLM_CACHE"):
        return Path(chosen).expanduser().absolute()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "sparkvlm"
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if folder.is_absolute() and os.access(nearest, os.W_OK):
        return folder
    # Executors often run as a user with no home. Windows has no user ids, but a temporary folder for each user.
    return Path(tempfile.gettempdir()) / (f"sparkvlm-{os.getuid()}" if hasattr(os, "getuid") else "sparkvlm")


def jobs_folder() -> Path:
    """The folder for running jobs' locks and work lists. If the cache is read-only, it is the temporary folder."""
    folder = cache_folder() / "jobs"
    if not os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
        return Path(tempfile.gettempdir())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def checks() -> VerifiedFolders:
    return VerifiedFolders(cache_folder() / "checked")


def open_verified(folder: Path) -> Bundle:
    """Open a bundle in any folder, and verify its files against their hashes."""
    bundle = Bundle.open(folder)
    if name := checks().damaged(folder, bundle.manifest.files):
        raise bundle.damaged(name)
    return bundle


def manifests() -> dict[Path, Manifest]:
    """By each bundle's folder."""
    found = {}
    for path in cache_folder().glob(f"bundles/*/{MANIFEST}"):
        with contextlib.suppress(CheckpointError):
            found[path.parent] = Bundle.open(path.parent).manifest
    return found


def ensure(key: str, fill: Callable[[Path], None]) -> Bundle:
    """Return the cached bundle, having `fill` write and hash it first if it is absent or damaged."""
    folder = cache_folder() / "bundles" / key
    _fill_hashed(folder, lambda place: Manifest.read(place).files, fill)
    return Bundle.open(folder)


def prepared(bundle: Bundle, key: str, fill: Callable[[Path], None]) -> Path:
    """Return a folder with a runtime's machine-specific files for the bundle, such as packed weights."""

    def fill_and_hash(target: Path) -> None:
        fill(target)
        files = {path.name: vars(FileEntry.of(path)) for path in target.iterdir()}
        (target / _HASHES).write_text(json.dumps(files), encoding="utf-8")

    folder = cache_folder() / "prepared" / f"{bundle.manifest.digest}-{key}"
    _fill_hashed(folder, prepared_files, fill_and_hash)
    return folder


def prepared_files(folder: Path) -> dict[str, FileEntry]:
    files = Assets(folder).json(_HASHES)
    return {name: FileEntry(entry.get("size"), entry.get("sha256")) for name, entry in files.items()}


def configs(key: str, fill: Callable[[Path], None]) -> Path:
    """Return a folder with the small files of an export, or of an adapter and its base."""
    folder = cache_folder() / "configs" / key
    fill_once(folder, folder.is_dir, fill)
    return folder


def _fill_hashed(folder: Path, files: Callable[[Path], dict[str, FileEntry]], fill: Callable[[Path], None]) -> None:
    def is_intact() -> bool:
        try:
            return checks().damaged(folder, files(folder)) is None
        except CheckpointError:
            return False

    if fill_once(folder, is_intact, fill):
        checks().mark_verified(folder, files(folder))


def fill_once(folder: Path, ready: Callable[[], bool], fill: Callable[[Path], None]) -> bool:
    """Fill the folder atomically, in one process while the others wait. Return True if this process filled it."""
    if ready():
        return False
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if ready():
            return False
        partial = Path(f"{folder}{PARTIAL}")
        for stale in (partial, folder):
            shutil.rmtree(stale, ignore_errors=True)
        partial.mkdir()
        try:
            fill(partial)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return True
