"""Detects an answer that is stuck in a loop, as opposed to one that is repetitive like a table."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence

_WORD = re.compile(r"\d{1,9}|[A-Za-z\u00c0-\u04ff]{1,20}|\S")
_LONGEST_UNIT = 80  # words
_SENTENCE_REPEATS = 4  # a sentence that occurs this often in a row is a loop
_RECENT = 8000  # characters
# DocTags' cell and row tags, which count as a Markdown table's separators.
_CELL, _ROW = re.compile(r"<(?:[feluxs]cel|[cr]hed|srow)>"), "<nl>"
_TAG = re.compile(r"</?[a-z][a-z_\d]*>|</?[a-z_\d]*$")
_BOXED_TEXT = re.compile(r"(?:<loc_\d+>){4}[^<]+</")


def is_looping(text: str, finish_reason: str | None = None) -> bool:
    """Whether the text ends with the same run of words many times over, with at most a counter changing.

    A third as many repeats are enough if the answer reached the length limit.
    """
    placed = _BOXED_TEXT.findall(text)
    return (bool(placed) and placed.count(placed[-1]) >= 3) or _second_repeat(text, finish_reason, _follows) is not None


def without_loop(text: str) -> str:
    """The text up to where it begins to repeat itself exactly."""
    return text[: _second_repeat(text, None, operator.eq)]


def _second_repeat(text: str, finish_reason: str | None, follows: Callable[[str, str], bool]) -> int | None:
    # In DocTags, elements in different boxes are different, and a form may be far more regular than an answer.
    element = text.rfind("<loc_")
    patience = 1 if element < 0 else 4
    start = max(0, element, len(text) - _RECENT)
    found = list(_WORD.finditer(_untagged(text), start))[:-1]  # the last may be unfinished
    words = [word[0] for word in found]
    for period in range(1, min(_LONGEST_UNIT, len(words) // 3) + 1):
        at = len(words) - 1
        while at >= period and follows(words[at - period], words[at]):
            at -= 1
        repeats = (len(words) - 1 - at) // period + 1
        if repeats >= 3:
            most = _most_repeats(words[-2 * period : -period], words[-period:])
            most *= patience if most > _SENTENCE_REPEATS else 1
            if repeats * (3 if finish_reason == "length" else 1) >= most:
                return found[at].end()
    return None


def _untagged(text: str) -> str:
    """Replace DocTags by spaces and separators, keeping every character's position."""
    if "<loc_" not in text:
        return text
    text = _CELL.sub(lambda tag: "|".rjust(len(tag[0])), text).replace(_ROW, ";".rjust(len(_ROW)))
    return _TAG.sub(lambda tag: " " * len(tag[0]), text)


def _follows(earlier: str, later: str) -> bool:
    return earlier == later or (earlier.isdecimal() and later.isdecimal() and int(later) == int(earlier) + 1)


def _most_repeats(before: Sequence[str], unit: Sequence[str]) -> float:
    """How many repeats of `unit` make a loop: few for a sentence, and many for a row of figures or a rule."""
    names = sum(word.isalpha() for word in unit)
    counts = sum(earlier != later for earlier, later in zip(before, unit, strict=True))
    figures = sum(word.isdecimal() for word in unit) - counts
    if "|" in unit or figures:
        return 60 if counts else 30
    if not names:
        return max(60, 200 / len(unit))
    return 20 if counts or names < 5 else _SENTENCE_REPEATS
