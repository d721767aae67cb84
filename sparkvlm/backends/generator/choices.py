"""How a row's choices are put to the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparkvlm.backends.generator.prompts import build_prompt, is_raw
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options
from sparkvlm.core.piece import Piece
from sparkvlm.core.request import Request
from sparkvlm.engine.choices import Round, Tokens
from sparkvlm.engine.sequence import shared_length
from sparkvlm.images.picture import Picture
from sparkvlm.models.family import Family, Prompt
from sparkvlm.questions import templates
from sparkvlm.questions.choices import MOST_LETTERED, frame, lettered


def prompt_and_rounds(
    family: Family, request: Request, pictures: Sequence[Picture], options: Options
) -> tuple[Prompt, list[Round]]:
    """Return the part of the prompt that all rounds share. Without choices that is all of it, and there are none."""
    choices = request.choices or options.choices
    if not choices:
        return build_prompt(family, request, pictures, options), []
    listed_by_user = not request.prompt and templates.CHOICES in templates.fields(options.prompt)
    if listed_by_user or is_raw(family, request, options) or not 1 < len(choices) <= MOST_LETTERED:
        return build_prompt(family, request, pictures, options), [Round((), _own_words(family, choices))]

    orders = lettered(choices)
    prompts = [build_prompt(family, request, pictures, options, frame(order)) for order in orders]
    shared = shared_length(*(prompt.token_ids for prompt in prompts))
    rounds = [
        Round(
            tuple(prompt.token_ids[shared:]),
            {_tokens(family, lead + letter): choice for letter, choice in order.items() for lead in ("", "Answer: ")},
        )
        for prompt, order in zip(prompts, orders, strict=True)
    ]
    return replace(prompts[0], token_ids=prompts[0].token_ids[:shared]), rounds


def whole_length(prompt: Prompt, rounds: Sequence[Round]) -> int:
    return len(prompt.token_ids) + max((len(asked.tail) for asked in rounds), default=0)


def _own_words(family: Family, choices: Sequence[str]) -> dict[Tokens, str]:
    """Each choice as written and, since models begin an answer with a capital, also so."""
    spellings = {_tokens(family, choice): choice for choice in choices}
    if len(spellings) < len(choices):
        raise RowError("bad_choices", "Two of the choices are the same to this model's tokenizer. Remove one.")
    for choice in choices:
        spellings.setdefault(_tokens(family, choice[0].upper() + choice[1:]), choice)
    return spellings


def _tokens(family: Family, answer: str) -> Tokens:
    return tuple(family.tokenizer.encode([Piece(family.answer_lead + answer, False)]))
