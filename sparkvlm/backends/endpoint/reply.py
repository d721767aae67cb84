"""Parses a chat completion, any part of which may be missing or malformed."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.backends.endpoint.faults import Transient
from sparkvlm.core.errors import RowError
from sparkvlm.questions.confidence import Written

_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
_ABORTED = ("abort", "error")  # finish reasons


@dataclass(frozen=True)
class Token:
    data: bytes
    logprob: float
    top_logprobs: Sequence[Token] = ()  # the likeliest tokens at this position


@dataclass(frozen=True)
class Reply:
    text: str = ""
    is_cut: bool = False
    tokens: Sequence[Token] = ()  # the text's tokens; empty if the server gave no logprobs
    prompt_tokens: int = 0
    output_tokens: int = 0
    error: RowError | None = None

    @classmethod
    def of(cls, data: bytes, redacted: Callable[[str], str]) -> Reply:
        reply = cls()
        try:
            found = json.loads(data)
            with contextlib.suppress(*_PARSE_ERRORS):
                counts = [max(0, int(found["usage"][name])) for name in ("prompt_tokens", "completion_tokens")]
                reply = cls(prompt_tokens=counts[0], output_tokens=counts[1])
            choice = found["choices"][0]
            message, reason = choice.get("message") or {}, choice.get("finish_reason")
            if reason == "content_filter":
                raise RowError("content_filtered", "The server's filter stopped the reply. Ask another model.")
            if message.get("refusal") or reason == "refusal":
                said = excerpt(redacted(str(message.get("refusal") or "")))
                raise RowError("refused", f"The model refused: {said} Reword the prompt, or ask another model.")
            if reason in _ABORTED:
                raise Transient("server_error", "The server broke its reply off. Try again later.")
            text = _text(message.get("content"))
            if not (text.strip() or reason == "length"):
                raise RowError("malformed_reply", "The reply is empty. Reword the prompt, or ask another model.")
            return replace(reply, text=text, is_cut=reason == "length", tokens=_tokens(choice, text.encode()))
        except RowError as error:
            return replace(reply, error=error)
        except _PARSE_ERRORS:
            said = excerpt(redacted(data.decode(errors="replace")))
            # Such as a proxy's maintenance page. The model never saw the row.
            problem = f"The server's reply is no chat completion: {said} Check the server, and try again."
            return replace(reply, error=Transient("server_error", problem))

    @property
    def written(self) -> Written:
        return Written(self.text, [len(item.data) for item in self.tokens], [item.logprob for item in self.tokens])


def excerpt(text: str) -> str:
    return f"{text[:200]!r}{'...' if len(text) > 200 else '.'}"


def _text(content: Any) -> str:
    if isinstance(content, list):  # content parts, which may include the model's reasoning
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return ("" if content is None else content).encode(errors="replace").decode()


def _tokens(choice: Any, text: bytes) -> list[Token]:
    """The tokens of `text`, without any reasoning or stop tokens around it. Empty if they do not spell the text."""
    try:
        tokens = [_token(item) for item in choice["logprobs"]["content"]]
    except _PARSE_ERRORS:
        return []
    start, at, kept = b"".join(item.data for item in tokens).rfind(text), 0, []
    for item in tokens if start >= 0 else ():
        if data := item.data[max(0, start - at) : max(0, start + len(text) - at)]:
            kept.append(item if data == item.data else Token(data, item.logprob))
        at += len(item.data)
    return kept


def _token(item: Any) -> Token:
    data = bytes(list(item["bytes"])) if item.get("bytes") else item["token"].encode(errors="replace")
    if math.isnan(logprob := float(item["logprob"])):
        raise ValueError
    top_logprobs = [_token(other) for other in item.get("top_logprobs") or () if other["logprob"] is not None]
    return Token(data, min(0.0, logprob), top_logprobs)
