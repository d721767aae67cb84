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

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_HOLDING_JSON = (*DETAILS, "logprob", "page", "field_source", "failed_checks", "words", "tables", "elements")
_BOOLEANS = {"True": True, "False": False}


def escaped(text: str) -> str:
    return f"'{text}" if _is_formula(text) else text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))


def rows_in_csv(path: str) -> Iterator[dict[str, Any]]:
    csv.field_size_limit(2**31 - 1)
    with open(path, encoding="utf-8-sig", newline="") as file:
        reader = csv.DictReader(file, strict=True)
        try:
            if "finish_reason" not in (reader.fieldnames or ()):
                raise csv.Error("the header has no finish_reason column, between commas")
            for record in reader:
                if None in record:
                    raise csv.Error("it has more cells than the header")
                yield _typed({name: unescaped(cell) if cell else None for name, cell in record.items()})
        except (csv.Error, UnicodeDecodeError) as error:
            raise ValueError(
                f"{path} cannot be read at line {reader.line_num}: {error}. Pass the CSV as `sparkvlm run` wrote it."
            ) from None


def _typed(cells: dict[str, str | None]) -> dict[str, Any]:
    """A CSV has no types. Our own columns hold JSON, and a schema's fields have the types that `answer` shows."""
    row: dict[str, Any] = {}
    written = _json(cells.get("answer"), dict)
    for name, text in cells.items():
        question, _, field = name.partition(".")
        if field and _is_question(question, cells):  # the export spreads a question's struct over columns
            row.setdefault(question, {})[field] = _BOOLEANS.get(text or "", _json(text, list))
        elif (
            isinstance(written, dict) and (key := name if name in written else name.removeprefix("answer_")) in written
        ):
            row[name] = _like(written[key], text)
        elif name.removeprefix(COLLISION_PREFIX) == SECONDS and may_be_frame(cells):
            row[name] = float(text) if text and re.fullmatch(r"\d+(\.\d+)?", text) else text
        elif _is_question(name, cells):
            row[name] = _json(text, list)
        else:
            row[name] = _json(text, (dict, list, float, int)) if name.endswith(_HOLDING_JSON) else text
        if name.endswith("confidence") and isinstance(row.get(name), int):  # a spreadsheet saves 1.0 as 1
            row[name] = float(row[name])
    is_empty = {name for name, cell in row.items() if name not in cells and all(v is None for v in cell.values())}
    return {name: None if name in is_empty and row.get("error") else cell for name, cell in row.items()}


def _is_question(name: str, cells: dict[str, Any]) -> bool:
    return f"{name}_confidence" in cells or f"{COLLISION_PREFIX}{name}_confidence" in cells


def _like(value: Any, text: str | None) -> Any:
    if text is None or isinstance(value, str):
        return text
    if isinstance(value, bool):
        return _BOOLEANS.get(text.title(), text)
    if isinstance(value, float) and re.fullmatch(r"-?[\d.]+(e[+-]?\d+)?", text, re.IGNORECASE):
        with contextlib.suppress(ArithmeticError):
            return Decimal(text)
    return _json(text, (dict, list, int))


def _json(text: str | None, kinds: type | tuple[type, ...]) -> Any:
    """The text's value if it is JSON of one of those kinds, or else the text."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if isinstance(value := json.loads(text), kinds):  # type: ignore[arg-type]
            return value
    return text
