"""From a request to its token ids and image plans. No pixels are decoded that the ids do not need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparkvlm._errors import RowError
from sparkvlm._options import Options
from sparkvlm._request import Request
from sparkvlm.images.picture import Picture
from sparkvlm.models.family import Family, Prompt
from sparkvlm.models.tokenizer import Piece

_DEFAULT_QUESTION = "Describe this image."


def images_of(request: Request) -> Sequence[Any]:
    """One image may be passed without a list around it."""
    if request.images is None:
        return ()
    return request.images if isinstance(request.images, (list, tuple)) else [request.images]


def build_prompt(family: Family, request: Request, options: Options) -> Prompt:
    pictures = _pictures(request, options)
    text = request.prompt or options.prompt
    if not text and not pictures:
        raise RowError("empty_prompt", "The row has neither a prompt nor an image. Give it one.")
    if text and not isinstance(text, str):
        raise RowError("bad_prompt", f"A prompt is a string, not {type(text).__name__}.")
    if text and len(text) > options.max_prompt_chars:
        raise RowError(
            "prompt_too_long",
            f"The prompt is too long: over {options.max_prompt_chars:,} characters. Shorten it, or raise "
            "maxPromptChars (max_prompt_chars).",
        )
    # A lone surrogate is not Unicode, and would make the tokenizer raise.
    text = (text or "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if family.chat is None or (text and _is_raw(family, text, options)):
        if options.system_prompt:
            raise RowError("bad_prompt", "This prompt is raw markup, so write the system prompt into it.")
        pieces = [Piece(text, True)]
    else:
        question = [Piece(text or _DEFAULT_QUESTION, False)]
        pieces = family.chat.render(question, options.system_prompt, len(pictures), family.chat_content)
    return family.prompt(pieces, pictures, options.image)


def _pictures(request: Request, options: Options) -> list[Picture]:
    sources = images_of(request)
    pictures: list[Picture] = []
    for source in sources:
        if max(len(sources), len(pictures)) <= options.max_images:
            pictures += options.reader.pictures(source)
    if max(len(sources), len(pictures)) > options.max_images:
        raise RowError(
            "too_many_images",
            f"The row has over {options.max_images} images or pages. Split it, or raise maxImages (max_images).",
        )
    return pictures


def _is_raw(family: Family, text: str, options: Options) -> bool:
    if options.prompt_format == "auto":
        return text.startswith(family.turn_markers)
    return options.prompt_format == "raw"


def check_length(family: Family, prompt: Prompt, options: Options) -> None:
    length, most = len(prompt.token_ids), options.max_input_length
    if length >= family.context_length:
        limit = f"leaves no room for an answer in the model's context of {family.context_length}"
    elif most is not None and length > most:
        limit = f"is over maxInputLength (max_input_length), {most}"
    else:
        return
    remedy = "Shorten it, or lower imageDetail or maxImageTokens." if prompt.images else "Shorten it."
    raise RowError("prompt_too_long", f"The prompt is too long: {length} tokens {limit}. {remedy}")
