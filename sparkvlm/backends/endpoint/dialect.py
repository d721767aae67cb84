"""Rewrites a request into a form that this server accepts. It learns that form from the server's rejections."""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import re
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

Body = dict[str, Any]
_MOST_REMEMBERED = 1024  # since each row may have a schema of its own
_SCHEMA = r"schema|response_?format|json_object|structured.output|grammar"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Change:
    field: str
    named_by: str  # a pattern for the rejections that call for it
    rewrite: Callable[[Body], Body]  # gives the fields that change. A None removes one
    notice: str
    is_harmless: bool = True  # False if it would override what the user set


def _without(*names: str) -> Callable[[Body], Body]:
    return lambda _: dict.fromkeys(names)


def _renamed(body: Body) -> Body:
    limits = body["max_tokens"], body.get("max_completion_tokens", body["max_tokens"])
    return {"max_tokens": None, "max_completion_tokens": min(limits)}


def _not_strict(body: Body) -> Body:
    given = body["response_format"]
    is_strict = given.get("json_schema", {}).get("strict")
    return {"response_format": {**given, "json_schema": {**given["json_schema"], "strict": False}}} if is_strict else {}


_CHECKED = "It is still in the prompt, and each reply is still checked against it."
# Of those that a rejection calls for, the earlier is tried first.
_CHANGES = (
    _Change("top_logprobs", r"top_logprobs", _without("top_logprobs"), "Scores of choices are less exact."),
    _Change("logprobs", r"logprob", _without("logprobs", "top_logprobs"), "There are no confidences."),
    _Change("max_tokens", r"max_completion_tokens|max_tokens\W+is not supported", _renamed, ""),
    _Change("temperature", r"temperature", _without("temperature"), "The model samples at its own default.", False),
    _Change("stop", r"\bstop(_sequences)?\b", _without("stop"), ""),  # the reply's text is cut here in any case
    _Change("response_format", _SCHEMA, _not_strict, f"The schema is not sent as strict. {_CHECKED}"),
    _Change(
        "response_format",
        _SCHEMA,
        lambda _: {"response_format": {"type": "json_object"}},
        f"The server is asked for any JSON object, and not for the schema. {_CHECKED}",
    ),
    _Change("response_format", _SCHEMA, _without("response_format"), f"The schema is not enforced. {_CHECKED}"),
)


class Dialect:
    """The changes that this server has needed. Those to a schema are kept for that schema alone."""

    def __init__(self, host: str) -> None:
        self._host, self._lock = host, threading.Lock()
        self._needed: dict[tuple[_Change, bytes], None] = {}
        self._noticed: set[_Change] = set()

    def draft(self, body: Body, fixed: Collection[str]) -> Draft:
        """`fixed` names the fields that the user set."""
        draft = Draft(body, fixed)
        for change in _CHANGES:
            if draft.key(change) in self._needed and draft.allows(change):
                draft.apply(change)
        return draft

    def learn(self, accepted: Draft) -> None:
        """Only from a request that was answered, so that a misread rejection changes no other row's."""
        with self._lock:
            for change in accepted.changes:
                self._needed[accepted.key(change)] = None
                if change.notice and change not in self._noticed:
                    self._noticed.add(change)
                    _log.warning(f"{self._host} rejected {change.field}. {change.notice}")
            for key in [key for key in self._needed if key[1]][:-_MOST_REMEMBERED]:
                del self._needed[key]


class Draft:
    """One request's body, and the changes made to it so far."""

    def __init__(self, body: Body, fixed: Collection[str]) -> None:
        self.body, self._fixed, self._format = body, fixed, body.get("response_format")
        self.changes: list[_Change] = []

    def key(self, change: _Change) -> tuple[_Change, bytes]:
        return change, self._format_digest if change.field == "response_format" else b""

    def allows(self, change: _Change) -> bool:
        is_new = change.field in self.body and change not in self.changes
        return is_new and (change.is_harmless or change.field not in self._fixed) and bool(change.rewrite(self.body))

    def apply(self, change: _Change) -> None:
        self.body = {
            name: value for name, value in (self.body | change.rewrite(self.body)).items() if value is not None
        }
        self.changes.append(change)

    def revise(self, rejection: str) -> bool:
        """Change the field that the rejection names first, since a schema that it quotes may name any other."""
        named = [
            (found.start(), change)
            for change in _CHANGES
            if (found := re.search(change.named_by, rejection, re.IGNORECASE)) and self.allows(change)
        ]
        if named:
            self.apply(min(named, key=lambda pair: pair[0])[1])
        return bool(named)

    @functools.cached_property
    def _format_digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self._format).encode()).digest()
