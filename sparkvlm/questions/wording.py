"""Assembles a row's prompt for one question as pieces of text, for any backend."""

from __future__ import annotations

from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options, choices_problem
from sparkvlm.core.piece import Piece
from sparkvlm.core.request import Request
from sparkvlm.questions import templates
from sparkvlm.questions.choices import Choices, described
from sparkvlm.questions.frames import Frame
from sparkvlm.questions.question import NO_LABELS

EMPTY_PROMPT = "The prompt is empty once its fields are filled. Give the row some text."


def check_request(request: Request, options: Options) -> None:
    if request.choices is not None and (problem := options.choices_conflict()):
        raise RowError("bad_choices", problem)
    if request.values and not (options.prompt or options.questions):
        raise RowError("bad_prompt", "A request's own prompt has no fields. Pass the template as `prompt=`.")


def choices_for(request: Request, options: Options) -> Choices | None:
    if request.choices is not None and (problem := choices_problem(request.choices)):
        raise RowError("bad_choices", problem)
    if options.multi_label and not (request.choices or options.choices):
        raise RowError("bad_choices", NO_LABELS)
    return request.choices or options.choices


def framed(request: Request, options: Options, frame: Frame, has_images: bool, raw: bool) -> list[Piece]:
    text, choices = request.prompt or options.prompt or "", request.choices or options.choices
    if not isinstance(text, str):
        raise RowError("bad_prompt", f"A prompt is a string, not {type(text).__name__}.")
    if not (text or has_images):
        raise RowError("empty_prompt", "The row has neither a prompt nor an image. Give it one.")
    text = frame.edited(text) if len(text) <= options.max_prompt_chars else text
    if text and not request.prompt:  # a row's own text is data, and never a template
        listed = {templates.CHOICES: ", ".join(described(choices).values())} if choices else {}
        pieces = templates.fill(text, {**listed, **request.values, **frame.values}, raw)
    else:
        pieces = [Piece(text or frame.default, raw)]
    after = frame.after if text or frame.default else frame.after.lstrip()
    pieces = [Piece(frame.before, False), *pieces, Piece(after, False)]
    if sum(len(piece.text) for piece in pieces) > options.max_prompt_chars:
        raise RowError(
            "prompt_too_long",
            f"The prompt is too long: over {options.max_prompt_chars:,} characters. Shorten it, or raise "
            "maxPromptChars (max_prompt_chars).",
        )
    return pieces
