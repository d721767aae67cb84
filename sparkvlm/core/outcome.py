"""What every answer reports beside its text. Each entry is an output column, and a key of annotation metadata."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparkvlm.core.request import Result


@dataclass(frozen=True)
class OutcomeField:
    type: str  # Spark's name for it
    read: Callable[[Result], Any]
    # How `write` makes one value from a row's annotations: "first", "sum" or "worst". None leaves the column out.
    merge: str | None = None


def parts_of(result: Result) -> list[Result]:
    return list(result.answers.values()) or [result]


def _least_logprob(result: Result) -> float | None:
    return min((part.logprob for part in parts_of(result) if part.logprob is not None), default=None)


def _output_tokens(result: Result) -> int:
    return sum(len(part.token_ids) + part.served_output_tokens for part in parts_of(result))


FINISH_REASONS = ("error", "length", "loop", "stop")  # the worst first
# What an answer may have beside its value, each a column. Where the user has one of that name, ours gets a prefix.
DETAILS = ("confidence", "scores", "labels", "field_confidence", "field_text", "field_reason")
COLLISION_PREFIX = "sparkvlm_"
OUTCOME = {
    "finish_reason": OutcomeField("string", lambda result: result.finish_reason, "worst"),
    "logprob": OutcomeField("double", _least_logprob),
    "error": OutcomeField("string", lambda result: result.error, "first"),
    "error_kind": OutcomeField("string", lambda result: result.error_kind, "first"),
    "prompt_tokens": OutcomeField("long", lambda result: result.prompt_tokens, "sum"),
    "output_tokens": OutcomeField("long", _output_tokens, "sum"),
}
# These are there only where the job has an endpoint, or a cascade.
USAGE = {
    "served_requests": OutcomeField("long", lambda result: result.served_requests, "sum"),
    "served_tokens": OutcomeField("long", lambda result: result.served_tokens, "sum"),
}
ANSWERED_BY = "answered_by"
OPTIONAL = {**USAGE, ANSWERED_BY: OutcomeField("string", lambda result: result.answered_by)}


def _array_of(kind: Any) -> dict[str, Any]:
    return {"type": "array", "elementType": kind, "containsNull": True}


def _boxed(**kinds: Any) -> dict[str, Any]:
    kinds.update(dict.fromkeys(("left", "top", "right", "bottom"), "double"))
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in kinds.items()]
    return _array_of({"type": "struct", "fields": fields})


# What the parser gives a page in place of an answer, with their types as Spark writes them in JSON.
PAGE_COLUMNS: dict[str, Any] = {
    "markdown": "string",
    "route": "string",
    "tables": _boxed(caption="string", rows=_array_of(_array_of("string")), confidence="double"),
    "elements": _boxed(kind="string", text="string"),
}
