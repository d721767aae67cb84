"""Formats a table's cell for a prompt, with or without Spark. Floats follow Python's format, and the rest Spark's."""

from __future__ import annotations

import datetime
import decimal
import json
import math

import numpy as np


def cell_to_text(value: object) -> str | None:
    """The cell as text, or None if it is missing. NaN counts as missing, since pandas uses it for null."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, (bool, np.bool_)):
        return str(value).lower()
    if isinstance(value, (float, np.floating)):
        # Convert through str, or a 32-bit 19.99 would become 19.989999771118164.
        return None if math.isnan(value) else repr(float(str(value)))
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    if isinstance(value, datetime.datetime):
        moment = value.astimezone(datetime.timezone.utc).replace(tzinfo=None) if value.tzinfo else value
        text = moment.isoformat(" ")
        return text.rstrip("0") if "." in text else text
    if isinstance(value, (list, tuple, np.ndarray)):
        return f"[{', '.join('null' if item is None else cell_to_text(item) or '' for item in value)}]"
    return str(value)


def from_text(text: str | None, kind: str) -> object:
    """Parse a cell that was passed as text. `kind` is Spark's name for its type, or "json"."""
    if text is None:
        return None
    if kind in ("float", "double"):
        return float(text)
    if kind.startswith("decimal"):
        return decimal.Decimal(text)
    return json.loads(text) if kind == "json" else text
