"""Reads the words of a short answer."""

from __future__ import annotations

import re

from sparkvlm.questions.reasons import UNREADABLE, NoValue

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "t", "1", "checked", "\u2713", "\u2611"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0", "unchecked", "\u2610"), False),
}
_NOTHING = re.compile(
    r"(|-+|n/a|none|null|nothing|unknown|unanswerable)$|there (is|are) no\b|i (cannot|can't|don't|do not)\b|"
    r"((no|the|this|it|there)\b.* )?(not (\w+ )?|no .*)"
    r"(shown?|visible|given|provided|specified|mentioned|available|present|stated|listed|applicable|possible)\b"
)


def folded(text: str) -> str:
    """The text in lower case, with single spaces and no final full stop."""
    return " ".join(text.casefold().split()).removesuffix(".")


def says_nothing(text: str) -> bool:
    """Whether a model's answer says that the thing asked for is not there."""
    return bool(_NOTHING.match(folded(text)))


def read_boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(folded(text))) is None:
        raise NoValue(UNREADABLE, f"{text!r} is neither true nor false.")
    return value
