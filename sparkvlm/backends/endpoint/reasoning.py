"""Finds the reasoning that a model wrote before its answer."""

from __future__ import annotations

import re
from typing import Any

# As models and servers write them: <think>, <mm:think>, <thought>, [THINK], and those of Kimi, Command and Gemma.
_OPENING = re.compile(r"<(\w+:)?think(ing)?>|<thought>|\[THINK\]|◁think▷|<\|START_THINKING\|>|<\|channel>")
_CLOSING = re.compile(r"</(\w+:)?think(ing)?>|</thought>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>|<channel\|>")
_JSON = re.compile(r'\s*(```\w*\s*)?\{\s*"')


def split(text: str) -> tuple[str, str]:
    """The reasoning with its tags, and the answer. A model may reason in several blocks, or close one twice."""
    answer = text
    while end := _block_end(answer):
        answer = answer[end:].lstrip()
    return text[: len(text) - len(answer)], answer


def _block_end(text: str) -> int:
    """Where the reasoning that the text starts with ends, or 0. A chat template may have written its opening tag."""
    opening, closing = _OPENING.search(text), _CLOSING.search(text)
    if opening and not text[: opening.start()].strip():
        return closing.end() if closing else len(text)
    if closing and not is_json(text) and not (opening and opening.start() < closing.start()):
        return closing.end()
    return 0  # any tags are part of the answer, which may quote them


def is_json(text: str) -> bool:
    """Whether the text starts as a JSON object does."""
    return bool(_JSON.match(text))


def is_opened_by_template(reasoning: str) -> bool:
    return bool(reasoning) and not _OPENING.match(reasoning.lstrip())


def is_reported(message: Any, usage: Any) -> bool:
    """Whether a server that keeps reasoning out of the text says that there was some."""
    parts = message["content"] if isinstance(message.get("content"), list) else ()
    return bool(
        message.get("reasoning")
        or message.get("reasoning_content")
        or any(part["type"] in ("thinking", "reasoning") for part in parts)
        or (isinstance(usage, dict) and (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    )
