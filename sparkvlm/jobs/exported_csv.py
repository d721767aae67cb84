"""Keeps text in a CSV file from running as a formula, and reads an exported CSV back without its Parquet parts."""

from __future__ import annotations

import contextlib
import csv
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from sparkvlm.core.outcome import COLLISION_PREFIX, DETAILS
from sparkvlm.images.video.sampling import SECONDS, may_be_frame
from sparkvlm.review.comparing import ISO_DATE

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_HOLDING_JSON = (*DETAILS, "logprob", "page", "field_source", "failed_checks", "words", "tables", "elements")
_BOOLEANS = {"True": True, "False": False}
# As a spreadsheet saves them.
_DECIMAL_COMMA, _PERCENT = re.compile(r"-?\d+,\d+(E[+-]\d+)?"), re.compile(r"\d+(\.\d+)? ?%")
_LOCAL_DATE, _ROUNDED = re.compile(r"\d+([/.])\d+\1\d+|\d\d?-\w+-\d+"), re.compile(r"\d([.,]\d+)?E\+\d+")


def escaped(text: str) -> str:
    return f"'{text}" if _is_formula(text) else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))


def rows_in_csv(path: str) -> Iterator[dict[str, Any]]:
    csv.field_size_limit(2**31 - 1)
    with open(path, encoding="utf-8-sig", newline="") as file:
        try:
            delimiter = max(",;\t", key=file.readline().count)
            file.seek(0)
            reader = csv.DictReader(file, delimiter=delimiter, strict=True)
            if "finish_reason" not in (reader.fieldnames or ()):
                raise csv.Error("the header has no finish_reason column")
            for record in reader:
                if None in record:
                    raise csv.Error("it has more cells than the header")
                if any(record.values()):
                    cells = {name: unescaped(cell) if cell else None for name, cell in record.items()}
                    yield _typed(cells, delimiter != ",")
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8. Save it as 'CSV UTF-8'.") from None
        except csv.Error as error:
            raise ValueError(
                f"{path} cannot be read at line {reader.line_num}: {error}. Pass the CSV as `sparkvlm run` wrote it."
            ) from None


def _typed(cells: dict[str, str | None], has_decimal_commas: bool) -> dict[str, Any]:
    """A CSV has no types. Our own columns hold JSON, and a schema's fields have the types that `answer` shows."""
    row: dict[str, Any] = {}
    written = _json(cells.get("answer"), dict)
    for name, text in cells.items():
        question, _, field = name.partition(".")
        pointed = text.replace(",", ".") if text and _DECIMAL_COMMA.fullmatch(text) else text
        if field and _is_question(question, cells):  # the export spreads a question's struct over columns
            text = pointed if has_decimal_commas else text
            row.setdefault(question, {})[field] = _BOOLEANS.get(text or "", _json(text, list))
        elif (
            isinstance(written, dict) and (key := name if name in written else name.removeprefix("answer_")) in written
        ):
            is_number = isinstance(written[key], float) or (has_decimal_commas and written[key] != text)
            row[name] = _like(written[key], pointed if is_number else text)
        elif name.removeprefix(COLLISION_PREFIX) == SECONDS and may_be_frame(cells):
            row[name] = float(pointed) if pointed and re.fullmatch(r"\d+(\.\d+)?", pointed) else text
        elif _is_question(name, cells):
            row[name] = _json(text, list)
        elif name.endswith("confidence") and text and _PERCENT.fullmatch(percent := text.replace(",", ".")):
            row[name] = float(percent[:-1]) / 100
        else:
            row[name] = _json(pointed, (dict, list, float, int)) if name.endswith(_HOLDING_JSON) else text
        if name.endswith("confidence") and isinstance(row.get(name), int):  # a spreadsheet saves 1.0 as 1
            row[name] = float(row[name])
    is_empty = {name for name, cell in row.items() if name not in cells and all(v is None for v in cell.values())}
    return {name: None if name in is_empty and row.get("error") else cell for name, cell in row.items()}


def _is_question(name: str, cells: dict[str, Any]) -> bool:
    return f"{name}_confidence" in cells or f"{COLLISION_PREFIX}{name}_confidence" in cells


def _like(value: Any, text: str | None) -> Any:
    """The cell in the type of `value`, which is the model's own, or that value if a spreadsheet has respelt it."""
    if text is None:
        return None
    if isinstance(value, (str, int)) and _is_respelt(str(value), text):
        return value
    if isinstance(value, str):
        return text
    if isinstance(value, bool):
        return _BOOLEANS.get(text.title(), value)
    if isinstance(value, float) and re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", text, re.IGNORECASE):
        with contextlib.suppress(ArithmeticError):
            return Decimal(text)
    return _json(text, (dict, list, int))


def _is_respelt(value: str, text: str) -> bool:
    """A spreadsheet writes a date in the local way, and takes a code for a number."""
    if re.fullmatch(r"[0-9]+", value):
        return text == (value.lstrip("0") or "0") or bool(_ROUNDED.fullmatch(text))
    return bool(ISO_DATE.match(value) and _LOCAL_DATE.match(text))


def _json(text: str | None, kinds: type | tuple[type, ...]) -> Any:
    """The text's value if it is JSON of one of those kinds, or else the text."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if isinstance(value := json.loads(text), kinds):  # type: ignore[arg-type]
            return value
    return text
