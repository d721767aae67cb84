"""Parses a chat completion, any part of which may be missing or malformed."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.backends.endpoint import reasoning
from sparkvlm.backends.endpoint.faults import Transient
from sparkvlm.backends.endpoint.tokens import Token, spelling
from sparkvlm.core.errors import RowError
from sparkvlm.questions.confidence import Written

_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
# Finish reasons. Servers add to OpenAI's, and gateways pass on those of the model's own API.
_FILTERED = re.compile(r"filter|safety|recitation|prohibited|blocklist|spii|guardrail|sensitive|armor")
_ABORTED = re.compile(r"abort|error|cancel|time_?out|resource")
_CUT = re.compile(r"length|max_\w*tokens|context_window")
_FINISHED = re.compile(r"(stop\w*|eos\w*|end|end_\w*(turn|text)|complete\w*|finish(ed)?|normal|null|none)?")
_OLLAMA_CONTEXTS = [1 << power for power in range(11, 21)]


@dataclass(frozen=True)
class Reply:
    text: str = ""  # without any reasoning
    is_cut: bool = False
    tokens: Sequence[Token] = ()  # the text's tokens; empty if the server gave no logprobs
    prompt_tokens: int = 0
    output_tokens: int = 0  # with any reasoning
    error: RowError | None = None
    has_reasoned: bool = False
    lacks_opening_tag: bool = False  # so this model's unfinished reasoning looks like an answer

    @classmethod
    def of(cls, data: bytes, redacted: Callable[[str], str], stops: Sequence[str] = ()) -> Reply:
        """The text ends before the first of `stops`, whether or not the server applied them."""
        reply = cls()
        try:
            found = json.loads(data)
            with contextlib.suppress(*_PARSE_ERRORS):
                reply = _counted(found["usage"])
            choice = found["choices"][0]
            message = choice.get("message") or {}
            is_cut = _is_cut(str(choice.get("finish_reason") or ""), message, redacted)
            _check_whole_prompt(found, reply.prompt_tokens)
            thought, whole = reasoning.split(_text(message.get("content")))
            has_reasoned = bool(thought) or reply.has_reasoned or reasoning.is_reported(message, found.get("usage"))
            reply = replace(
                reply, has_reasoned=has_reasoned, lacks_opening_tag=reasoning.is_opened_by_template(thought)
            )
            text = whole[: min((whole.index(stop) for stop in stops if stop in whole), default=None)]
            is_cut = is_cut and text == whole
            if not (text.strip() or is_cut):
                raise RowError("malformed_reply", "The reply is empty. Reword the prompt, or ask another model.")
            tokens: list[Token] = []
            with contextlib.suppress(*_PARSE_ERRORS):
                tokens = spelling([Token.of(item) for item in choice["logprobs"]["content"]], whole)
            return replace(reply, text=text, is_cut=is_cut, tokens=_first_bytes(tokens, len(text.encode())))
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


def _counted(usage: Any) -> Reply:
    """Gemini counts reasoning in the total only."""
    prompt, output, total = (
        max(0, int(usage.get(f"{name}_tokens") or 0)) for name in ("prompt", "completion", "total")
    )
    unseen = max(0, total - prompt - output)
    return Reply(prompt_tokens=prompt, output_tokens=output + unseen, has_reasoned=bool(prompt and unseen))


def _is_cut(given: str, message: Any, redacted: Callable[[str], str]) -> bool:
    """Whether the length limit ended the reply. Raises if neither that nor the model's own stop did."""
    reason, named = given.lower(), excerpt(redacted(given))
    if _FILTERED.search(reason):
        raise RowError("content_filtered", f"The server's filter stopped the reply: {named} Ask another model.")
    if message.get("refusal") or reason == "refusal":
        said = excerpt(redacted(str(message.get("refusal") or "")))
        raise RowError("refused", f"The model refused: {said} Reword the prompt, or ask another model.")
    if _ABORTED.search(reason):
        raise Transient("server_error", "The server broke its reply off. Try again later.")
    if not (_CUT.search(reason) or _FINISHED.fullmatch(reason)):
        raise RowError("malformed_reply", f"The reply may be unfinished. Its finish reason is {named} Redo the row.")
    return bool(_CUT.search(reason))


def _check_whole_prompt(found: Any, prompt_tokens: int) -> None:
    """Ollama drops the start of a prompt that is too long, and answers the rest. Only the count shows it."""
    if found.get("system_fingerprint") == "fp_ollama" and prompt_tokens in _OLLAMA_CONTEXTS:
        raise RowError(
            "prompt_too_long",
            f"Ollama seems to have cut the prompt to its context of {prompt_tokens} tokens. "
            "Raise OLLAMA_CONTEXT_LENGTH, shorten the prompt, or lower max_image_side.",
        )


def _text(content: Any) -> str:
    if isinstance(content, list):  # content parts, which may include the model's reasoning
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return ("" if content is None else content).encode(errors="replace").decode()


def _first_bytes(tokens: Sequence[Token], count: int) -> list[Token]:
    kept = []
    for token in tokens:
        if count > 0:
            kept.append(replace(token, data=token.data[:count]))
        count -= len(token.data)
    return kept
