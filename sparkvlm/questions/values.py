"""Collects a schema's answer. Each field is converted to its type, or is null with a reason."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from sparkvlm.core.request import Result
from sparkvlm.questions.amounts import read_number
from sparkvlm.questions.dates import read_date, read_timestamp
from sparkvlm.questions.field import Field
from sparkvlm.questions.reasons import ABSENT, INVALID, UNREADABLE, NoValue
from sparkvlm.questions.words import says_nothing

_LARGEST = {"float": 3.4e38, "double": 1.7e308}


@dataclass
class Values:
    date_order: str | None
    value: dict[str, Any] = field(default_factory=dict)  # numbers with a fraction are Decimals
    confidence: dict[str, float] = field(default_factory=dict)
    text: dict[str, str] = field(default_factory=dict)
    reason: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def or_null(self, path: str) -> Iterator[None]:
        """Record a NoValue as the field's reason. An unreadable value gets confidence 0, so it is reviewed first."""
        try:
            yield
        except NoValue as missing:
            self.reason[path] = str(missing)
            if missing.kind != ABSENT or path not in self.confidence:
                self.confidence[path] = 0.0

    def converted(self, text: str, to: Field) -> Any:
        """Convert text to the field's type. Raises NoValue."""
        if says_nothing(text):
            raise NoValue(ABSENT, f"The model answered {text!r}.")
        if to.kind == "date":
            return read_date(text, self.date_order).isoformat()
        if to.kind == "timestamp":
            return read_timestamp(text, self.date_order).isoformat().replace("+00:00", "Z")
        return checked(read_number(text, to.places) if to.is_number else text, to)

    def added_to(self, result: Result) -> Result:
        text = _dumped(self.value)
        return replace(
            result,
            text=text,
            value=json.loads(text),
            confidence=min(self.confidence.values(), default=result.confidence),
            field_confidence=self.confidence,
            field_text=self.text,
            field_reason=self.reason,
        )


def checked(value: Any, to: Field) -> Any:
    """The value, if the schema allows it and the column can hold it. Raises NoValue."""
    from jsonschema import Draft202012Validator  # slow to import

    if to.is_number:
        value = _fitted(Decimal(value), to)
    elif isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise NoValue(UNREADABLE, "The text has half of a surrogate pair.")
    # As decimals, since 0.07 is no multiple of 0.01 in binary.
    rules = json.loads(json.dumps(to.rules), parse_float=Decimal)
    if error := next(Draft202012Validator(rules).iter_errors(value), None):
        raise NoValue(INVALID, f"{_dumped(value)} breaks the schema's {error.validator}.")
    return value


def _fitted(number: Decimal, to: Field) -> Decimal | int:
    if to.places is not None and len(f"{number:f}".partition(".")[2].rstrip("0")) > to.places:
        raise NoValue(INVALID, f"{number} has more decimals than {to.kind} holds.")
    if not -(limit := to.limit or _LARGEST.get(to.kind, math.inf)) - to.is_integer < number < limit:
        raise NoValue(INVALID, f"{number} is too large for {to.kind}.")
    return int(number) if to.is_integer else number


def _dumped(value: Any) -> str:
    """Like `json.dumps`, which cannot write a Decimal's exact digits."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_dumped(key)}: {_dumped(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_dumped, value)) + "]"
    if isinstance(value, Decimal):
        return f"{value:f}" + ".0" * (value.as_tuple().exponent >= 0)  # type: ignore[operator]
    return json.dumps(value, ensure_ascii=False)
