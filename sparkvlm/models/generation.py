"""The settings in a checkpoint's generation config that change greedy decoding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

from sparkvlm.core.errors import CheckpointError
from sparkvlm.models.assets import Assets

GENERATION_CONFIG = "generation_config.json"
# What transformers would apply and we do not, with the value at which each does nothing.
_NOT_IMPLEMENTED = {
    "encoder_repetition_penalty": 1,
    "guidance_scale": 1,
    "encoder_no_repeat_ngram_size": 0,
    "penalty_alpha": 0,
    "token_healing": False,
    **dict.fromkeys(("sequence_bias", "forced_bos_token_id", "forced_eos_token_id", "force_words_ids")),
    **dict.fromkeys(("exponential_decay_length_penalty", "stop_strings", "watermarking_config", "dola_layers")),
}


@dataclass(frozen=True)
class GenerationConfig:
    """The fields have transformers' names."""

    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    min_length: int = 0
    min_new_tokens: int | None = None  # if set, it replaces min_length
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    bad_words_ids: Sequence[Sequence[int]] = ()

    @classmethod
    def read(cls, assets: Assets, vocab_size: int) -> GenerationConfig:
        """Without the file, config.json is read, as in transformers. Older checkpoints keep these settings there."""
        name = GENERATION_CONFIG if (assets.folder / GENERATION_CONFIG).is_file() else "config.json"
        given = {key: value for key, value in assets.json(name).items() if value not in (None, [])}
        for key, neutral in _NOT_IMPLEMENTED.items():
            if given.get(key, neutral) != neutral:
                raise CheckpointError(
                    f"{assets.folder / name} sets {key}={given[key]!r}, which changes the answers and is not "
                    "implemented. To do without it, remove it from a copy of the checkpoint, and pass that."
                )
        with assets.translate_config_errors():
            found = cls(**{item.name: given[item.name] for item in fields(cls) if item.name in given})
            found._check(vocab_size)
        return found

    def _check(self, vocab_size: int) -> None:
        if not 0 < self.repetition_penalty < math.inf:
            raise ValueError("repetition_penalty must be above 0")
        counts = self.no_repeat_ngram_size, self.min_length, self.min_new_tokens or 0
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ValueError("no_repeat_ngram_size, min_length and min_new_tokens must be whole numbers")
        lists = self.suppress_tokens, self.begin_suppress_tokens, *self.bad_words_ids
        are_ids = all(isinstance(token, int) and 0 <= token < vocab_size for tokens in lists for token in tokens)
        if not (are_ids and all(self.bad_words_ids)):
            raise ValueError(f"suppressed tokens and bad words must be lists of ids from 0 to {vocab_size - 1}")
