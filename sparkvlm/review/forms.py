"""The form that a correction must have: a type, and perhaps a list of choices or a table's columns."""

from __future__ import annotations

import datetime
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sparkvlm.backends.classifier.head import NONE_OF_THESE
from sparkvlm.questions.field import Field
from sparkvlm.review.answers import Answer
from sparkvlm.review.comparing import ISO_DATE, shown

_TYPES: dict[type, str] = {
    bool: "boolean",
    datetime.datetime: "time",
    datetime.date: "date",
    int: "integer",
    float: "number",
    Decimal: "number",
    list: "list",
    dict: "object",
}


@dataclass(frozen=True)
class Form:
    """`type` is one of the keys of `TYPES` in templates/script/values.js."""

    type: str
    choices: tuple[str, ...] = ()  # of a "choice" or of "tags"
    columns: tuple[tuple[str, str], ...] = ()  # the names and types of the cells of "lines"

    @classmethod
    def of_values(cls, values: Iterable[Any]) -> Form:
        """From all the values that a field has in an output, since a null has no type."""
        values = [value for value in values if value is not None]
        types = set(map(_type_of, values))
        if types == {"boolean"}:
            return _BOOLEAN
        lines = [line for value in values for line in value] if types == {"list"} else []
        if lines and all(isinstance(line, dict) for line in lines):
            names = dict.fromkeys(name for line in lines for name in line)
            cells = {name: cls.of_values(line.get(name) for line in lines) for name in names}
            return cls("lines", columns=tuple((name, form._cell_type) for name, form in cells.items()))
        return cls("number" if types == {"integer", "number"} else types.pop() if len(types) == 1 else "text")

    @classmethod
    def of_field(cls, item: Field) -> Form:
        if item.shape == "array" and item.element.shape == "struct":
            return cls("lines", columns=tuple((c.name, cls.of_field(c)._cell_type) for c in item.element.fields))
        if item.shape != "scalar":
            tags = _options(item.element) if item.shape == "array" else ()
            return cls("tags", tags) if tags else cls("list" if item.shape == "array" else "object")
        if item.kind == "boolean" or _options(item):
            return cls("choice", _options(item)) if _options(item) else _BOOLEAN
        if item.is_number:
            return cls("integer" if item.is_integer else "number")
        return cls({"date": "date", "timestamp": "time"}.get(item.kind, "text"))

    @property
    def _cell_type(self) -> str:
        return (
            "boolean"
            if self == _BOOLEAN
            else {"choice": "text", "tags": "list", "lines": "list"}.get(self.type, self.type)
        )

    def label_for(self, value: Any) -> str:
        """The label that accepts the value. A table's cells are text, since JavaScript would round a long number."""
        if self.type == "choice" and value == NONE_OF_THESE and value not in self.choices:
            return shown(None)
        if self.type == "lines" and value:
            value = [line and {name: _as_text(cell) for name, cell in line.items()} for line in value]
        return shown(value)


_BOOLEAN = Form("choice", ("true", "false"))


class Forms:
    """The form of each answer on a page. A schema, if there is one, says more than the answers can."""

    def __init__(self, answers: Sequence[Answer], schema: Field | None = None) -> None:
        values = defaultdict(list)
        for answer in answers:
            values[answer.name].append(answer.value)
        self._by_name = {name: Form.of_values(some) for name, some in values.items()}
        for item in schema.fields if schema else ():
            if not (names := {answer.name for answer in answers if answer.field == item.name}):
                raise ValueError(f"The output has no field {item.name!r}. Pass the --schema of its run.")
            form = Form.of_field(item)
            if form.columns and not all(isinstance(v, (list, type(None))) for name in names for v in values[name]):
                raise ValueError(f"The output's {item.name!r} is no array. Pass the --schema of its run.")
            self._by_name.update(dict.fromkeys(names, form))

    def of(self, answer: Answer) -> Form:
        if answer.scores:  # each row may have choices of its own
            return Form("tags" if answer.has_tags else "choice", answer.choices)
        return self._by_name[answer.name]


def _as_text(cell: Any) -> str | None:
    return None if cell is None else shown(cell)


def _options(item: Field) -> tuple[str, ...]:
    return tuple(shown(option) for option in item.options if option is not None)


def _type_of(value: Any) -> str:
    if isinstance(value, str) and ISO_DATE.fullmatch(value):
        return "date"
    return next((name for kind, name in _TYPES.items() if isinstance(value, kind)), "text")
