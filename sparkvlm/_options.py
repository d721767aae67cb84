"""The keywords of `Model.generate`, checked before any row runs."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparkvlm.images.documents import Paging
from sparkvlm.images.limits import Limits
from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import Access
from sparkvlm.models.family import Family, ImageOptions, VisionFamily

_CHOICES = {
    "image_detail": ("auto", "reference", "low"),
    "prompt_format": ("auto", "chat", "raw"),
    "on_error": ("record", "fail"),
    "pages": ("single", "together"),
}
_LEAST = {
    "max_new_tokens": 0,
    "min_new_tokens": 0,
    "max_length": 0,
    "min_length": 0,
    "max_input_length": 1,
    "top_k": -1,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "batch_size": 1,
    "kv_cache_bytes": 1,
    "max_image_tokens": 1,
    "max_image_bytes": 1,
    "max_image_pixels": 1,
    "max_pages": 1,
    "max_images": 1,
    "max_prompt_chars": 1,
}


def check_choice(name: str, value: object, allowed: Collection[str]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}; got {value!r}.")


def reader_from(options: Mapping[str, Any]) -> Reader:
    """From the options about reading images, which ImageAssembler has too."""

    def given(**names: str) -> dict[str, Any]:
        return {field: options[name] for field, name in names.items() if name in options}

    return Reader(
        Access(**given(roots="allowed_roots", hosts="allowed_hosts", timeout="fetch_timeout", retries="fetch_retries")),
        Paging(**given(mode="pages", range="page_range", resolution="resolution")),
        Limits(**given(bytes="max_image_bytes", pixels="max_image_pixels", pages="max_pages")),
    )


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/parameters.md describes each."""

    max_new_tokens: int | None = None
    min_new_tokens: int = 0
    max_length: int | None = None
    min_length: int = 0
    max_input_length: int | None = None
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    ignore_token_ids: Sequence[int] = ()
    stop_token_ids: Sequence[int] = ()
    num_beams: int = 1
    batch_size: int | None = None
    kv_cache_bytes: int = 1 << 30
    prompt: str | None = None
    system_prompt: str | None = None
    prompt_format: str = "auto"
    image_detail: str = "auto"
    max_image_tokens: int | None = None
    preprocessor: Mapping[str, Any] = field(default_factory=dict)
    on_error: str = "record"
    allowed_roots: Sequence[str] | None = None
    allowed_hosts: Sequence[str] = ()
    fetch_timeout: float = Access.timeout
    fetch_retries: int = Access.retries
    pages: str = Paging.mode
    page_range: str | None = None
    resolution: int = Paging.resolution
    max_image_bytes: int = Limits.bytes
    max_image_pixels: int = Limits.pixels
    max_pages: int = Limits.pages
    max_images: int = 64
    max_prompt_chars: int = 1_000_000
    reader: Reader = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reader", reader_from(vars(self)))
        for name, allowed in _CHOICES.items():
            check_choice(name, getattr(self, name), allowed)
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Integral) and int(value) >= least):
                raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be 0 or more; got {self.temperature}.")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1; got {self.top_p}.")
        if not 0 < self.repetition_penalty < math.inf:
            raise ValueError(f"repetition_penalty must be above 0; got {self.repetition_penalty}.")
        if self.num_beams > 1 and self.sampling:
            raise ValueError("Beam search does not sample. Set num_beams (beamSize) to 1, or turn sampling off.")
        if self.min_new_tokens > self.most_new_tokens or self.min_length > _or_infinity(self.max_length):
            raise ValueError("The minimum output length is above the maximum. Lower one or raise the other.")

    @property
    def sampling(self) -> bool:
        return self.do_sample and self.temperature > 0

    @property
    def most_new_tokens(self) -> float:
        return 200 if self.max_new_tokens is None and self.max_length is None else _or_infinity(self.max_new_tokens)

    @property
    def image(self) -> ImageOptions:
        return ImageOptions(self.image_detail, self.max_image_tokens, self.preprocessor)

    def check_for(self, family: Family) -> None:
        for name in ("ignore_token_ids", "stop_token_ids"):
            if unknown := [token for token in getattr(self, name) if not 0 <= token < family.vocab_size]:
                raise ValueError(
                    f"{name} has {unknown[0]}, but this model's ids run from 0 to {family.vocab_size - 1}. "
                    "Remove it; the model's own stop tokens always apply."
                )
        if unknown_keys := sorted(set(self.preprocessor) - family.preprocessor_keys):
            known = ", ".join(sorted(family.preprocessor_keys)) or "none"
            raise ValueError(f"{family.name} has no image setting {unknown_keys[0]!r}. It has: {known}.")
        for key in ("image_mean", "image_std"):
            if len(self.preprocessor.get(key, "rgb")) != 3:
                raise ValueError(f"{key} needs three values: red, green and blue.")
        if self.max_image_tokens is not None and not isinstance(family, VisionFamily):
            raise ValueError(f"{family.name} reads no images. Remove max_image_tokens.")
        if self.system_prompt and (family.chat is None or self.prompt_format == "raw"):
            raise ValueError("A system prompt needs a chat template. Write it into the raw prompt instead.")


def _or_infinity(limit: int | None) -> float:
    return math.inf if limit is None else limit
