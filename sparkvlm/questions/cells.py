"""A table's cell as text, the same by every route. Floats are spelt Python's way, and the rest Spark's."""

from __future__ import annotations

import datetime
import decimal
import json
import math

import numpy as np


def cell_to_text(value: object) -> str | None:
    """None is a missing value. So is NaN, which pandas writes for one."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, (bool, np.bool_)):
        return str(value).lower()
    if isinstance(value, (float, np.floating)):
        # By way of its own shortest digits, or a 32-bit 19.99 would become 19.989999771118164.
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
    """A cell that travelled as text, with Spark's name for its type, or "json"."""
    if text is None:
        return None
    if kind in ("float", "double"):
        return float(text)
    if kind.startswith("decimal"):
        return decimal.Decimal(text)
    return json.loads(text) if kind == "json" else text
