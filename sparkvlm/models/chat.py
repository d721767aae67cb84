"""Wraps a question in a checkpoint's chat template."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sparkvlm.core.errors import RowError
from sparkvlm.core.piece import Piece
from sparkvlm.models.assets import Assets

# The template sees these stand-ins and never the user's text, which is put in afterwards.
_SYSTEM, _QUESTION = "\ue000", "\ue001"


class ChatTemplate:
    def __init__(self, source: str, assets: Assets) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in assets.optional("tokenizer_config.json").items()
            if name in ("bos_token", "eos_token")
        }
        self._template = environment.from_string(source, {**tokens, "raise_exception": _raise})

    def render(
        self, question: Sequence[Piece], system: str | None, images: int, content: Callable[[str, int], Any]
    ) -> list[Piece]:
        """`content` makes a message's content from its text and its number of images."""
        messages = [{"role": "system", "content": content(_SYSTEM, 0)}] if system else []
        messages.append({"role": "user", "content": content(_QUESTION, images)})
        try:
            markup = self._template.render(messages=messages, add_generation_prompt=True)
        except TemplateError as error:
            raise RowError("bad_prompt", f"The model's chat template refuses this prompt: {error}") from error
        if system and _SYSTEM not in markup:
            raise RowError("bad_prompt", "The model's chat template has no system turn. Unset the system prompt.")
        fills = {_SYSTEM: [Piece(system or "", False)], _QUESTION: question}
        parts = re.split(f"([{_SYSTEM}{_QUESTION}])", markup)
        return [piece for part in parts for piece in fills.get(part, [Piece(part, True)])]


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)
