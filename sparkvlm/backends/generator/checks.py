"""Refuses the options that a family cannot honour. It needs no weights, so it runs before any job starts."""

from __future__ import annotations

from sparkvlm.backends.local import check_images
from sparkvlm.core.options import Labelling, Options
from sparkvlm.engine.grammar import grammar_for
from sparkvlm.models.family import Family
from sparkvlm.models.generation import GenerationConfig
from sparkvlm.questions.field import Field
from sparkvlm.questions.objects import grammar_schema
from sparkvlm.questions.question import Question, questions_in


def grammar_of(question: Question, family: Family) -> str | None:
    if not question.options.constrained:
        return None
    if question.schema:
        return schema_grammar(question.schema, family)
    return grammar_for(None, question.options.output_regex, family.answer_lead)


def schema_grammar(root: Field, family: Family) -> str:
    return grammar_for(grammar_schema(root), None, family.answer_lead)


def published_for(options: Options, family: Family) -> GenerationConfig:
    """The checkpoint's settings are for free text. A penalty or a ban would bend a value that repeats a digit."""
    return GenerationConfig() if options.constrained or options.choices else family.generation


def check_task(family: Family, options: Options, device: str) -> None:
    for question in questions_in(options):
        grammar_of(question, family)
        published_for(question.options, family)
        if question.options.label_templates != Labelling().label_templates:
            raise ValueError(f"label_template is for SigLIP and CLIP. Ask {family.name} with a prompt.")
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
    check_images(family, options)
    if options.max_image_tokens is not None and not family.reads_images:
        raise ValueError(f"{family.name} reads no images. Remove max_image_tokens.")
    if device != "cpu" and (options.num_beams > 1 or family.cache_rule.window):
        raise ValueError("Beam search and EvaByte rewrite the KV cache, which is not done on a GPU. Use the CPU.")
