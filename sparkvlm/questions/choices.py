"""Choices as users write them, and as a chat model is shown them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence

from sparkvlm.core.options import choices_problem

Choices = Sequence[str] | Mapping[str, str]


def choices_in(cell: Iterable[str] | str | None, fixed: Choices | None) -> Choices | None:
    """A row's choices from its cell, with their descriptions from `fixed`. An empty cell means: use `fixed`."""
    choices = listed(cell) if isinstance(cell, str) else [] if cell is None else list(cell)
    if choices and isinstance(fixed, Mapping) and not choices_problem(choices):
        return {name: fixed.get(name, "") for name in choices}
    return None if fixed and not choices else choices


def listed(text: str) -> list[str]:
    """Parse the choices in a flag or a cell: a JSON array, or else a list separated by `|`, or else by commas."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(array := json.loads(text), list):
            return array
    return [choice.strip() for choice in text.split("|" if "|" in text else ",")] if text.strip() else []


def described(choices: Choices) -> dict[str, str]:
    """Map each choice to the text that a model is shown: its name, then any description in brackets."""
    descriptions = choices if isinstance(choices, Mapping) else {}
    return {name: f"{name} ({text})" if (text := (descriptions.get(name) or "").strip()) else name for name in choices}
