"""What sentence-transformers keeps beside a transformer's config: its pooling, length limit and prefixes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sparkvlm.core.errors import CheckpointError
from sparkvlm.models.assets import MODULES, POOLING, PROMPTS, TRANSFORMER, Assets, require

DEFAULT_TEXT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_POOLINGS = ("mean", "cls", "max")
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
# E5 was trained with these prefixes, and only its model card says so.
_E5_NAME = re.compile(r"(.*/)?(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)
_E5_PREFIXES = {"query": "query: ", "document": "passage: "}


@dataclass(frozen=True)
class SentenceConfig:
    pooling: str
    max_seq_length: int  # in tokens, the start and end tokens included
    do_lower_case: bool
    prefixes: Mapping[str, str]  # for "query" and "document", as the configs state them

    @classmethod
    def read(cls, assets: Assets, positions: int) -> SentenceConfig:
        """`positions` is the most tokens that the weights allow."""
        _check_modules(assets)
        transformer, model = assets.optional(TRANSFORMER), assets.optional(PROMPTS)
        tokenizer = assets.optional("tokenizer_config.json")
        require(transformer, model_args={}, tokenizer_args={}, config_args={})
        require(model, truncate_dim=None)
        require(tokenizer, truncation_side="right")
        length = int(min(transformer.get("max_seq_length") or tokenizer.get("model_max_length", positions), positions))
        if length < 3:
            raise ValueError(f"max_seq_length is {length}, which leaves no room for a text")
        prefixes = {role: _prefix(model, role) for role in _PROMPT_NAMES}
        return cls(_pooling(assets), length, bool(transformer.get("do_lower_case")), prefixes)

    def prefixes_of(self, model_name: str) -> Mapping[str, str]:
        return self.implied_prefixes(model_name) or self.prefixes

    def implied_prefixes(self, model_name: str) -> Mapping[str, str]:
        """The prefixes that a model of that name needs, if its configs state none."""
        return _E5_PREFIXES if _E5_NAME.fullmatch(model_name) and not any(self.prefixes.values()) else {}


def _check_modules(assets: Assets) -> None:
    """A Normalize module changes nothing, since every vector is given unit length."""
    if not (assets.folder / MODULES).is_file():
        raise CheckpointError(
            f"{assets.folder} is a plain BERT: it has no {MODULES} to say how its tokens are pooled into a vector. "
            f"Pass a whole sentence-transformers checkpoint, such as {DEFAULT_TEXT_EMBEDDER}."
        )
    kinds = [re.sub(r"^sentence_transformers\.(.*\.)?", "", module["type"]) for module in assets.modules()]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise CheckpointError(
            f"{assets.folder} has the modules {', '.join(kinds)}, and only Transformer, Pooling and Normalize, in "
            f"that order, are implemented. Pass a checkpoint with no others, such as {DEFAULT_TEXT_EMBEDDER}."
        )


def _pooling(assets: Assets) -> str:
    if (path := assets.sentence_files().get(POOLING)) is None:
        raise CheckpointError(
            f"{assets.folder} has no {assets.modules()[1]['path']}/config.json, which says how its tokens are pooled. "
            "Pass the publisher's whole checkpoint, or its Hugging Face id."
        )
    config = Assets(path.parent).json(path.name)
    require(config, include_prompt=True)
    # A config either names its mode, or has a switch for each. The mean's is on by default.
    switches = {"pooling_mode_mean_tokens": True, **config}.items()
    modes = config.get("pooling_mode") or [
        re.sub(r"^pooling_mode_|_tokens?$", "", key) for key, on in switches if on and key.startswith("pooling_mode_")
    ]
    mode = (modes if isinstance(modes, str) else "+".join(modes)).lower()
    if mode not in _POOLINGS:
        raise CheckpointError(
            f"The pooling {mode!r} of {assets.folder} is not implemented. "
            f"Pass a checkpoint that uses one of: {', '.join(_POOLINGS)}."
        )
    return mode


def _prefix(config: Mapping[str, Any], role: str) -> str:
    """The role's own prompt. Failing that, the default prompt, unless that is the other role's."""
    prompts, default = config.get("prompts") or {}, config.get("default_prompt_name")
    is_general = default and not any(default in names for names in _PROMPT_NAMES.values())
    return next(filter(None, map(prompts.get, _PROMPT_NAMES[role])), prompts[default] if is_general else "")
