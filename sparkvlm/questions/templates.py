"""Prompts with fields, such as `Is this a {category}?`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from sparkvlm.core.errors import RowError
from sparkvlm.core.piece import Piece

CHOICES = "choices"  # a field that needs no column: it lists the row's choices
CHOICE = "choice"  # with multi_label, the one that is being asked about
# Only words in braces are a field, so that JSON in a prompt needs no escaping.
_NAME = r"[^\W\d]\w*(?:[ -]\w+)*"
_FIELD = re.compile(rf"\{{(\{{{_NAME}\}}|{_NAME})\}}")


def fields(template: str | None) -> list[str]:
    return [name for name in _FIELD.findall(template or "") if name[0] != "{"]


def fill(template: str, values: Mapping[str, object], markup: bool) -> list[Piece]:
    """Fill in the fields. A value is always plain text, even if the template is chat markup."""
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


def own_text(text: str | None, values: Mapping[str, object]) -> str | None:
    """The row's text, which replaces the template as the prompt. None if the template uses that text as a field."""
    read = ("".join(value.split()) for value in values.values() if isinstance(value, str))
    return None if text and values and "".join(text.split()) in read else text
