"""Refuses the options that a family cannot honour. It needs no weights, so it runs before any job starts."""

from __future__ import annotations

import math
from collections.abc import Mapping

from sparkvlm.core.options import Options
from sparkvlm.engine.grammar import grammar_for
from sparkvlm.images.reader import Reader
from sparkvlm.models.family import Family, VisionFamily
from sparkvlm.questions.field import Field
from sparkvlm.questions.objects import grammar_schema
from sparkvlm.questions.question import Question, questions_in

_IMAGE_RANGES = {
    "resample": (0, 5),
    "jpeg_quality": (1, 100),
    **dict.fromkeys(("size", "min_pixels", "max_pixels", "num_crops"), (1, math.inf)),
}


def grammar_of(question: Question, family: Family) -> str | None:
    if not question.options.constrained:
        return None
    if question.schema:
        return schema_grammar(question.schema, family)
    return grammar_for(None, question.options.output_regex, family.answer_lead)


def schema_grammar(root: Field, family: Family) -> str:
    return grammar_for(grammar_schema(root), None, family.answer_lead)


def check_options(family: Family, options: Options) -> None:
    for question in questions_in(options):
        grammar_of(question, family)
    if options.multibyte and family.output_heads == 1:
        raise ValueError(f"This {family.name} model has one output head, so it cannot decode multibyte.")
    for name in ("ignore_token_ids", "stop_token_ids"):
        if unknown := [token for token in getattr(options, name) if not 0 <= token < family.vocab_size]:
            raise ValueError(
                f"{name} has {unknown[0]}, but this model's ids run from 0 to {family.vocab_size - 1}. "
                "Remove it; the model's own stop tokens always apply."
            )
    if options.system_prompt and (family.chat is None or options.prompt_format == "raw"):
        raise ValueError("A system prompt needs a chat template. Write it into the raw prompt instead.")
    _check_images(family, options)


def _check_images(family: Family, options: Options) -> None:
    Reader.of(vars(options))
    if options.pages == "each":
        raise ValueError("pages must be single or together here. ImageAssembler and the command also take each.")
    preprocessor = options.preprocessor
    for key, (least, most) in _IMAGE_RANGES.items():
        value = preprocessor.get(key, least)
        if not least <= (min(value.values()) if isinstance(value, Mapping) else value) <= most:
            raise ValueError(f"{key} must be between {least} and {most}; got {value}.")
    if preprocessor.get("min_pixels", 0) > preprocessor.get("max_pixels", math.inf):
        raise ValueError("min_pixels is above max_pixels. Lower one or raise the other.")
    if unknown := sorted(set(preprocessor) - family.preprocessor_keys):
        known = ", ".join(sorted(family.preprocessor_keys)) or "none"
        raise ValueError(f"{family.name} has no image setting {unknown[0]!r}. It has: {known}.")
    for key in ("image_mean", "image_std"):
        if len(preprocessor.get(key, "rgb")) != 3:
            raise ValueError(f"{key} needs three values: red, green and blue.")
    if options.max_image_tokens is not None and not isinstance(family, VisionFamily):
        raise ValueError(f"{family.name} reads no images. Remove max_image_tokens.")
