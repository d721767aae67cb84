"""A checkpoint's small files, which a bundle carries unchanged."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError

SIDE_TENSORS, SENTENCEPIECE = "side.tensors", "spiece.model"
ASSET_NAMES = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.json",
    "chat_template.jinja",
    SENTENCEPIECE,
)


@dataclass(frozen=True)
class Assets:
    folder: Path

    def text(self, name: str) -> str:
        try:
            return (self.folder / name).read_text(encoding="utf-8-sig")
        except (FileNotFoundError, NotADirectoryError):
            raise CheckpointError(
                f"{self.folder} has no {name}. Pass the publisher's whole checkpoint, or its Hugging Face id."
            ) from None

    def json(self, name: str) -> dict[str, Any]:
        try:
            return json.loads(self.text(name))
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise CheckpointError(
                f"{self.folder / name} is truncated or damaged ({error}). Download it again."
            ) from error

    def optional(self, name: str) -> dict[str, Any]:
        return self.json(name) if (self.folder / name).is_file() else {}

    def preprocessor(self) -> dict[str, Any]:
        nested = self.optional("processor_config.json").get("image_processor")
        return nested or self.json("preprocessor_config.json")

    def side_tensors(self) -> dict[str, Array]:
        return load_file(self.folder / SIDE_TENSORS)

    def chat_template(self) -> str | None:
        if (self.folder / "chat_template.jinja").is_file():
            return self.text("chat_template.jinja")
        config = self.optional("chat_template.json") or self.optional("tokenizer_config.json")
        return config.get("chat_template")


def require(config: Mapping[str, Any], **supported: object) -> None:
    """Refuse a config that switches on something we do not implement. An absent key passes."""
    for key, value in supported.items():
        if config.get(key) not in (value, None):
            raise CheckpointError(
                f"The checkpoint sets {key}={config[key]!r}, a feature that is not implemented. "
                f"Pass a checkpoint with {key}={value!r}."
            )
