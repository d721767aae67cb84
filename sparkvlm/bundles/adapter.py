"""Merges a LoRA adapter in PEFT's layout into its base's weights, as they are read."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from sparkvlm.bundles.checkpoint import Checkpoint, StoredWeights
from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError
from sparkvlm.models.assets import Assets
from sparkvlm.models.family import BaseFamily

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_REMEDY = "Merge it with PEFT's merge_and_unload(), save the model as safetensors, and pass that."
# Any other setting that is switched on is refused as an unknown LoRA variant.
_KNOWN = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "base_model_name_or_path", "revision"),
    *("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "fan_in_fan_out", "bias", "lora_bias"),
    *("target_modules", "exclude_modules", "modules_to_save", "layers_to_transform", "layers_pattern"),
    *("inference_mode", "lora_dropout", "init_lora_weights", "eva_config", "megatron_core", "qalora_group_size"),
    *("ensure_weight_tying", "runtime_config", "merge_weights"),
}
_BASE_UNCHANGED = (True, False, None, "gaussian", "eva", "orthogonal")  # init_lora_weights that leave the base as it is
_FACTOR = re.compile(r"(.+)\.(lora_[AB]\.weight|lora_embedding_[AB]|lora_B\.bias)")


def read_config(folder: Path) -> dict[str, Any] | None:
    """The adapter's config, or None if the folder has no adapter."""
    if not any((folder / name).is_file() for name in (CONFIG, WEIGHTS, "adapter_model.bin")):
        return None
    config = Assets(folder).json(CONFIG)
    variants = [name for name, value in config.items() if value and name not in _KNOWN]
    variants = ["peft_type"] if str(config.get("peft_type")).upper() != "LORA" else variants
    variants += ["init_lora_weights"] * (config.get("init_lora_weights") not in _BASE_UNCHANGED)
    if variants:
        name = variants[0]
        raise CheckpointError(
            f"The adapter in {folder} has {name}={config.get(name)!r}{' (DoRA)' * (name == 'use_dora')}, "
            f"and only plain LoRA and rsLoRA are merged here. {_REMEDY}"
        )
    return config


def weight_file(folder: Path) -> Path:
    if not (folder / WEIGHTS).is_file():
        raise CheckpointError(
            f"The adapter in {folder} has no {WEIGHTS}. Save it with safe_serialization=True, or delete "
            f"{CONFIG} if it is a leftover."
        )
    return folder / WEIGHTS


class Merged:
    def __init__(self, base: StoredWeights, folder: Path, family: BaseFamily) -> None:
        self._base, self._folder, self._family = base, folder, family
        self._config = read_config(folder) or {}
        self._own = Checkpoint([weight_file(folder)], lambda name: name.removeprefix("base_model.model."))
        self._replaced: dict[str, str] = {}  # the adapter's tensors that take the place of the base's
        self._modules: dict[str, str] = {}  # for each tensor that is added to, the adapter's name for its layer
        for stored in self._own:
            if found := _FACTOR.fullmatch(stored):
                part = "bias" if found[2].endswith("bias") else "weight"
                self._modules[family.tensor_name(f"{found[1]}.{part}")] = found[1]
            else:
                self._replaced[family.tensor_name(stored.replace(".base_layer.", "."))] = stored
        if not self._modules:
            raise self._misfit("has no LoRA weights")
        for name in [*self._modules, *self._replaced]:
            self._check(name)

    @property
    def values(self) -> int:
        return self._base.values

    def __contains__(self, name: str) -> bool:
        return name in self._base

    def shape(self, name: str) -> tuple[int, ...]:
        return self._own.shape(self._replaced[name]) if name in self._replaced else self._base.shape(name)

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        return self.read_stored(name, rows).astype(np.float32, copy=False)

    def read_stored(self, name: str, rows: slice) -> Array:
        source, stored = (self._own, self._replaced[name]) if name in self._replaced else (self._base, name)
        if name not in self._modules:
            return source.read_stored(stored, rows)
        values, (left, right) = source.read(stored, rows), self._factors(name)
        return values + (left[rows] @ right).reshape(values.shape)

    def check_used(self) -> None:
        self._base.check_used()

    def check_not_merged(self) -> None:
        """Refuse weights that already contain the update, as when a merged model is saved beside its adapter."""
        overlap = size = variance = 0.0
        for name in self._modules:
            left, right = self._factors(name)
            weights = self._base.read(name).reshape(len(left), -1)
            own = float(np.sum((left.T @ left) * (right @ right.T)))  # the change's sum of squares
            overlap += float(np.sum((left.T @ weights) * right))
            size, variance = size + own, variance + own * float(np.mean(np.square(weights)))
        # The inner product with the update is near 0 for a base, and near `size` once merged. Allow for chance.
        if abs(overlap - size) + 3 * math.sqrt(variance) < 0.75 * size:
            raise CheckpointError(
                f"The checkpoint in {self._folder} seems to have its adapter merged in already. Move {CONFIG} and "
                f"{WEIGHTS} to another folder. To apply them all the same, name this one there as their base."
            )

    def _factors(self, name: str) -> tuple[Array, Array]:
        """Two matrices whose product is the LoRA update, in the layout of the base's tensor."""
        module = self._modules[name]
        is_table = f"{module}.lora_embedding_A" in self._own or f"{module}.lora_embedding_B" in self._own
        parts = [f"{module}.lora_embedding_{side}" if is_table else f"{module}.lora_{side}.weight" for side in "AB"]
        down, up = (value.reshape(len(value), -1) for value in map(self._own.read, parts))
        if (rank := self._setting("r", "rank_pattern", module)) != len(down) or up.shape[1] != rank:
            raise self._misfit(f"has rank {len(down)} at {module}, where its config says {rank}")
        scale = self._setting("lora_alpha", "alpha_pattern", module)
        scale = np.float32(scale / (math.sqrt(rank) if self._config.get("use_rslora") else rank))
        if name.endswith(".bias"):
            return self._own.read(f"{module}.lora_B.bias")[:, None], np.full((1, 1), scale)
        return (down.T, scale * up.T) if is_table or self._family.is_transposed(name) else (scale * up, down)

    def _setting(self, key: str, patterns: str, module: str) -> Any:
        own = (self._config.get(patterns) or {}).items()
        return next((value for end, value in own if re.fullmatch(rf"(.*\.)?({end})", module)), self._config.get(key, 8))

    def _check(self, name: str) -> None:
        tied = self._family.is_tied(self._base) and name in (self._family.embedding, "lm_head.weight")
        if tied:
            raise CheckpointError(
                f"The adapter in {self._folder} changes {name}, while its base uses one tensor as both the token "
                f"table and the output head. Set tie_word_embeddings to false. {_REMEDY}"
            )
        if name not in self._base:
            raise self._misfit(f"has {self._replaced.get(name, name)}, which its base lacks")
        if name in self._modules:
            (left, right), shape = self._factors(name), self.shape(name)
            if (len(left), right.shape[1]) != (shape[0], math.prod(shape[1:])):
                raise self._misfit(f"does not fit its base's {name}, which is {list(shape)}")

    def _misfit(self, fault: str) -> CheckpointError:
        return CheckpointError(f"The adapter in {self._folder} {fault}. Pass it with the base that it was trained on.")
