"""Parses a Spark DDL string into Spark's JSON form of a type, without needing pyspark."""

from __future__ import annotations

import re
from collections import deque
from typing import Any

_ALIASES = {"int": "integer", "bigint": "long", "smallint": "short", "tinyint": "byte", "real": "float"}
_TOKEN = re.compile(r"`(?:[^`]|``)+`|'(?:[^'\\]|\\.|'')*'|\"(?:[^\"\\]|\\.)*\"|\w+|\S")


def parse(text: str) -> dict[str, Any]:
    tokens = deque(_TOKEN.findall(text))
    try:
        whole = [token.lower() for token in list(tokens)[:2]] == ["struct", "<"]
        parsed = _type(tokens) if whole else _fields(tokens)
        if tokens:
            raise ValueError
    except (IndexError, ValueError):
        where = f"at {tokens[0]!r}" if tokens else "at its end"
        raise ValueError(
            f"The schema {text!r} cannot be read {where}. Write it like 'total DOUBLE, date STRING'."
        ) from None
    return parsed


def _fields(tokens: deque[str]) -> dict[str, Any]:
    fields = []
    while True:
        name = tokens.popleft()
        if not re.fullmatch(r"`.+`|\w+", name, re.DOTALL):
            raise ValueError
        _skip(tokens, ":")
        kind = _type(tokens)
        if _skip(tokens, "not"):
            _expect(tokens, "null")
        metadata = (
            {"comment": re.sub(r"\\(.)|(')'", r"\1\2", tokens.popleft()[1:-1])} if _skip(tokens, "comment") else {}
        )
        name = name[1:-1].replace("``", "`") if name[0] == "`" else name
        fields.append({"name": name, "type": kind, "nullable": True, "metadata": metadata})
        if not _skip(tokens, ","):
            return {"type": "struct", "fields": fields}


def _type(tokens: deque[str]) -> Any:
    name = tokens.popleft().lower()
    if name not in ("struct", "array", "map"):
        sizes = ""
        while (not sizes and tokens and tokens[0] == "(") or (sizes and sizes[-1] != ")"):
            sizes += tokens.popleft()
        return _ALIASES.get(name, name) + sizes
    _expect(tokens, "<")
    if name == "struct":
        parsed = _fields(tokens)
    elif name == "array":
        parsed = {"type": "array", "elementType": _type(tokens), "containsNull": True}
    else:
        key = _type(tokens)
        _expect(tokens, ",")
        parsed = {"type": "map", "keyType": key, "valueType": _type(tokens), "valueContainsNull": True}
    _expect(tokens, ">")
    return parsed


def _skip(tokens: deque[str], word: str) -> bool:
    return bool(tokens and tokens[0].lower() == word and tokens.popleft())


def _expect(tokens: deque[str], word: str) -> None:
    if not _skip(tokens, word):
        raise ValueError
