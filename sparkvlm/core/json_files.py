"""A JSON file in a local folder, as `sparkvlm learn` writes one."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def write(folder: str | os.PathLike[str], name: str, value: Any) -> None:
    """The file is replaced whole, or not at all."""
    os.makedirs(folder, exist_ok=True)
    (partial := Path(folder, f"{name}.partial")).write_text(json.dumps(value), encoding="utf-8")
    partial.replace(Path(folder, name))


def read(folder: str | os.PathLike[str], name: str, parse: Callable[[Any, str], T]) -> T | None:
    """None if there is no such file. `parse` gets the file's value, or None if it holds no JSON, and its path."""
    if not os.path.isfile(path := os.path.join(os.path.expanduser(folder), name)):
        return None
    try:
        value = json.loads(Path(path).read_bytes())
    except (json.JSONDecodeError, UnicodeDecodeError):
        value = None
    return parse(value, path)
