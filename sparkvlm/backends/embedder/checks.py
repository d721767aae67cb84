"""Refuses what an embedder cannot do. It needs no weights, so it runs before any job starts."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from sparkvlm.backends.embedder.labels import label_tokens, ties_in
from sparkvlm.backends.embedder.own_labels import unknown_choice
from sparkvlm.backends.local import check_images
from sparkvlm.core.options import CLASSIFYING, Batching, Options, Prefixing, TextLimit
from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.models.dual_encoder import DualEncoder
from sparkvlm.models.image_encoder import ImageEncoder
from sparkvlm.models.vit_classifier import VitClassifier
from sparkvlm.questions.question import questions_in
from sparkvlm.tasks.embed import Embed
from sparkvlm.tasks.questions import Classify

_GENERATOR = f"use a model that writes text, such as {DEFAULT_MODEL}"


def check_task(family: ImageEncoder, task: Classify | Embed, row_choices: bool) -> None:
    check_images(family, task)
    if prefixing := [item.name for item in task.set_beyond(()) if item.name in Prefixing.declared()]:
        raise ValueError(f"{prefixing[0]} is for a text embedder, and {family.name} has no prefixes. Remove it.")
    size, edges = task.preprocessor.get("size"), family.resized_edges
    if size is not None and set(size.values() if isinstance(size, Mapping) else [size]) != edges:
        fixed = " and ".join(map(str, sorted(edges)))
        raise ValueError(f"The checkpoint's weights fix size at {fixed}. Remove the setting.")
    if isinstance(family, VitClassifier) and isinstance(task, Classify):  # `keywords_for` has seen the other options
        if problem := unknown_choice(family, task.choices or ()):
            raise ValueError(problem)
        if len(task.choices or ()) == 1 and not task.multi_label:
            raise ValueError("A lone choice would be every image's answer. Remove it, and read its score in scores.")
        return
    for question in questions_in(task) if isinstance(task, Classify) else ():
        if refused := question.options.set_beyond(CLASSIFYING):
            remedy = "Word the choices with label_template" if refused[0].name == "prompt" else "Remove it"
            raise ValueError(
                f"{family.name} only compares an image with choices, so it takes no {refused[0].name}. "
                f"{remedy}, or {_GENERATOR}."
            )
        if not (question.options.choices or row_choices):
            raise ValueError(f"{family.name} writes no text. Give it choices, embed with it, or {_GENERATOR}.")
        if isinstance(family, DualEncoder):
            _check_labels(family, question.options)


def check_text_task(task: Embed) -> None:
    for item in task.set_beyond((Batching, TextLimit, Prefixing)):
        if getattr(task, item.name) != ():  # the column function allows no roots, unless it is given some
            raise ValueError(f"{item.name} is for images, and this model embeds only texts. Remove it.")


def _check_labels(family: DualEncoder, options: Options) -> None:
    """Two choices that read alike to the model get a warning. The list is refused only if all of them do."""
    texts = label_tokens(family, options.choices or (), options.label_templates)
    if problem := next(iter(ties_in(family, texts).values()), None):
        if len(set(texts.values())) == 1:
            raise ValueError(problem)
        warnings.warn(problem, stacklevel=1)
    if cut := next((name for name, some in texts.items() if any(tokens.cut for tokens in some)), None):
        warnings.warn(
            f"{family.name} reads {family.text_length} tokens, so the choice {cut[:60]!r} is cut. "
            "Shorten it, or label_template.",
            stacklevel=1,
        )
