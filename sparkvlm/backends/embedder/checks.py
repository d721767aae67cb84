"""Refuses what an embedder cannot do. It needs no weights, so it runs before any job starts."""

from __future__ import annotations

import warnings

from sparkvlm.backends.embedder.labels import label_tokens
from sparkvlm.backends.local import check_images
from sparkvlm.core.options import CLASSIFYING, EMBEDDING, Options
from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.models.dual_encoder import DualEncoder
from sparkvlm.questions.question import questions_in

_GENERATOR = f"use a model that writes text, such as {DEFAULT_MODEL}"


def check_options(family: DualEncoder, options: Options, row_choices: bool) -> None:
    check_images(family, options)
    if options.preprocessor.get("size", family.side) != family.side:
        raise ValueError(f"The checkpoint's weights fix size at {family.side}. Remove the setting.")
    if options.embeds:
        if refused := options.set_beyond(EMBEDDING):
            raise ValueError(f"{refused[0].name} has no effect on an embedding. Remove it.")
        return
    for question in questions_in(options):
        if refused := question.options.set_beyond(CLASSIFYING):
            remedy = "Word the choices with label_template" if refused[0].name == "prompt" else "Remove it"
            raise ValueError(
                f"{family.name} only compares an image with choices, so it takes no {refused[0].name}. "
                f"{remedy}, or {_GENERATOR}."
            )
        if not (question.options.choices or row_choices):
            raise ValueError(f"{family.name} writes no text. Give it choices, embed with it, or {_GENERATOR}.")
        _warn_of_lost_words(family, question.options)


def _warn_of_lost_words(family: DualEncoder, options: Options) -> None:
    seen: dict[object, str] = {}
    for name, texts in label_tokens(family, options.choices or (), options.label_templates).items():
        if any(tokens.cut for tokens in texts):
            warnings.warn(
                f"{family.name} reads {family.text_length} tokens, so the choice {name[:60]!r} is cut. Shorten it.",
                stacklevel=1,
            )
        if seen.setdefault(texts, name) != name:
            warnings.warn(
                f"The choices {seen[texts]!r} and {name!r} are the same to {family.name}, and will always tie. "
                "Give them descriptions that differ in their words.",
                stacklevel=1,
            )
