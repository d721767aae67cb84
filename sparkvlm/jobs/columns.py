"""Results as typed columns: one definition for the stages, the column function and the command."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.backends.options import Options
from sparkvlm.core.request import Result
from sparkvlm.questions import templates
from sparkvlm.questions.schemas import SparkType, typed

_SCORES = {"type": "map", "keyType": "string", "valueType": "double", "valueContainsNull": True}


@dataclass(frozen=True)
class OutputColumn:
    name: str
    type: SparkType
    holds: str
    question: str | None = None
    field: str | None = None  # of the parsed answer

    def value(self, result: Result) -> Any:
        result = result if self.question is None else result.answers[self.question]
        parts = list(result.answers.values()) or [result]
        if self.holds == "output_tokens":
            return sum(len(part.token_ids) for part in parts)
        if self.holds == "logprob":  # of several questions, the least sure
            return min((part.logprob for part in parts if part.logprob is not None), default=None)
        if self.holds == "answer":
            return None if result.error else result.text.strip()
        if self.holds == "confidence":
            return max(result.scores.values()) if result.scores else None
        if self.holds == "value":
            return typed((result.value or {}).get(self.field) if self.field else result.value, self.type)
        return getattr(result, self.holds)


def typed_outputs(options: Options, row_choices: bool, prefix: str = "") -> list[OutputColumn]:
    """The columns that choices, a schema or questions add."""
    outputs = []
    for name, asked in options.asked().items():
        start, question = (f"{name}_", name) if name else (prefix, None)
        if asked.schema:
            outputs.append(OutputColumn(name or f"{prefix}parsed", asked.schema.spark_type, "value", question))
        elif name:
            outputs.append(OutputColumn(name, "string", "answer", question))
        if asked.choices or row_choices:
            outputs.append(OutputColumn(f"{start}confidence", "double", "confidence", question))
            outputs.append(OutputColumn(f"{start}scores", _SCORES, "scores", question))
    return outputs


def flat_outputs(options: Options, row_choices: bool, spread: bool = False) -> list[OutputColumn]:
    """All of a result. With `spread`, a schema's fields are columns of their own."""
    kinds = {"finish_reason": "string", "logprob": "double", "error": "string", "error_kind": "string"}
    kinds.update(prompt_tokens="long", output_tokens="long")
    last = [OutputColumn(name, kind, name) for name, kind in kinds.items()]
    first = [] if options.questions else [OutputColumn("answer", "string", "answer")]
    middle = typed_outputs(options, row_choices)
    if spread and options.schema:
        taken = {"answer", "path", "page", "row_id", *kinds}
        middle = [
            replace(middle[0], name=f"answer_{name}" if name.lower() in taken else name, type=item["type"], field=name)
            for item in options.schema.spark_type["fields"]
            for name in [item["name"]]
        ]
    check_free([output.name for output in first + middle + last], [])
    return first + middle + last


def check_free(names: Sequence[str], taken: Sequence[str]) -> None:
    seen = {name.lower() for name in taken}
    for name in names:
        if name.lower() in seen:
            raise ValueError(
                f"The answers need a column {name!r}, and that name is taken. Rename the column or the question."
            )
        seen.add(name.lower())


def template_fields(options: Options, row_choices: bool) -> list[str]:
    """The columns that the prompts read."""
    names = [
        name
        for asked in options.asked().values()
        for name in templates.fields(asked.prompt)
        if not (name == templates.CHOICES and (asked.choices or row_choices))
    ]
    return list(dict.fromkeys(names))


def choices_in(cell: Iterable[str] | str | None, fixed: Sequence[str] | None) -> list[str] | None:
    """A row with an empty cell takes the fixed choices, if there are any."""
    choices = listed(cell) if isinstance(cell, str) else [] if cell is None else list(cell)
    return None if fixed and not choices else choices


def listed(text: str) -> list[str]:
    """The choices in a flag or a cell: a JSON array, or else texts between bars, or else between commas."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(array := json.loads(text), list):
            return array
    return [choice.strip() for choice in text.split("|" if "|" in text else ",")] if text.strip() else []
