"""Fetches checkpoints from the Hugging Face hub."""

from __future__ import annotations

import contextlib
import functools
import shutil
from pathlib import Path
from urllib.parse import quote

from sparkvlm.bundles import adapter
from sparkvlm.bundles.cache import cache_folder, fill_once
from sparkvlm.bundles.checkpoint import has_weights
from sparkvlm.core.errors import CheckpointError
from sparkvlm.models.assets import ASSET_NAMES, MODULES, SENTENCE_PATTERNS, Assets

_COMMIT, _CHECKED = "commit", "checked"
HAS_BASE = "has_base"  # marks an adapter whose repository has its base too
_SMALL = (*ASSET_NAMES, *SENTENCE_PATTERNS, adapter.CONFIG)


def configs(repo: str, revision: str) -> tuple[str, Path]:
    """Return the revision's commit, and a folder with its small files.

    The revision is resolved once and cached. So later loads need no network, and a publisher's update never silently
    changes a job's answers.
    """
    folder = cache_folder() / "hub" / repo / quote(revision, safe="")
    if not folder.is_dir():
        snapshot = _download(repo, revision, list(_SMALL))
        if not any((snapshot / name).is_file() for name in ("config.json", adapter.CONFIG)):
            raise CheckpointError(f"{repo} has no config.json. Pass the id of a transformers checkpoint.")
        fill_once(folder, folder.is_dir, functools.partial(_copy_configs, repo, snapshot))
    commit = (folder / _COMMIT).read_text(encoding="utf-8")
    if not (folder / _CHECKED).exists():  # cached by a release that ignored adapters: look for one, once
        with contextlib.suppress(OSError, CheckpointError):
            (folder / _CHECKED).touch()
            _note_adapter(repo, _download(repo, commit, list(_SMALL)), folder)
    if not (folder / MODULES).is_file() and Assets(folder).optional("config.json").get("model_type") == "bert":
        with contextlib.suppress(OSError, CheckpointError):  # perhaps cached by a release that refused BERT
            for name, path in Assets(_download(repo, commit, list(_SMALL))).sentence_files().items():
                shutil.copyfile(path, folder / name)
    return commit, folder


def _copy_configs(repo: str, snapshot: Path, folder: Path) -> None:
    for name, path in Assets(snapshot).files().items():
        shutil.copyfile(path, folder / name)
    (folder / _COMMIT).write_text(snapshot.name, encoding="utf-8")
    _note_adapter(repo, snapshot, folder)


def _note_adapter(repo: str, snapshot: Path, folder: Path) -> None:
    if (snapshot / adapter.CONFIG).is_file():
        if has_weights(weights(repo, snapshot.name)):
            (folder / HAS_BASE).touch()
        shutil.copyfile(snapshot / adapter.CONFIG, folder / adapter.CONFIG)
    (folder / _CHECKED).touch()


def weights(repo: str, commit: str) -> Path:
    return _download(repo, commit, [*_SMALL, adapter.WEIGHTS, "model*.safetensors", "model.safetensors.index.json"])


def files(repo: str, revision: str, names: list[str]) -> Path:
    """Return a folder with those files, fetched once, so that a publisher's update never changes a job's answers."""

    def fill(folder: Path) -> None:
        snapshot = _download(repo, revision, names)
        for name in names:
            if not (snapshot / name).is_file():
                raise CheckpointError(f"{repo} has no {name}. Check the name.")
            shutil.copyfile(snapshot / name, folder / name)

    folder = cache_folder() / "hub" / repo / quote(revision, safe="")
    fill_once(folder, folder.is_dir, fill)
    return folder


def _download(repo: str, revision: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download  # slow to import, and executors never need it

    try:
        return Path(snapshot_download(repo, revision=revision, allow_patterns=patterns))
    except Exception as error:  # the client's HTTP library, and so its errors, differ between releases
        raise CheckpointError(
            f"{repo} is not a folder here, and could not be downloaded from the Hugging Face hub "
            f"({type(error).__name__}: {str(error).strip().partition(chr(10))[0]}). Check the name and the "
            "network, set HF_TOKEN for a gated model, or pass a folder that holds the checkpoint."
        ) from error
