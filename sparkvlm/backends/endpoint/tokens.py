"""Matches the tokens in a reply's logprobs to the reply's text."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

_LOST = "\ufffd"  # what some servers send for a token that is part of a character
_NOT_ASCII = re.compile(r"([^\x00-\x7f]+)")


@dataclass(frozen=True)
class Token:
    data: bytes
    logprob: float
    top_logprobs: Sequence[Token] = ()  # the likeliest tokens at this position
    is_guessed: bool = False  # it shares characters with its neighbours, and where it ends is not known

    @classmethod
    def of(cls, item: Any) -> Token:
        data = bytes(list(item["bytes"])) if item.get("bytes") else item["token"].encode(errors="replace")
        if math.isnan(logprob := float(item["logprob"])):
            raise ValueError
        others = [cls.of(other) for other in item.get("top_logprobs") or () if other["logprob"] is not None]
        # One whose bytes are lost could lead anywhere, like those that are not listed.
        return cls(data, min(0.0, logprob), [other for other in others if _LOST.encode() not in other.data])


def spelling(tokens: Sequence[Token], text: str) -> list[Token]:
    """The tokens of `text`, without any reasoning or stop tokens around it. Empty if they do not spell the text."""
    return _cropped(tokens, text.encode()) or _cropped(_restored(tokens, text), text.encode())


def at_known_bounds(tokens: Sequence[Token]) -> Iterator[Token]:
    """Each run of guessed tokens becomes one, so that no score rests on a guess."""
    for is_guessed, group in itertools.groupby(tokens, lambda token: token.is_guessed):
        run = list(group)
        if is_guessed:
            run = [replace(run[0], data=b"".join(t.data for t in run), logprob=sum(t.logprob for t in run))]
        yield from run


def _cropped(tokens: Sequence[Token], text: bytes) -> list[Token]:
    start, at, kept = b"".join(item.data for item in tokens).rfind(text), 0, []
    for item in tokens if start >= 0 else ():
        if data := item.data[max(0, start - at) : max(0, start + len(text) - at)]:
            kept.append(item if data == item.data else Token(data, item.logprob))
        at += len(item.data)
    return kept


def _restored(tokens: Sequence[Token], text: str) -> list[Token]:
    """Put the text's bytes in place of each U+FFFD. ASCII is never lost, so it shows where the text lies."""
    pieces = [item.data.decode(errors="replace") for item in tokens]
    if _LOST not in (shown := "".join(pieces)):
        return []
    parts = _NOT_ASCII.split(text)
    pattern = "".join(re.escape(part) if part.isascii() else _NOT_ASCII.pattern for part in parts)
    if not (matches := list(re.finditer(pattern, shown))):
        return []
    data = [char.encode() for char in shown]
    for group, real in enumerate(parts[1::2], 1):
        data[slice(*matches[-1].span(group))] = _filled(matches[-1][group], real)
    ends = itertools.accumulate(map(len, pieces))
    return [
        replace(item, data=b"".join(data[end - len(piece) : end]), is_guessed=_LOST in piece)
        for item, piece, end in zip(tokens, pieces, ends, strict=True)
    ]


def _filled(shown: str, real: str) -> list[bytes]:
    """The bytes that each character of `shown` stands for. A run of U+FFFD shares what is missing there evenly."""
    first, *rest = re.split(f"({_LOST}+)", shown)
    data, at = [char.encode() for char in first], len(first)
    for index, (marks, known) in enumerate(zip(rest[::2], rest[1::2], strict=True), 1):
        least = at + math.ceil(len(marks) / 4)  # a character has at most four bytes
        end = len(real) - len(known) if 2 * index == len(rest) else real.find(known, least)
        lost, count = real[at : max(at, end)].encode(), len(marks)
        data += [lost[place * len(lost) // count : (place + 1) * len(lost) // count] for place in range(count)]
        data, at = data + [char.encode() for char in known], end + len(known)
    return data
