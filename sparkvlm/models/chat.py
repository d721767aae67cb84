"""Wraps a question in a checkpoint's chat template."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sparkvlm.core.errors import RowError
from sparkvlm.core.piece import Piece
from sparkvlm.models.assets import Assets

# The template sees these stand-ins and never the user's text, which is put in afterwards.
_SYSTEM, _QUESTION = "\ue000", "\ue001"


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    def __init__(self, source: str, assets: Assets) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
        )
        environment.filters["tojson"] = _to_json
        functions = {"raise_exception": _raise, "strftime_now": lambda form: datetime.datetime.now().strftime(form)}
        self._template = environment.from_string(source, {**assets.tokens, **functions})

    def render(
        self,
        question: Sequence[Piece],
        system: str | None,
        captions: Sequence[str],
        content: Callable[[str, Sequence[str]], Any],
    ) -> list[Piece]:
        """`captions` has our own text before each image. `content` makes a message from its text and those."""
        messages = [{"role": "system", "content": content(_SYSTEM, ())}] if system else []
        messages.append({"role": "user", "content": content(_QUESTION, captions)})
        try:
            markup = self._template.render(messages=messages, add_generation_prompt=True, tools=None, documents=None)
        except (TemplateError, TypeError) as error:
            raise RowError("bad_prompt", f"The model's chat template refuses this prompt: {error}") from error
        if system and _SYSTEM not in markup:
            raise RowError("bad_prompt", "The model's chat template has no system turn. Unset the system prompt.")
        if _QUESTION not in markup:
            raise RowError("bad_prompt", "The model's chat template leaves out the question. Write a raw prompt.")
        fills = {_SYSTEM: [Piece(system or "", False)], _QUESTION: question}
        parts = re.split(f"([{_SYSTEM}{_QUESTION}])", markup)
        return [piece for part in parts for piece in fills.get(part, [Piece(part, True)])]


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter sorts keys and escapes for HTML, which transformers' does not."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)
