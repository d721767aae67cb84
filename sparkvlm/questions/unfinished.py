"""Keeps the finished part of a JSON object that the length limit cut off."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from sparkvlm.questions.confidence import Written
from sparkvlm.questions.field import Field
from sparkvlm.questions.objects import members_of, read_object
from sparkvlm.questions.reasons import CUT_OFF, NoValue, cut_off
from sparkvlm.questions.values import Values

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*("?)|[][{},:]', re.DOTALL)


def read_unfinished(written: Written, root: Field, values: Values) -> bool:
    """Add the finished fields to `values`, and an array's finished items. Return whether there were any.

    Every other field gets the reason `cut_off`, and so does the one that was being written.
    """
    text, is_inside = finished_part(written.text)
    names = [name for name, *_ in members_of(text, text.index("{"))] if text else []
    if text:
        read_object(replace(written, text=text), root, values)
    for name in (item.name for item in root.fields):
        if name not in names or (is_inside and name == names[-1]):
            mark_cut_off(values, name, values.value.setdefault(name, None) is not None)
    return any(values.value[item.name] is not None for item in root.fields)


def mark_cut_off(values: Values, name: str, is_partial: bool) -> None:
    with values.or_null(name):
        raise NoValue(CUT_OFF, "Only its finished part is kept. " * is_partial + cut_off().message)


def finished_part(text: str) -> tuple[str, bool]:
    """The text up to its last finished value, with its brackets closed, and whether that is inside a field.

    An unfinished item of an array is left out whole. The text is empty if nothing is finished, or if it is not JSON.
    """
    closers, end, closing, last = "", 0, "", ""
    for token in _TOKEN.finditer(text, max(0, text.find("{"))):
        mark, stop = token[0][0], 0
        if mark in "[{":
            closers = ("]" if mark == "[" else "}") + closers
        elif mark in "]}":
            closers, stop = closers[1:], token.end()
        elif mark == ",":
            stop = token.start()
        elif token[1] and (last == ":" or closers[:1] == "]"):  # a whole string that is not a key
            stop = token.end()
        if stop and "]" not in closers[1:]:
            end, closing = stop, closers
        if not closers:
            break
        last = mark
    try:
        # `int` refuses NaN and Infinity, which are not JSON.
        json.loads(text[text.index("{") : end] + closing, parse_constant=int)
    except (ValueError, RecursionError):
        return "", False
    return text[:end] + closing, len(closing) > 1
