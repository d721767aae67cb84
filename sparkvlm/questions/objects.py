"""A schema answered as one JSON object: the schema for constrained decoding, and the parsing of the result."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from sparkvlm.questions.confidence import Written
from sparkvlm.questions.field import COMMENT, Field
from sparkvlm.questions.reasons import ABSENT, INVALID, NoValue
from sparkvlm.questions.values import Values, checked

_PRINTED = {"type": "string", "maxLength": 40}
_MOST_PLACES, _LARGEST = 9, 10**15  # the limits of the grammar's numeric constraints
_MOST_DIGITS = 400  # more than a double spans
_SEPARATOR = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder(parse_float=Decimal)


def grammar_schema(item: Field) -> dict[str, Any]:
    """The schema to decode with. Dates and amounts may be strings as printed, since a model converts them badly.

    A number is not limited to its column's range, or the grammar would cut 300 down to 30.
    """
    node = {key: value for key, value in item.rules.items() if key not in ("uniqueItems", COMMENT)}
    if item.is_plain and item.is_time and "pattern" not in node:
        node = _PRINTED
    elif item.is_plain and item.is_number:
        node.update({key: sign * _LARGEST for key, sign in (("minimum", -1), ("maximum", 1)) if key not in node})
        if item.places and "multipleOf" not in node:
            node["multipleOf"] = float(f"1e-{min(item.places + 1, _MOST_PLACES)}")
        node = node if item.is_integer else {"anyOf": [node, _PRINTED]}
    elif item.is_plain and item.shape == "struct":
        node["properties"] = {inner.name: grammar_schema(inner) for inner in item.fields}
    elif item.is_plain and item.shape in ("array", "map"):
        node["items" if item.shape == "array" else "additionalProperties"] = grammar_schema(item.element)
        if item.rules.get("uniqueItems") and item.element.options:
            node.setdefault("maxItems", max(len(item.element.options), node.get("minItems", 0)))
    return {"anyOf": [node, {"type": "null"}]} if item.nullable else node


def read_object(written: Written, root: Field, values: Values) -> None:
    """Add the fields of a finished object to `values`."""
    values.value.update(_ObjectReader(written, values).inside(written.text.index("{"), root, ""))


class _ObjectReader:
    def __init__(self, written: Written, values: Values) -> None:
        self._written, self._text, self._values = written, written.text, values

    def inside(self, start: int, item: Field, path: str) -> dict[Any, Any]:
        """The converted members of the object or array that opens at `start`."""
        fields, members = {inner.name: inner for inner in item.fields}, dict[Any, Any]()
        seen = []
        for name, begin, end, value in members_of(self._text, start):
            if item.rules.get("uniqueItems") and value in seen:  # a grammar cannot prevent duplicates
                continue
            if item.shape == "struct" and name not in fields:
                continue
            seen.append(value)
            key: Any = len(members) if name is None else name
            place = f"{path}[{key}]" if item.shape == "array" else f"{path}.{key}" if path else key
            members[key] = None
            with self._values.or_null(place):
                members[key] = self._converted(value, begin, end, fields.get(key) or item.element, place)
            if path:
                sure = self._values.confidence
                sure[path] = min(sure.get(path, 1.0), sure[place])
        for name in (name for name in item.rules.get("required", ()) if name in fields and name not in members):
            members[name] = None
            with self._values.or_null(f"{path}.{name}" if path else name):
                raise NoValue(ABSENT, "The model left it out.")
        return members

    def _converted(self, value: Any, start: int, stop: int, item: Field, path: str) -> Any:
        values = self._values
        if value is not None and not _fits(value, item):
            raise NoValue(INVALID, f"{self._text[start:stop][:40]} is not of the field's type.")
        if value and isinstance(value, (dict, list)):
            if not item.is_plain:  # a union is checked as a whole, since its fields have no rules
                checked(value, item)
            members = self.inside(start, item, path)
            if isinstance(value, dict):
                return members
            return checked(list(members.values()), item.without_items)
        quote = isinstance(value, str) and value != ""
        exact = item.kind != "string" or bool(item.options)
        values.confidence[path] = self._written.confidence(start + quote, stop - quote, exact)
        if value is None:
            raise NoValue(ABSENT, "The model answered null.")
        if not (item.is_time or item.is_number):
            return checked(value, item)
        values.text[path] = (
            (value if isinstance(value, str) else self._text[start:stop]).encode(errors="replace").decode()
        )
        return values.converted(values.text[path], item) if isinstance(value, str) else checked(value, item)


def members_of(text: str, start: int) -> Iterator[tuple[str | None, int, int, Any]]:
    """Yield (key or None, start, end, value) for each member of the JSON object or array that opens at `start`."""
    at = _next(text, start + 1)
    while text[at] not in "]}":
        key = None
        if text[start] == "{":
            name, at = _DECODER.raw_decode(text, at)
            key, at = name.encode(errors="replace").decode(), _next(text, at)
        value, end = _DECODER.raw_decode(text, at)
        yield key, at, end, value
        at = _next(text, end)


def _next(text: str, at: int) -> int:
    return at + len(_SEPARATOR.match(text, at)[0])  # type: ignore[index]


def _fits(value: Any, item: Field) -> bool:
    """Whether the value has the field's JSON type. A server may not have enforced the schema."""
    if item.shape != "scalar":
        return isinstance(value, list if item.shape == "array" else dict)
    if item.is_number:
        return type(value) in (int, str) or (isinstance(value, Decimal) and abs(value.adjusted()) < _MOST_DIGITS)
    return isinstance(value, bool if item.kind == "boolean" else str)
