"""What the readers of numbers, dates and times share: plain characters, and the words of many languages."""

from __future__ import annotations

import functools
import json
import re
import unicodedata
from collections.abc import Container
from pathlib import Path
from typing import Any

_SAME = {
    **dict.fromkeys(map(ord, "\u2010\u2012\u2013\u2014\u2015\u2212\u02d7"), "-"),
    **dict.fromkeys(map(ord, "\u2019\u02bc\u066c"), "'"),
    0x066B: ".",
    0x060C: ",",
    0x2236: ":",
    0x301C: "~",
}
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")  # scripts whose words run together
_LONGEST_PHRASE = 32


def normalised(text: str) -> str:
    """The text with ASCII digits, dashes and single spaces, and without invisible marks of direction."""
    if not text.isascii():
        chars = unicodedata.normalize("NFKC", text).translate(_SAME)
        text = "".join(str(unicodedata.decimal(char, char)) for char in chars if unicodedata.category(char) != "Cf")
    return " ".join(text.split())


def lowered(text: str) -> str:
    """The text in lower case and without accents, which receipts often leave out. Each character keeps its place."""
    return text.lower() if text.isascii() else "".join(map(_lowered, text))


def _lowered(char: str) -> str:
    is_alphabet = char < "\u0530" or "\u1e00" <= char < "\u2000"  # Latin, Greek and Cyrillic
    return unicodedata.normalize("NFD", char)[0].upper()[0].lower() if is_alphabet else char


@functools.cache
def cldr() -> dict[str, Any]:
    """The tables that scripts/make_cldr.py takes from the Unicode CLDR. Their words are `lowered`."""
    tables = json.loads(Path(__file__).with_name("cldr.json").read_text(encoding="utf-8"))
    return {name: frozenset(table) if isinstance(table, list) else table for name, table in tables.items()}


def first_phrase(text: str, phrases: Container[str]) -> str:
    """The longest of the phrases with which the text begins, or nothing."""
    sizes = range(min(len(text), _LONGEST_PHRASE), 0, -1)
    return next((text[:size] for size in sizes if text[:size] in phrases and _is_break(text, size)), "")


def last_phrase(text: str, phrases: Container[str]) -> str:
    """The longest of the phrases with which the text ends, or nothing."""
    starts = range(max(0, len(text) - _LONGEST_PHRASE), len(text))
    return next((text[start:] for start in starts if text[start:] in phrases and _is_break(text, start)), "")


def _is_break(text: str, at: int) -> bool:
    pair = text[max(0, at - 1) : at + 1]
    return (
        len(pair) < 2 or any(unicodedata.category(char)[0] not in "LM" for char in pair) or bool(_UNSPACED.search(pair))
    )
