"""Reads a publisher's safetensors files, a tensor at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import ml_dtypes  # noqa: F401  (teaches numpy, and so safetensors, about bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError
from sparkvlm.graphs.weights import Weights
from sparkvlm.models.assets import Assets

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"


class StoredWeights(Weights, Protocol):
    """The weights as conversion needs them: what a graph reads, plus their count and stored type."""

    @property
    def values(self) -> int:
        """The number of parameters."""

    def read_stored(self, name: str, rows: slice) -> Array:
        """Read rows of a tensor in its stored dtype."""

    def check_used(self) -> None:
        """Refuse weights that should have been used and were not. It is called once all graphs are built."""


def has_weights(folder: Path) -> bool:
    return (folder / _SINGLE).is_file() or (folder / _INDEX).is_file()


def weight_files(folder: Path) -> list[Path]:
    if (folder / _SINGLE).is_file():
        return [folder / _SINGLE]
    if not (folder / _INDEX).is_file():
        pickled = " PyTorch .bin files are not read." if any(folder.glob("*.bin")) else ""
        raise CheckpointError(
            f"{folder} has neither {_SINGLE} nor {_INDEX}.{pickled} Pass a checkpoint saved as safetensors."
        )
    with (assets := Assets(folder)).translate_config_errors():
        shards = [folder / name for name in sorted(set(assets.json(_INDEX)["weight_map"].values()))]
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise CheckpointError(
            f"A shard is missing from {folder}: {', '.join(missing)}. "
            "Download the checkpoint again, or pass its Hugging Face id."
        )
    return shards


class Checkpoint:
    """`rename` maps a stored tensor name to the one that the family's code uses."""

    def __init__(self, files: Sequence[Path], rename: Callable[[str], str]) -> None:
        self._folder = files[0].parent
        self._tensors: dict[str, tuple[Path, str, tuple[int, ...]]] = {}
        for path in files:
            try:
                with safe_open(path, "np") as file:
                    for name in file.keys():  # noqa: SIM118  (not a dict)
                        self._tensors[rename(name)] = (path, name, tuple(file.get_slice(name).get_shape()))
            except SafetensorError as error:
                raise CheckpointError(
                    f"{path} is truncated or damaged ({error}). Download it again; in a git clone, run `git lfs pull`."
                ) from error

    @property
    def values(self) -> int:
        return sum(int(np.prod(shape)) for _, _, shape in self._tensors.values())

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def check_used(self) -> None:
        """A checkpoint's unused tensors are ignored, as in transformers."""

    def shape(self, name: str) -> tuple[int, ...]:
        return self._find(name)[2]

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        return self.read_stored(name, rows).astype(np.float32, copy=False)

    def read_stored(self, name: str, rows: slice) -> Array:
        path, stored, _ = self._find(name)
        # Opened for each read, so that the pages already read stop counting as this process's memory.
        with safe_open(path, "np") as file:
            tensor = file.get_slice(stored)
            if tensor.get_dtype() not in ("F32", "F16", "BF16"):
                raise CheckpointError(
                    f"{stored} in {path} is stored as {tensor.get_dtype()}. "
                    "Pass the unquantised checkpoint (bf16, fp16 or fp32) and choose a precision."
                )
            return tensor[rows] if tensor.get_shape() else file.get_tensor(stored)

    def _find(self, name: str) -> tuple[Path, str, tuple[int, ...]]:
        if name not in self._tensors:
            raise CheckpointError(
                f"{self._folder} has no tensor {name}, which its config.json calls for. Pass a complete checkpoint."
            )
        return self._tensors[name]
