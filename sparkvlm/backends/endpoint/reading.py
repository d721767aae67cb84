"""Turns a server's reply into a result. A server may ignore the requested format, so each answer is checked."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sparkvlm.backends.endpoint.asking import ANSWER
from sparkvlm.backends.endpoint.reply import Reply, excerpt
from sparkvlm.backends.endpoint.tokens import Token, at_known_bounds
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Result
from sparkvlm.questions.choices import Choices
from sparkvlm.questions.field import Field
from sparkvlm.questions.loops import is_looping
from sparkvlm.questions.objects import members_of, read_object
from sparkvlm.questions.question import Question
from sparkvlm.questions.reasons import cut_off
from sparkvlm.questions.unfinished import read_unfinished
from sparkvlm.questions.values import Values

_FENCED = re.compile(r"\s*(?:```\w*)?\s*(\{.*\})\s*(?:```)?\s*", re.DOTALL)


def result_of(reply: Reply, question: Question, choices: Choices | None) -> Result:
    if reply.error:
        raise reply.error
    logprob = sum(item.logprob for item in reply.tokens) / len(reply.tokens) if reply.tokens else None
    result = Result(text=reply.text.lstrip(" "), finish_reason="length" if reply.is_cut else "stop", logprob=logprob)
    if reply.is_cut and (choices or not reply.text.strip()):
        raise cut_off()
    if choices:
        return _chosen(reply, result, choices, question.options.multi_label)
    if question.schema:
        return _fields(reply, result, question.schema, question.options.date_order)
    looping = is_looping(result.text, result.finish_reason)
    return replace(result, confidence=None if logprob is None else 0.0 if looping else math.exp(logprob))


def _fields(reply: Reply, result: Result, root: Field, date_order: str | None) -> Result:
    names = [item.name for item in root.fields]
    root, values = replace(root, node={**root.rules, "required": names}), Values(date_order)
    if reply.is_cut:
        if not read_unfinished(reply.written, root, values):
            raise cut_off()
    elif _object_in(reply).keys() & names:
        read_object(reply.written, root, values)
    else:
        raise _malformed(reply, "has none of the schema's fields")
    values.value = {name: values.value[name] for name in names}
    result = values.added_to(result)
    return result if reply.tokens else replace(result, confidence=None, field_confidence=None)


def _chosen(reply: Reply, result: Result, choices: Choices, many: bool) -> Result:
    value = _object_in(reply).get(ANSWER)
    names: list[Any] = value if many and isinstance(value, list) else [value]
    if many != isinstance(value, list) or not all(isinstance(name, str) and name in choices for name in names):
        raise _malformed(reply, "is not among the choices")
    start, stop = next(item[1:3] for item in members_of(reply.text, reply.text.index("{")) if item[0] == ANSWER)
    if many:
        # Count only the labels' tokens. The JSON around them is forced, but its logprobs are from before the mask.
        spans = [(begin + 1, end - 1) for _, begin, end, _ in members_of(reply.text, start)] or [(start, stop)]
        sure = min(reply.written.confidence(*span, True) for span in spans) if reply.tokens else None
        labels = sorted(set(names))
        return replace(result, text=json.dumps(labels, ensure_ascii=False), value=labels, confidence=sure)
    if not reply.tokens:
        return replace(result, text=names[0])
    lead = reply.text[:start].encode()
    texts = {name: lead + _as_json(name) for name in choices} | {names[0]: reply.text[:stop].encode()}
    scores = _scores(reply.tokens, texts, names[0], len(lead) + 1)
    return replace(result, text=names[0], scores=scores, confidence=scores[names[0]])


@functools.lru_cache(1 << 14)
def _as_json(choice: str) -> bytes:
    return json.dumps(choice, ensure_ascii=False).encode(errors="replace")


def _scores(tokens: Sequence[Token], texts: dict[str, bytes], chosen: str, start: int) -> dict[str, float]:
    """Estimate each choice's probability from the reply's top logprobs, from byte `start` where the choice begins.

    Each token eliminates the choices that do not continue with it. They share the probability of the alternative token
    that leads to them, or the unlisted remainder if none does. An alternative that leads to no choice is ignored, since
    the server's grammar masked it.
    """
    scores, candidates, mass, said = dict.fromkeys(texts, 0.0), list(texts), 1.0, b""

    def led_to(text: bytes) -> list[str]:
        return [name for name in candidates if texts[name][: len(text)] == text[: len(texts[name])]]

    for token in at_known_bounds(tokens):
        before, said = said, said + token.data
        if len(said) <= start or len(staying := led_to(said)) == len(candidates):
            continue
        listed = {item.data: math.exp(item.logprob) for item in (*token.top_logprobs, token)}
        weights, eliminated = dict.fromkeys(candidates, 0.0), set(candidates) - set(staying)
        for data, probability in listed.items():
            names = led_to(before + data) if len(before + data) > start and data else []
            weights.update({name: weights[name] + probability / len(names) for name in names})
        unlisted = [name for name in eliminated if not weights[name]]
        weights.update({name: max(0.0, 1 - sum(listed.values())) / len(unlisted) for name in unlisted})
        if total := sum(weights.values()):
            scores.update({name: mass * weights[name] / total for name in eliminated})
            mass *= sum(weights[name] for name in staying) / total
        candidates = staying
    return {**scores, chosen: min(1.0, mass)}


def _object_in(reply: Reply) -> dict[str, Any]:
    def no_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError
        return found

    try:
        # `int` refuses NaN and Infinity, which are not JSON.
        return json.loads(_FENCED.fullmatch(reply.text)[1], object_pairs_hook=no_duplicates, parse_constant=int)  # type: ignore[index]
    except (TypeError, ValueError, RecursionError):
        raise _malformed(reply, "is not one JSON object") from None


def _malformed(reply: Reply, problem: str) -> RowError:
    return RowError(
        "malformed_reply", f"The reply {problem}: {excerpt(reply.text)} Use a server that has structured output."
    )
