"""The keywords of `Model.generate`, checked before any row runs."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sparkvlm.engine.grammar import grammar_for
from sparkvlm.images.documents import Paging
from sparkvlm.images.limits import Limits
from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import Access
from sparkvlm.models.family import Family, ImageOptions, VisionFamily
from sparkvlm.questions.schemas import Schema, as_json_schema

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
    "reuse_bytes": 0,
    "max_prompt_chars": 1,
}

_IMAGE_RANGES = {
    "resample": (0, 5),
    "jpeg_quality": (1, 100),
    **dict.fromkeys(("size", "min_pixels", "max_pixels", "num_crops"), (1, math.inf)),
}
# What a question may set, by its Param's name too.
_QUESTION_KEYS = {
    "prompt": "prompt",
    "choices": "choices",
    "schema": "output_schema",
    "outputSchema": "output_schema",
    "regex": "output_regex",
    "outputRegex": "output_regex",
    "maxOutputLength": "max_new_tokens",
    "stopStrings": "stop_strings",
}


def plain_questions(questions: Any) -> dict[str, dict[str, Any]]:
    """Each question as keywords that JSON can hold."""
    if not isinstance(questions, Mapping):
        raise ValueError("questions is a dict from each name to a prompt, or to a dict with a 'prompt'.")
    plain = {}
    for name, given in questions.items():
        given = given if isinstance(given, Mapping) else {"prompt": given}
        keys = {_QUESTION_KEYS.get(key, str(key)): value for key, value in given.items()}
        if unknown := keys.keys() - _QUESTION_KEYS.values():
            raise ValueError(f"The question {name!r} has {unknown.pop()!r}. It may have: {', '.join(_QUESTION_KEYS)}.")
        if not (name and isinstance(name, str) and keys.get("prompt") and isinstance(keys["prompt"], str)):
            raise ValueError(f"The question {name!r} needs a name and a prompt.")
        if keys.get("output_schema") is not None:
            keys["output_schema"] = as_json_schema(keys["output_schema"])
        plain[name] = keys
    return plain


def choices_problem(choices: Sequence[str]) -> str | None:
    if (
        not isinstance(choices, (list, tuple))
        or not choices
        or not all(isinstance(item, str) and item.strip() for item in choices)
    ):
        return "Choices are a list of one or more strings, none of them empty."
    return "A choice is listed twice. Remove one." if len(set(choices)) < len(choices) else None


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
    reuse_bytes: int = 256 << 20
    multibyte: bool = False
    stop_strings: Sequence[str] = ()
    choices: Sequence[str] | None = None
    output_schema: Any = None
    output_regex: str | None = None
    questions: Mapping[str, Any] = field(default_factory=dict)
    reader: Reader = field(init=False)
    schema: Schema | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "reader", reader_from(vars(self)))
        object.__setattr__(self, "schema", None if self.output_schema is None else Schema.of(self.output_schema))
        self._check_constraints()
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

    def _check_constraints(self) -> None:
        if isinstance(self.stop_strings, str) or not all(isinstance(stop, str) and stop for stop in self.stop_strings):
            raise ValueError("stop_strings is a list of strings, none of them empty.")
        if not isinstance(self.output_regex, (str, type(None))):
            raise ValueError("output_regex is the pattern's text. For a compiled one, pass its `.pattern`.")
        if self.questions and (self.prompt or self.choices is not None or self.constrained):
            raise ValueError("With questions, each has its own prompt, choices and schema. Move them there.")
        if self.choices is not None and (problem := choices_problem(self.choices) or self.choices_conflict()):
            raise ValueError(problem)
        if self.schema and self.output_regex is not None:
            raise ValueError("Give an output schema or an output regex, not both.")
        if self.constrained and (self.num_beams > 1 or self.stop_strings):
            raise ValueError("A schema or regex decides where the answer ends. Remove the stop strings and the beams.")
        if self.multibyte and self.num_beams > 1:
            raise ValueError("Multibyte decoding does not search beams. Turn one of them off.")

    def choices_conflict(self) -> str | None:
        """Choices are scored and not decoded, so the settings of decoding could have no effect."""
        unused = {
            "a schema or regex": self.constrained,
            "questions (give each its own list)": self.questions,
            "sampling": self.sampling,
            "beams": self.num_beams > 1,
            "stop strings or ids": self.stop_strings or self.stop_token_ids,
            "a minimum length": self.min_new_tokens or self.min_length,
            "penalties or bans": self.repetition_penalty != 1 or self.no_repeat_ngram_size or self.ignore_token_ids,
        }
        return next((f"Choices do not go with {name}. Remove one." for name, on in unused.items() if on), None)

    def asked(self) -> dict[str, Options]:
        """The options of each question, by name; with no questions, these alone."""
        asked = {}
        for name, keys in plain_questions(self.questions).items():
            try:
                asked[name] = replace(self, questions={}, **keys)
            except ValueError as error:
                raise ValueError(f"The question {name!r}: {error}") from None
        return asked or {"": self}

    def grammar(self, family: Family) -> str | None:
        if not self.constrained:
            return None
        return grammar_for(self.schema.json_schema if self.schema else None, self.output_regex, family.answer_lead)

    @property
    def constrained(self) -> bool:
        return self.output_schema is not None or self.output_regex is not None

    @property
    def sampling(self) -> bool:
        return self.do_sample and self.temperature > 0

    @property
    def most_new_tokens(self) -> float:
        return 200 if self.max_new_tokens is None and self.max_length is None else _or_infinity(self.max_new_tokens)

    @property
    def image(self) -> ImageOptions:
        return ImageOptions(self.image_detail, self.max_image_tokens, self.preprocessor)

    def plain(self, names: Iterable[str]) -> dict[str, Any]:
        """Those options, with schemas as JSON: an executor may not know a Pydantic class."""
        schema = None if self.output_schema is None else as_json_schema(self.output_schema)
        values = {**vars(self), "output_schema": schema, "questions": plain_questions(self.questions)}
        return {name: values[name] for name in names}

    def check_for(self, family: Family, row_choices: bool = False) -> None:
        if row_choices and (problem := self.choices_conflict()):
            raise ValueError(problem)
        for question in self.asked().values():
            question.grammar(family)
        if self.multibyte and family.output_heads == 1:
            raise ValueError(f"This {family.name} model has one output head, so it cannot decode multibyte.")
        for key, (least, most) in _IMAGE_RANGES.items():
            value = self.preprocessor.get(key, least)
            if not least <= (min(value.values()) if isinstance(value, Mapping) else value) <= most:
                raise ValueError(f"{key} must be between {least} and {most}; got {value}.")
        if self.preprocessor.get("min_pixels", 0) > self.preprocessor.get("max_pixels", math.inf):
            raise ValueError("min_pixels is above max_pixels. Lower one or raise the other.")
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
