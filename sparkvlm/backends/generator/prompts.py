"""From a request to its token ids and image plans. No pixels are decoded that the ids do not need."""

from __future__ import annotations

from collections.abc import Sequence

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options
from sparkvlm.core.piece import Piece
from sparkvlm.core.request import Request
from sparkvlm.images.picture import Picture
from sparkvlm.models.family import Family, ImageOptions, Prompt
from sparkvlm.questions import templates

_DEFAULT_QUESTION = "Describe this image."


def image_options(options: Options) -> ImageOptions:
    return ImageOptions(options.image_detail, options.max_image_tokens, options.preprocessor)


def build_prompt(
    family: Family, request: Request, pictures: Sequence[Picture], options: Options, frame: tuple[str, str] = ("", "")
) -> Prompt:
    """`frame` is text to put before and after the question."""
    text = request.prompt or options.prompt or ""
    if not isinstance(text, str):
        raise RowError("bad_prompt", f"A prompt is a string, not {type(text).__name__}.")
    if not text and not pictures:
        raise RowError("empty_prompt", "The row has neither a prompt nor an image. Give it one.")
    raw = is_raw(family, request, options)
    if text and not request.prompt:  # a row's own text is data, and never a template
        choices = request.choices or options.choices
        listed = {templates.CHOICES: ", ".join(map(str, choices))} if choices else {}
        pieces = templates.fill(text, {**listed, **request.values}, raw)
    else:
        pieces = [Piece(text or _DEFAULT_QUESTION, raw)]
    pieces = [Piece(frame[0], False), *pieces, Piece(frame[1], False)]
    if sum(len(piece.text) for piece in pieces) > options.max_prompt_chars:
        raise RowError(
            "prompt_too_long",
            f"The prompt is too long: over {options.max_prompt_chars:,} characters. Shorten it, or raise "
            "maxPromptChars (max_prompt_chars).",
        )
    if family.chat and not raw:
        pieces = family.chat.render(pieces, options.system_prompt, len(pictures), family.chat_content)
    elif options.system_prompt:
        raise RowError("bad_prompt", "This prompt is raw markup, so write the system prompt into it.")
    prompt = family.prompt(pieces, pictures, image_options(options))
    if not prompt.token_ids:
        raise RowError("empty_prompt", "The prompt is empty once its fields are filled. Give the row some text.")
    return prompt


def is_raw(family: Family, request: Request, options: Options) -> bool:
    text = str(request.prompt or options.prompt or "")
    if family.chat is None or not text:
        return family.chat is None
    return text.startswith(family.turn_markers) if options.prompt_format == "auto" else options.prompt_format == "raw"


def check_length(family: Family, prompt: Prompt, length: int, options: Options) -> None:
    most = options.max_input_length
    if length >= family.context_length:
        limit = f"leaves no room for an answer in the model's context of {family.context_length}"
    elif most is not None and length > most:
        limit = f"is over maxInputLength (max_input_length), {most}"
    else:
        return
    remedy = "Shorten it, or lower imageDetail or maxImageTokens." if prompt.images else "Shorten it."
    raise RowError("prompt_too_long", f"The prompt is too long: {length} tokens {limit}. {remedy}")
