"""Turns a request into token ids and image plans. Pixels are decoded only if the token count depends on them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkvlm.backends.local import image_options
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Options
from sparkvlm.core.piece import Cell, Piece
from sparkvlm.core.request import Request, images_of
from sparkvlm.images.picture import Picture
from sparkvlm.models.clips import FEWER_FRAMES, RowMedia
from sparkvlm.models.family import Family, Prompt, VisionFamily
from sparkvlm.questions import templates
from sparkvlm.questions.choices import Choices
from sparkvlm.questions.frames import Frame
from sparkvlm.questions.wording import EMPTY_PROMPT, framed

_VIDEO = "<video>"  # a clip's place in a raw prompt, for every family


@dataclass(frozen=True)
class RowPrompts:
    """Builds one row's prompt for one question, with any `Frame` of instructions around it."""

    family: Family
    request: Request
    pictures: Sequence[Picture]
    options: Options

    @property
    def media(self) -> RowMedia:
        return RowMedia(self.pictures)

    @property
    def choices(self) -> Choices | None:
        return self.request.choices or self.options.choices

    @property
    def is_raw(self) -> bool:
        text, form = str(self._text), self.options.prompt_format
        if self.family.chat is None or not text:
            return self.family.chat is None
        return form == "raw" or (form == "auto" and text.startswith(self.family.turn_markers) and not self._is_data)

    @property
    def _is_data(self) -> bool:
        """Whether the row's own text is plain text, even if it starts like chat markup."""
        own, options = self.request.prompt, self.options
        return bool(own and options.prompt_format != "raw" and (isinstance(own, Cell) or options.system_prompt))

    @property
    def is_question(self) -> bool:
        return "?" in str(self._text)

    def has_field(self, name: str) -> bool:
        return not self.request.prompt and name in templates.fields(self.options.prompt)

    def without_images(self) -> RowPrompts:
        return replace(self, pictures=())

    def build(self, frame: Frame | None = None) -> Prompt:
        family, options, raw = self.family, self.options, self.is_raw
        has_images = bool(self.pictures or images_of(self.request))
        pieces = framed(self.request, options, frame or Frame(), has_images, raw and not self._is_data)
        if family.chat and not raw:
            *captions, closing = self.media.captions(family.clip_captions)
            question = [Piece(closing, False), *pieces]
            pieces = family.chat.render(question, options.system_prompt, captions, family.chat_content)
        elif options.system_prompt:
            raise RowError("bad_prompt", "This prompt is raw markup, so write the system prompt into it.")
        elif isinstance(family, VisionFamily):
            pieces = _with_clips(family, pieces, self.media)
        prompt = family.prompt(pieces, self.pictures, image_options(options))
        if not prompt.token_ids:
            raise RowError("empty_prompt", EMPTY_PROMPT)
        return prompt

    @property
    def _text(self) -> str:
        return self.request.prompt or self.options.prompt or ""


def _with_clips(family: VisionFamily, pieces: list[Piece], media: RowMedia) -> list[Piece]:
    """In a raw prompt, replace each clip's placeholder by its frames' placeholders and captions."""
    pattern, items = f"{_VIDEO}|{family.placeholder}", media.items
    found = [tag == _VIDEO for piece in pieces if piece.markup for tag in re.findall(pattern, piece.text)]
    markups, number = [], 0
    for clip in items:
        *captions, closing = family.clip_captions(clip) if clip else ("", "")
        tags = [caption + family.image_tag(number + at) for at, caption in enumerate(captions, 1)]
        markups += ["".join(tags) + closing] if clip else []
        number += len(tags)
    if found == [True] and items == [None]:  # a clip of one frame is a photo
        markups = [family.image_tag(1)]
    elif not markups:
        return pieces
    elif found != [clip is not None for clip in items]:
        raise RowError(
            "placeholder_mismatch",
            f"The row has {len(markups)} clip(s) and {len(items) - len(markups)} other image(s). In their order, write "
            f"one {_VIDEO} for each clip and one {family.placeholder_example} for each image, or ask in plain text.",
        )
    fills = iter(markups)
    return [Piece(re.sub(_VIDEO, lambda _: next(fills), p.text), True) if p.markup else p for p in pieces]


def check_length(prompts: RowPrompts, prompt: Prompt, length: int) -> None:
    family, options = prompts.family, prompts.options
    most = options.max_input_length
    if length >= family.context_length:
        limit = f"leaves no room for an answer in the model's context of {family.context_length}"
    elif most is not None and length > most:
        limit = f"is over maxInputLength (max_input_length), {most}"
    else:
        return
    remedy = "Shorten it, or lower imageDetail or maxImageTokens." if prompt.images else "Shorten it."
    if prompts.media.has_clip:
        remedy = f"It has {len(prompts.pictures)} frames or images. {FEWER_FRAMES}, or shorten the text."
    raise RowError("prompt_too_long", f"The prompt is too long: {length} tokens {limit}. {remedy}")
