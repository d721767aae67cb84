"""Prompts with fields, such as `Is this a {category}?`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from sparkvlm._errors import RowError
from sparkvlm.models.tokenizer import Piece

CHOICES = "choices"  # a field that needs no column: it lists the row's choices
# Only a plain name in braces is a field, so that JSON in a prompt needs no escaping.
_FIELD = re.compile(r"\{(\{[^\W\d]\w*\}|[^\W\d]\w*)\}")


def fields(template: str | None) -> list[str]:
    return [name for name in _FIELD.findall(template or "") if name[0] != "{"]


def fill(template: str, values: Mapping[str, object], markup: bool) -> list[Piece]:
    """A value is always text, even in a template that is markup."""
    pieces = []
    for index, part in enumerate(_FIELD.split(template)):
        if index % 2 == 0 or part[0] == "{":
            pieces.append(Piece(part, markup))
        elif values.get(part) is None:
            raise RowError(
                "missing_value",
                f"The prompt's field {{{part}}} has no value in this row. "
                f"Fill it, or write {{{{{part}}}}} for plain braces.",
            )
        else:
            pieces.append(Piece(str(values[part]), False))
    return pieces
