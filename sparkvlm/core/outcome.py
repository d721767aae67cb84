"""What every result reports about how it went. Each entry is an output column, and a key of annotation metadata."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from sparkvlm.core.errors import TRANSIENT_ERRORS
from sparkvlm.core.request import Result


@dataclass(frozen=True)
class OutcomeField:
    type: str  # Spark's name for it
    read: Callable[[Result], Any]
    merge: str | None = None  # how a row's several results become one value: "first", "sum" or "worst"


def parts_of(result: Result) -> list[Result]:
    return list(result.answers.values()) or [result]


def _least_logprob(result: Result) -> float | None:
    return min((part.logprob for part in parts_of(result) if part.logprob is not None), default=None)


def _output_tokens(result: Result) -> int:
    return sum(len(part.token_ids) + part.served_output_tokens for part in parts_of(result))


FINISH_REASONS = ("error", "length", "loop", "stop")  # the worst first
# The columns that an answer may have beside its value.
DETAILS = ("confidence", "scores", "labels", "field_confidence", "field_text", "field_reason")
COLLISION_PREFIX = "sparkvlm_"  # goes before the name of our column where the user has one of that name
OUTCOME = {
    "finish_reason": OutcomeField("string", attrgetter("finish_reason"), "worst"),
    "logprob": OutcomeField("double", _least_logprob),
    "error": OutcomeField("string", attrgetter("error"), "first"),
    "error_kind": OutcomeField("string", attrgetter("error_kind"), "first"),
    "prompt_tokens": OutcomeField("long", attrgetter("prompt_tokens"), "sum"),
    "output_tokens": OutcomeField("long", _output_tokens, "sum"),
}
USAGE = {name: OutcomeField("long", attrgetter(name), "sum") for name in ("served_requests", "served_tokens")}
ANSWERED_BY = "answered_by"
# An output has these only if its backend's descriptor names them.
OPTIONAL = {**USAGE, ANSWERED_BY: OutcomeField("string", attrgetter(ANSWERED_BY))}
# Those that `write` adds as columns, with one value for the whole row.
MERGED = {name: item for name, item in (OUTCOME | USAGE).items() if item.merge}


def merged(results: Sequence[Result], names: Iterable[str]) -> dict[str, Any]:
    """One value of each of those fields, for a row that has these results."""
    # A transient error comes first, or a resume would not try the row again.
    failed = sorted((item for item in results if item.error), key=lambda item: item.error_kind not in TRANSIENT_ERRORS)

    def value(field: OutcomeField) -> Any:
        if field.merge == "sum":
            return sum(map(field.read, results))
        if field.merge == "worst":
            return min(map(field.read, results), key=FINISH_REASONS.index, default=None)
        return field.read(failed[0]) if failed else None

    return {name: value(MERGED[name]) for name in names}
