"""Choices as users write them, and as a chat model is shown them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Sequence
from string import ascii_uppercase

MOST_LETTERED = len(ascii_uppercase)


def choices_in(cell: Iterable[str] | str | None, fixed: Sequence[str] | None) -> list[str] | None:
    """A row with an empty cell takes the fixed choices, if there are any."""
    choices = listed(cell) if isinstance(cell, str) else [] if cell is None else list(cell)
    return None if fixed and not choices else choices


def listed(text: str) -> list[str]:
    """The choices in a flag or a cell: a JSON array, or else texts between bars, or else between commas."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(array := json.loads(text), list):
            return array
    return [choice.strip() for choice in text.split("|" if "|" in text else ",")] if text.strip() else []


def lettered(choices: Sequence[str]) -> list[dict[str, str]]:
    """Letters to choices, for each way of asking.

    Small chat models are trained on lettered lists, and pick from one far better than they name a thing.
    They also favour some letters, which asking in both directions cancels.
    """
    return [dict(zip(ascii_uppercase, sorted(choices, reverse=back), strict=False)) for back in (False, True)]


def frame(order: dict[str, str]) -> tuple[str, str]:
    """The text before and after the question."""
    lines = "".join(f"{letter}. {choice}\n" for letter, choice in order.items())
    return "Question: ", f"\nChoices:\n{lines}Answer with the letter."
