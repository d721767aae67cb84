"""Compares an answer with its label, by the answer's type."""

from __future__ import annotations

import contextlib
import datetime
import json
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from sparkvlm.backends.classifier.head import NONE_OF_THESE
from sparkvlm.fields.vocabulary import letters_and_digits
from sparkvlm.questions.amounts import read_number
from sparkvlm.questions.choices import listed
from sparkvlm.questions.dates import read_date, read_timestamp
from sparkvlm.questions.reasons import NoValue
from sparkvlm.questions.words import folded, read_boolean

NULL = "null"  # as a label, it says that the image has no such value
# How JSON Lines spells the types that it lacks.
ISO_DATE, _DECIMAL = re.compile(r"\d{4}-\d\d-\d\d"), re.compile(r"-?\d+\.\d+")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(Z|\+00:00)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!)|Err:\d{3}")


def is_right(value: Any, label: Any, date_order: str | None, loose: bool = False) -> bool:
    """`loose` compares text by its letters and digits. Raises ValueError for a label of another type."""
    if label is None or (isinstance(label, str) and label.strip() == NULL):
        return value is None or value in (NULL, NONE_OF_THESE, [])
    if isinstance(label, str) and _SPREADSHEET_ERROR.fullmatch(label.strip()):
        raise ValueError(f"{label.strip()} is a spreadsheet's error. Correct the cell, or leave it empty.")
    if value is None:
        return False
    if isinstance(value, dict):
        wanted = json.loads(label) if isinstance(label, str) else label
        if not isinstance(wanted, dict):
            raise ValueError(f"{label!r} is no JSON object.")
        return all(is_right(value.get(key), wanted.get(key), date_order, loose) for key in {*value, *wanted})
    if isinstance(value, list):
        return unmatched_items(value, label, date_order, loose) == ([], [])
    text = shown(label)
    if isinstance(value, bool):
        return value == read_boolean(text)
    if isinstance(value, datetime.datetime):
        moment = label if isinstance(label, datetime.datetime) else read_timestamp(text, date_order)
        return value.timestamp() == moment.timestamp()
    if isinstance(value, datetime.date):
        return value == read_date(text, date_order)
    if isinstance(value, (int, float, Decimal)):
        number = read_number(text, None)
        # A FLOAT column has rounded its value to 24 bits.
        return math.isclose(value, number, rel_tol=6e-8) if isinstance(value, float) else value == number
    return _same_text(str(value), text, date_order, loose)


def unmatched_items(values: list[Any], label: Any, date_order: str | None, loose: bool) -> tuple[list[Any], list[Any]]:
    """The label's items that the answer lacks, and the answer's that the label lacks. Order does not count."""
    missed, extra = [], list(values)
    for item in items_in(label):
        at = next((at for at, value in enumerate(extra) if is_right(value, item, date_order, loose)), None)
        if at is None:
            missed.append(item)
        else:
            del extra[at]
    return missed, extra


def items_in(label: Any) -> list[Any]:
    """The items of an array's label."""
    if isinstance(label, str):
        return [] if label.strip() == NULL else listed(label)
    return label if isinstance(label, list) else [label]


def shown(value: Any) -> str:
    """The value as text, in a form that `is_right` accepts as its label."""
    if value is None or isinstance(value, (dict, list, bool)):
        return json.dumps(value, ensure_ascii=False, default=shown)
    if isinstance(value, datetime.datetime):
        return value.astimezone(datetime.timezone.utc).isoformat()
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _same_text(value: str, label: str, date_order: str | None, loose: bool) -> bool:
    with contextlib.suppress(NoValue):
        if _ISO_TIME.fullmatch(value):
            return read_timestamp(value, None) == read_timestamp(label, date_order)
        if ISO_DATE.fullmatch(value):
            return value == read_date(label, date_order).isoformat()
        if _DECIMAL.fullmatch(value):
            return Decimal(value) == read_number(label, None)
    value, label = (folded(unicodedata.normalize("NFKC", text)) for text in (value, label))
    return value == label or (loose and letters_and_digits(value) == letters_and_digits(label) != "")
