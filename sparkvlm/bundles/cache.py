"""The one folder on each machine where bundles live."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from sparkvlm.bundles.bundle import MANIFEST, Bundle, Manifest
from sparkvlm.core.errors import CheckpointError


def cache_folder() -> Path:
    if chosen := os.environ.get("SPARKVLM_CACHE"):
        return Path(chosen).expanduser().absolute()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "sparkvlm"
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if folder.is_absolute() and os.access(nearest, os.W_OK):
        return folder
    # Executors often run as a user with no home.
    return Path(tempfile.gettempdir()) / f"sparkvlm-{os.getuid()}"


def find(key: str) -> Bundle | None:
    try:
        return Bundle.open(cache_folder() / "bundles" / key)
    except CheckpointError:
        return None


def manifests() -> list[Manifest]:
    found = (find(path.parent.name) for path in cache_folder().glob(f"bundles/*/{MANIFEST}"))
    return [bundle.manifest for bundle in found if bundle]


def ensure(key: str, fill: Callable[[Path], None]) -> Bundle:
    """Return the cached bundle, having `fill` write it first if it is absent or damaged."""
    folder = cache_folder() / "bundles" / key
    _fill_once(folder, lambda: find(key) is not None, fill)
    return Bundle.open(folder)


def prepared(bundle: Bundle, key: str, fill: Callable[[Path], None]) -> Path:
    """Return a folder with what a runtime has made of a bundle for this machine."""
    folder = cache_folder() / "prepared" / f"{bundle.manifest.digest}-{key}"
    _fill_once(folder, folder.is_dir, fill)
    return folder


def configs(key: str, fill: Callable[[Path], None]) -> Path:
    """Return a folder with the small files of an export, or of an adapter and its base."""
    folder = cache_folder() / "configs" / key
    _fill_once(folder, folder.is_dir, fill)
    return folder


def _fill_once(folder: Path, ready: Callable[[], bool], fill: Callable[[Path], None]) -> None:
    """One process fills while others wait. The folder appears whole or not at all."""
    if ready():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if ready():
            return
        partial = Path(f"{folder}.partial")
        for stale in (partial, folder):
            shutil.rmtree(stale, ignore_errors=True)
        partial.mkdir()
        try:
            fill(partial)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
