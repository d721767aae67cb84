"""Finds an OCR model's two networks, and copies them into a bundle. They run as they are, so nothing is converted."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import onnx

from sparkvlm.bundles import cache, hub
from sparkvlm.bundles.bundle import MANIFEST, Bundle, FileEntry, Manifest
from sparkvlm.core.errors import CheckpointError

DETECTOR, RECOGNISER, CHARACTERS = "detector.onnx", "recogniser.onnx", "characters.json"
_NETWORK, _SETTINGS = "inference.onnx", "inference.yml"  # in each of the publisher's two repositories
_HUB_ID = re.compile(r"([\w.-]+/[\w.-]+)_(?:det|rec)(_onnx)")
_LAYOUTS = f"*det*.onnx and *rec*.onnx, or the folders *det* and *rec*, each with its {_NETWORK} and {_SETTINGS}"


def is_ocr_model(name: str) -> bool:
    if not (folder := Path(name).expanduser()).is_dir():
        return bool(_HUB_ID.fullmatch(name))
    return not (folder / "config.json").exists() and bool(_networks(folder, "det"))


def ocr_bundle(name: str, revision: str | None = None) -> Bundle:
    """From a folder, a bundle, or the hub id of either network."""
    if (folder := Path(name).expanduser()).is_dir():
        if revision:
            raise ValueError(f"{name} is a folder, which has no revisions. Remove the revision.")
        if (folder / MANIFEST).exists() and (folder / DETECTOR).exists():
            return cache.open_verified(folder)
        name, paths = os.path.basename(os.path.abspath(folder)), [_only(folder, kind) for kind in ("det", "rec")]
    elif found := _HUB_ID.fullmatch(name):
        name, repos = found[1], (f"{found[1]}_{kind}{found[2]}" for kind in ("det", "rec"))
        paths = [hub.files(repo, revision or "main", [_NETWORK, _SETTINGS]) / _NETWORK for repo in repos]
    else:
        raise CheckpointError(f"{name} is no folder, and no hub id that ends in _det_onnx or _rec_onnx.")
    detector, recogniser = paths
    sources = [*paths, *filter(Path.is_file, [recogniser.with_name(_SETTINGS)])]
    content = hashlib.sha256(" ".join(FileEntry.of(path).sha256 for path in sources).encode()).hexdigest()

    def fill(target: Path) -> None:
        _model(detector)
        (target / CHARACTERS).write_text(json.dumps(_characters(recogniser)), encoding="utf-8")
        shutil.copyfile(detector, target / DETECTOR)
        shutil.copyfile(recogniser, target / RECOGNISER)
        files = {path.name: FileEntry.of(path) for path in sorted(target.iterdir())}
        Manifest(name, content, "fp32", "", 0, files).write(target)

    label = re.sub(r"[^\w.-]+", "--", name)[-80:]
    return cache.ensure(f"{label}-{content[:16]}-ocr", fill)


def _networks(folder: Path, kind: str) -> list[Path]:
    """`kind` is "det" or "rec"."""
    return sorted([*folder.glob(f"*{kind}*.onnx"), *folder.glob(f"*{kind}*/{_NETWORK}")])


def _only(folder: Path, kind: str) -> Path:
    if len(found := [path for path in _networks(folder, kind) if not path.name.startswith(".")]) != 1:
        raise CheckpointError(f"{folder} has {len(found)} *{kind}* networks, and needs one. It must hold {_LAYOUTS}.")
    return found[0]


def _model(path: Path) -> onnx.ModelProto:
    try:
        onnx.checker.check_model(model := onnx.load(path))
    except Exception as error:  # protobuf and onnx share no class of error
        raise CheckpointError(f"{path} is no whole ONNX model ({error}). Download it again.") from error
    return model


def _characters(recogniser: Path) -> list[str]:
    """One for each of the network's classes. The first is the blank, and the last may be a space."""
    import yaml

    model, settings = _model(recogniser), recogniser.with_name(_SETTINGS)
    metadata = {item.key: item.value for item in model.metadata_props}
    listed = metadata["character"].removesuffix("\n").split("\n") if "character" in metadata else []
    if not listed and settings.is_file():
        try:
            listed = yaml.load(settings.read_bytes(), yaml.BaseLoader)["PostProcess"]["character_dict"]
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise CheckpointError(f"{settings} has no PostProcess.character_dict. Download it again.") from error
    classes = model.graph.output[0].type.tensor_type.shape.dim[-1].dim_value or len(listed) + 2
    if not listed or classes - len(listed) not in (1, 2):
        raise CheckpointError(
            f"{recogniser} has {classes:,} classes, and comes with {len(listed):,} characters. Use a model that has "
            f"its characters in its metadata, or put its own {_SETTINGS} beside it."
        )
    return ["", *listed, " "][:classes]
