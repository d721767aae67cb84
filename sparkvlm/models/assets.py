"""A checkpoint's small files, which a bundle carries unchanged."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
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
# What sentence-transformers adds. A bundle has no subfolders, so the pooling's config gets a name of its own there.
MODULES, TRANSFORMER, PROMPTS = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
POOLING = "pooling_config.json"
SENTENCE_PATTERNS = (MODULES, TRANSFORMER, PROMPTS, "*Pooling/config.json")


@dataclass(frozen=True)
class Assets:
    folder: Path

    def files(self) -> dict[str, Path]:
        """By the names that a bundle stores them under."""
        found = {name: self.folder / name for name in ASSET_NAMES if (self.folder / name).is_file()}
        return {**found, **self.sentence_files()}

    def sentence_files(self) -> dict[str, Path]:
        """Only BERT reads these, or an adapter for it. In another family's bundle they would change its hash."""
        if not (self.folder / MODULES).is_file() or self.optional("config.json").get("model_type", "bert") != "bert":
            return {}
        with self.translate_config_errors():
            places = [item["path"] for item in self.modules() if item["type"].endswith(".Pooling")]
            # Only a subfolder counts, or a checkpoint could have any config.json on this machine copied and shipped.
            own = [f"{place}/config.json" for place in places if re.fullmatch(r"\w[\w.-]*", place)]
        # modules.json comes last, so that a copy which has it is complete.
        names = {POOLING: POOLING, TRANSFORMER: TRANSFORMER, PROMPTS: PROMPTS, MODULES: MODULES}
        if own and (self.folder / own[0]).is_file():
            names[POOLING] = own[0]
        return {name: self.folder / path for name, path in names.items() if (self.folder / path).is_file()}

    def modules(self) -> list[dict[str, Any]]:
        return json.loads(self.text(MODULES))

    def text(self, name: str) -> str:
        try:
            return (self.folder / name).read_text(encoding="utf-8-sig")
        except (FileNotFoundError, NotADirectoryError):
            remedy = "Pass the publisher's whole checkpoint, or its Hugging Face id."
            if steps := sorted(path.parent.name for path in self.folder.glob(f"checkpoint-*/{name}")):  # a Trainer's
                remedy = f"Pass one of its checkpoints: {', '.join(steps)}."
            raise CheckpointError(f"{self.folder} has no {name}. {remedy}") from None

    def json(self, name: str) -> dict[str, Any]:
        try:
            found = json.loads(self.text(name))
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise CheckpointError(
                f"{self.folder / name} is truncated or damaged ({error}). Download it again."
            ) from error
        if not isinstance(found, dict):
            raise CheckpointError(f"{self.folder / name} holds no JSON object. Download it again.")
        return found

    @contextlib.contextmanager
    def translate_config_errors(self) -> Iterator[None]:
        """Turn an exception into a CheckpointError. It is for code whose only input is these files."""
        try:
            yield
        except CheckpointError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TemplateError, TypeError, ValueError) as error:
            fault = f"lack the key {error}" if isinstance(error, KeyError) else f"cannot be used ({error})"
            raise CheckpointError(
                f"The configs in {self.folder} {fault}. Pass the publisher's files unchanged."
            ) from error

    @cached_property
    def tokens(self) -> dict[str, str]:
        """The tokenizer's named tokens, such as `bos_token`."""
        named = self.optional("tokenizer_config.json").items()
        texts = {name: token.get("content") if isinstance(token, dict) else token for name, token in named}
        return {name: text for name, text in texts.items() if name.endswith("_token") and isinstance(text, str)}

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
        found = config.get("chat_template")
        return {item["name"]: item["template"] for item in found}["default"] if isinstance(found, list) else found


def require(config: Mapping[str, Any], **supported: object) -> None:
    """Refuse a config that switches on something we do not implement. An absent key passes."""
    for key, value in supported.items():
        if config.get(key) not in (value, None):
            raise CheckpointError(
                f"The checkpoint sets {key}={config[key]!r}, a feature that is not implemented. "
                f"Pass a checkpoint with {key}={value!r}."
            )
