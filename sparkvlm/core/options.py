"""Every option, in groups. After a change here, run `python scripts/make_stubs.py`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sparkvlm.core.declaration import OptionGroup, option

ENGINES = ("onnx", "openvino")
PRECISIONS = ("fp32", "fp16", "int8", "int4")
DEVICES = ("cpu", "cuda", "gpu")
DATE_ORDERS = ("dmy", "mdy", "ymd")
FROM_CHECKPOINT = ("min_new_tokens", "min_length", "repetition_penalty", "no_repeat_ngram_size")
DEFAULT_FPS = 1.0
_NEW_TOKENS = 200
_NOT_NEGATIVE = ("0 or more", lambda value: 0 <= value < math.inf)
POSITIVE = ("above 0", lambda value: 0 < value < math.inf)
_TEXTS = (
    "a list of strings, none of them empty",
    lambda value: not isinstance(value, str) and all(isinstance(item, str) and item for item in value),
)


def _with_default(group: type[OptionGroup], name: str, default: Any) -> Any:
    item = group.declared()[name]
    return option(default, item.doc, choices=item.choices, least=item.least, flag=True)


def _checkpoints_unless_set(neutral: float, doc: str, **more: Any) -> Any:
    """An option that a checkpoint's generation config may also set. `neutral` is the value that does nothing."""
    return option(None, f"{doc}; the checkpoint's unless set", param_default=neutral, neutral=neutral, **more)


def _are_templates(value: Any) -> bool:
    texts = value if isinstance(value, (list, tuple)) else [value]
    return bool(texts) and all(isinstance(text, str) and "{}" in text for text in texts)


@dataclass(frozen=True, kw_only=True)
class Loading(OptionGroup):
    """How a model is loaded. The fingerprint records the precision with the model."""

    engine: str = option("auto", "The runtime", choices=("auto", *ENGINES), flag=True, fingerprint=None)
    precision: str = option(
        "auto", "fp32 gives the publisher's answers", choices=("auto", *PRECISIONS), flag=True, fingerprint=None
    )
    device: str = option("cpu", "Where the model runs", choices=DEVICES, flag=True, fingerprint=None)
    threads: int | None = option(None, "Threads for each worker; by default spark.task.cpus", least=1, fingerprint=None)


@dataclass(frozen=True, kw_only=True)
class TextLimit(OptionGroup):
    max_prompt_chars: int = option(1_000_000, "A longer prompt is refused untokenised", least=1, param_default=None)


@dataclass(frozen=True, kw_only=True)
class Prompting(TextLimit):
    prompt: str | None = option(
        None,
        "The prompt for rows that have none; {name} is filled from a column",
        flag="--prompt -p",
        fingerprint="prompt",
    )
    system_prompt: str | None = option(None, "The chat's system message", flag=True, fingerprint="prompt")
    prompt_format: str = option("auto", "Plain text (chat) or markup (raw)", choices=("auto", "chat", "raw"), flag=True)
    max_input_length: int | None = option(None, "A longer prompt, in tokens, is an error", least=1)


@dataclass(frozen=True, kw_only=True)
class Sampling(OptionGroup):
    """A Param's name or default differs from the keyword's only to match Spark NLP."""

    default_new_tokens: ClassVar[int] = _NEW_TOKENS

    max_new_tokens: int | None = option(
        None,
        "The most new tokens, a stop token included; 200 unless set",
        least=0,
        param="maxOutputLength",
        param_default=_NEW_TOKENS,
        unset=_NEW_TOKENS,
        flag=True,
    )
    min_new_tokens: int | None = _checkpoints_unless_set(
        0, "New tokens before a stop token is allowed", least=0, param="minOutputLength", flag=True
    )
    max_length: int | None = option(None, "The most tokens, the prompt's included", least=0, param=False)
    min_length: int | None = _checkpoints_unless_set(
        0, "Tokens, the prompt's included, before a stop is allowed", least=0, param=False
    )
    do_sample: bool = option(False, "Sample, rather than take the best token")
    temperature: float = option(1.0, "Divides the logits when sampling; 0 is greedy", rule=_NOT_NEGATIVE)
    top_k: int = option(0, "Sample from this many tokens; 0 or -1 for all", least=-1, param_default=50)
    top_p: float = option(
        1.0,
        "Sample from the likeliest tokens that reach this mass",
        rule=("above 0 and at most 1", lambda value: 0 < value <= 1),
    )
    seed: int | None = option(None, "Makes a row's sampled answer repeatable", param="randomSeed")
    repetition_penalty: float | None = _checkpoints_unless_set(
        1.0, "Above 1, discourages tokens already seen", rule=POSITIVE, flag=True
    )
    no_repeat_ngram_size: int | None = _checkpoints_unless_set(
        0, "No n-gram of this size occurs twice", least=0, flag=True
    )
    ignore_token_ids: Sequence[int] = option((), "Tokens that are never produced")
    stop_token_ids: Sequence[int] = option((), "Tokens that end an answer, beside the model's own")
    stop_strings: Sequence[str] = option((), "The answer ends before the first of these", rule=_TEXTS, flag="--stop")
    num_beams: int = option(1, "Beams to search; 1 is no search", least=1, param="beamSize")
    on_loop: str = option(
        "continue", "Whether an answer that loops is stopped early", choices=("continue", "stop"), flag=True
    )
    keep_special_tokens: bool = option(False, "Leave special tokens, such as DocTags, in the answer", flag=True)
    multibyte: bool = option(
        False, "Check several guessed bytes in each step; the answer is the same", param=False, fingerprint=None
    )

    @property
    def sampling(self) -> bool:
        return self.do_sample and self.temperature > 0

    @property
    def most_new_tokens(self) -> float:
        if self.max_new_tokens is None:
            return self.default_new_tokens if self.max_length is None else math.inf
        return self.max_new_tokens

    def for_fingerprint(self, part: str) -> dict[str, Any]:
        found = super().for_fingerprint(part)
        if self.max_length is not None and "max_new_tokens" in found:  # unset, it would then mean no limit
            found["max_new_tokens"] = self.max_new_tokens
        return found


@dataclass(frozen=True, kw_only=True)
class Choosing(OptionGroup):
    choices: Sequence[str] | Mapping[str, str] | None = option(
        None, "The answer is one of these: a list, or a dict of their descriptions", flag=True
    )
    multi_label: bool = option(False, "The answer is every choice that applies, perhaps none", flag=True)
    questions: Mapping[str, Any] = option(
        {}, "Names to prompts, each giving a column", param_default=None, flag=True, fingerprint="prompt"
    )


@dataclass(frozen=True, kw_only=True)
class Labelling(OptionGroup):
    label_template: str | Sequence[str] = option(
        "This is a photo of {}.",
        "The text that SigLIP or CLIP compares an image with, for each choice; several are averaged",
        rule=("a text with {} where the label goes, or a list of such texts", _are_templates),
        flag=True,
    )

    @property
    def label_templates(self) -> tuple[str, ...]:
        return (self.label_template,) if isinstance(self.label_template, str) else tuple(self.label_template)


@dataclass(frozen=True, kw_only=True)
class Prefixing(OptionGroup):
    embed_as: str = option(
        "document", "The texts' role in a search, which picks a text embedder's prefix", choices=("document", "query")
    )
    text_prefix: str | None = option(
        None,
        "Goes before each text, in place of the text embedder's own prefix",
        rule=("a string", lambda value: isinstance(value, str)),
    )


@dataclass(frozen=True, kw_only=True)
class Constraints(Choosing):
    output_schema: Any = option(None, "A JSON Schema, DDL string, StructType or Pydantic model", flag="--schema")
    schema_mode: str = option(
        "auto",
        "Ask for a schema field by field, or as one JSON object",
        choices=("auto", "fields", "object"),
        flag=True,
    )
    date_order: str | None = option(None, "How to read a date such as 03/04/18", choices=DATE_ORDERS, flag=True)
    output_regex: str | None = option(
        None,
        "The whole answer matches this",
        rule=("a pattern's text (for a compiled one, its `.pattern`)", lambda value: isinstance(value, str)),
        flag="--regex",
    )

    @property
    def constrained(self) -> bool:
        return self.output_schema is not None or self.output_regex is not None


@dataclass(frozen=True, kw_only=True)
class PixelLimit(OptionGroup):
    max_image_pixels: int = option(
        300_000_000, "A larger image is refused from its header", least=1, param_default=None, flag=True
    )


@dataclass(frozen=True, kw_only=True)
class Viewing(PixelLimit):
    image_detail: str = option(
        "auto", "How many pixels the model sees", choices=("auto", "reference", "low"), flag=True
    )
    preprocessor: Mapping[str, Any] = option({}, "Overrides keys of the checkpoint's preprocessor config", param=False)


@dataclass(frozen=True, kw_only=True)
class Images(Viewing):
    max_image_tokens: int | None = option(None, "The most tokens that one image takes", least=1, flag=True)
    max_images: int = option(64, "The most images or pages in one row", least=1, param_default=None, flag=True)


@dataclass(frozen=True, kw_only=True)
class Reading(OptionGroup):
    allowed_roots: Sequence[str] | None = option(
        None, "Folders and URIs that a table's paths may lie under", flag="--allow-root", fingerprint=None
    )
    allowed_hosts: Sequence[str] = option(
        (), "Hosts that a table's URLs may name", param_default=None, flag="--allow-host", fingerprint=None
    )
    fetch_timeout: float = option(
        30.0, "Seconds for each attempt at a URL", rule=POSITIVE, param_default=None, flag=True, fingerprint=None
    )
    fetch_retries: int = option(
        2,
        "Further attempts after a transient fault",
        rule=_NOT_NEGATIVE,
        param_default=None,
        flag=True,
        fingerprint=None,
    )
    pages: str = option(
        "single", "What becomes of a document's pages", choices=("single", "each", "together"), flag=True
    )
    page_range: str | None = option(None, "The pages to read, such as 1-3,7,10-", flag=True)
    resolution: int = option(150, "Dots an inch, for PDFs", rule=POSITIVE, param_default=None, flag=True)
    render_timeout: float = option(
        30.0,
        "Seconds for each page of a PDF, or frame of a video",
        rule=POSITIVE,
        param_default=None,
        flag=True,
        fingerprint=None,
    )
    max_image_bytes: int = option(256 << 20, "A larger file is refused", least=1, param_default=None, flag=True)
    max_pages: int = option(2000, "A longer document is refused", least=1, param_default=None, flag=True)
    fps: float | None = option(
        None, "Frames to read for each second of a video; 1 unless set", rule=POSITIVE, unset=DEFAULT_FPS, flag=True
    )
    key_frames: bool = option(False, "Read a video's key frames, in place of fps", param_default=None, flag=True)
    max_frames: int | None = option(None, "The most frames of a video, spread evenly over it", least=1, flag=True)
    min_frame_change: float | None = option(
        None,
        "Keep a frame only if this share of it differs from the last one kept",
        rule=("above 0 and at most 1", lambda value: 0 < value <= 1),
        flag=True,
    )
    max_video_bytes: int = option(64 << 30, "A larger video is refused", least=1, param_default=None, flag=True)
    max_video_seconds: float = option(
        6 * 3600.0, "A longer video is refused", rule=POSITIVE, param_default=None, flag=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.key_frames and self.fps is not None:
            raise ValueError("Give fps or keyFrames (key_frames), not both.")


FRAME_OPTIONS = ("fps", "key_frames", "max_frames", "min_frame_change")  # any of which asks for video


@dataclass(frozen=True, kw_only=True)
class ErrorHandling(OptionGroup):
    on_error: str = option("record", "Record a row's fault, or fail", choices=("record", "fail"), fingerprint=None)


@dataclass(frozen=True, kw_only=True)
class Batching(ErrorHandling):
    batch_size: int | None = option(
        None, "The most rows run together; automatic unless set", least=1, flag=True, fingerprint=None
    )


@dataclass(frozen=True, kw_only=True)
class Resources(Batching):
    kv_cache_bytes: int = option(
        1 << 30, "The KV cache's budget in each worker", least=1, param_default=None, fingerprint=None
    )
    reuse_bytes: int = option(
        256 << 20, "Memory for image features and shared prefixes", least=0, param_default=None, fingerprint=None
    )


@dataclass(frozen=True, kw_only=True)
class Parsing(OptionGroup):
    """How pages become Markdown. It gives three of a model's options defaults that suit a printed page."""

    text_layer: str = option(
        "auto", "When a PDF's own text is used in place of the model", choices=("auto", "always", "never"), flag=True
    )
    max_new_tokens: int = option(4096, "The most tokens for a page", least=1, param="maxOutputLength", flag=True)
    image_detail: str = _with_default(Viewing, "image_detail", "reference")
    max_image_pixels: int = _with_default(Viewing, "max_image_pixels", Viewing.max_image_pixels)


# What an embedder honours when it classifies. It refuses every other option.
CLASSIFYING = (Viewing, Reading, Batching, Choosing, Labelling)
# What an endpoint honours.
SERVED = (
    *("prompt", "system_prompt", "max_prompt_chars", "max_image_pixels", "max_images", "on_error"),
    *("max_new_tokens", "do_sample", "temperature", "top_p", "seed", "stop_strings"),
    *("output_schema", "schema_mode", "date_order", *Choosing.declared(), *Reading.declared()),
)


@dataclass(frozen=True, kw_only=True)
class Options(Resources, Reading, Images, Labelling, Constraints, Sampling, Prompting):
    """The keywords of `Model.generate`, and the rules that hold between them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.questions and (self.prompt or self.choices is not None or self.multi_label or self.constrained):
            raise ValueError("With questions, each has its own prompt, choices and schema. Move them there.")
        if self.choices is not None and (problem := choices_problem(self.choices) or self.choices_conflict()):
            raise ValueError(problem)
        if self.multi_label and (problem := self.choices_conflict()):
            raise ValueError(problem)
        if (self.date_order or self.schema_mode != "auto") and self.output_schema is None and not self.questions:
            raise ValueError("date_order and schema_mode are for an output schema. Give one, or remove them.")
        if self.schema_mode == "fields" and self.needs_whole_object:
            raise ValueError("Sampling and a minimum length need schema_mode='object'. Set it, or remove them.")
        if self.output_schema is not None and self.output_regex is not None:
            raise ValueError("Give an output schema or an output regex, not both.")
        if self.constrained and (self.num_beams > 1 or self.stop_strings):
            raise ValueError("A schema or regex decides where the answer ends. Remove the stop strings and the beams.")
        if self.constrained and self.keep_special_tokens:
            raise ValueError("A schema or regex allows no special tokens. Remove keep_special_tokens.")
        if self.multibyte and self.num_beams > 1:
            raise ValueError("Multibyte decoding does not search beams. Turn one of them off.")
        if self.num_beams > 1 and self.sampling:
            raise ValueError("Beam search does not sample. Set num_beams (beamSize) to 1, or turn sampling off.")
        longest = math.inf if self.max_length is None else self.max_length
        if (self.min_new_tokens or 0) > self.most_new_tokens or (self.min_length or 0) > longest:
            raise ValueError("The minimum output length is above the maximum. Lower one or raise the other.")

    @property
    def needs_whole_object(self) -> bool:
        return bool(self.sampling or self.min_new_tokens or self.min_length)

    def choices_conflict(self) -> str | None:
        """Choices are scored and not decoded, so the settings of decoding could have no effect."""
        penalises = self.repetition_penalty not in (None, 1)
        unused = {
            "a schema or regex": self.constrained,
            "questions (give each its own list)": self.questions,
            "sampling": self.sampling,
            "beams": self.num_beams > 1,
            "special tokens": self.keep_special_tokens,
            "stop strings or ids": self.stop_strings or self.stop_token_ids,
            "a minimum length": self.min_new_tokens or self.min_length,
            "penalties or bans": penalises or self.no_repeat_ngram_size or self.ignore_token_ids,
        }
        return next((f"Choices do not go with {name}. Remove one." for name, on in unused.items() if on), None)


def choices_problem(choices: Sequence[str] | Mapping[str, str]) -> str | None:
    if isinstance(choices, Mapping):
        if not all(isinstance(item, (str, type(None))) for item in choices.values()):
            return "In a dict of choices, each value is that choice's description, a string."
        choices = list(choices)
    if (
        not isinstance(choices, (list, tuple))
        or not choices
        or not all(isinstance(item, str) and item.strip() for item in choices)
    ):
        return "Choices are a list of one or more strings, none of them empty."
    return "A choice is listed twice. Remove one." if len(set(choices)) < len(choices) else None
