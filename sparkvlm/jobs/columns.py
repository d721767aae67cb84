"""An output's columns: one definition for the stages, the column function and the command."""

from __future__ import annotations

import decimal
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.core.options import Options
from sparkvlm.core.outcome import COLLISION_PREFIX, DETAILS, OPTIONAL, OUTCOME, PAGE_COLUMNS, USAGE, OutcomeField
from sparkvlm.core.request import Result
from sparkvlm.questions.field import SparkType
from sparkvlm.questions.question import questions_in
from sparkvlm.questions.schemas import typed

# A job's bookkeeping. The state partitions the output.
FINGERPRINT, VERSION, TIME, STATE = "sparkvlm_run", "sparkvlm_version", "sparkvlm_time", "sparkvlm_state"
BOOKKEEPING = {FINGERPRINT: "string", VERSION: "string", TIME: "timestamp", STATE: "string"}
DONE, RETRY = "done", "retry"
PAGE = "page"  # in the command's output

_NUMBERS, _TEXTS = (
    {"type": "map", "keyType": "string", "valueType": kind, "valueContainsNull": True} for kind in ("double", "string")
)
_LABELS = {"type": "array", "elementType": "string", "containsNull": True}
_VECTOR = {**_LABELS, "elementType": "float"}
_FIELD_DETAILS = {"field_confidence": _NUMBERS, "field_text": _TEXTS, "field_reason": _TEXTS}
_READERS: dict[str, Callable[[Result], Any]] = {
    **{name: operator.attrgetter(name) for name in DETAILS},
    **{name: item.read for name, item in (OUTCOME | OPTIONAL).items()},
    "answer": lambda result: None if result.error else result.text.strip(),
    "labels": lambda result: result.value,
    "embedding": lambda result: result.embedding,
}
# The names that the command's output keeps for itself, as it did in format 1. Any later column of ours yields.
RESERVED = frozenset({"row_id", "path", PAGE, "answer", "confidence", "scores", *OUTCOME, *BOOKKEEPING})


@dataclass(frozen=True)
class OutputColumn:
    name: str
    type: SparkType
    holds: str  # "value", or a key of _READERS or PAGE_COLUMNS
    question: str | None = None
    field: str | None = None  # of the parsed answer
    rename_on_collision: bool = False  # whether it makes way for a user's column of its name

    def value(self, result: Result) -> Any:
        result = result if self.question is None else result.answers.get(self.question, result)
        if self.holds in PAGE_COLUMNS:
            return result._page[self.holds] if result._page else None
        if self.holds != "value":
            return _READERS[self.holds](result)
        if result.value is None:
            return None
        exact = json.loads(result.text, parse_float=decimal.Decimal)  # a float holds only 17 digits
        return typed(exact.get(self.field) if self.field else exact, self.type)


def typed_outputs(
    options: Options, row_choices: bool, prefix: str, taken: Sequence[str], optional: Sequence[str] = ()
) -> list[OutputColumn]:
    """The columns that a stage adds beside its annotations, to a table that has `taken`."""
    more = [OutputColumn(prefix + name, item.type, name) for name, item in _optional(optional) if name not in USAGE]
    return _settled(_of_page(optional) + _typed(options, row_choices, prefix) + more, taken)


def flat_outputs(
    options: Options, row_choices: bool, spread: bool = False, taken: Sequence[str] = (), optional: Sequence[str] = ()
) -> list[OutputColumn]:
    """All of a result. With `spread`, a schema's fields are columns of their own."""
    outputs = [] if options.questions or options.embeds else [OutputColumn("answer", "string", "answer")]
    outputs = (_of_page(optional) or outputs) + _typed(options, row_choices, "")
    if spread and options.output_schema is not None:
        kept = (RESERVED - {"confidence", "scores"}) | {*map(str.lower, taken), *optional}
        outputs[1:2] = [
            replace(outputs[1], name=f"answer_{name}" if name.lower() in kept else name, type=item["type"], field=name)
            for item in outputs[1].type["fields"]
            for name in [item["name"]]
        ]
    outcome = OUTCOME | dict(_optional(optional))
    return _settled(outputs + [OutputColumn(name, item.type, name) for name, item in outcome.items()], taken)


def _optional(names: Sequence[str]) -> list[tuple[str, OutcomeField]]:
    return [(name, OPTIONAL[name]) for name in names if name in OPTIONAL]


def _of_page(names: Sequence[str]) -> list[OutputColumn]:
    return [
        OutputColumn(name, PAGE_COLUMNS[name], name, rename_on_collision=True) for name in names if name in PAGE_COLUMNS
    ]


def _typed(options: Options, row_choices: bool, prefix: str) -> list[OutputColumn]:
    if options.embeds:
        return [OutputColumn(f"{prefix}embedding", _VECTOR, "embedding", rename_on_collision=True)]
    outputs = []
    for question in questions_in(options):
        name, many = question.name, question.options.multi_label
        start = f"{name}_" if name else prefix
        if question.schema:
            outputs.append(OutputColumn(name or f"{prefix}parsed", question.schema.kind, "value", name))
        elif many:
            outputs.append(
                OutputColumn(name or f"{prefix}labels", _LABELS, "labels", name, rename_on_collision=not name)
            )
        elif name:
            outputs.append(OutputColumn(name, "string", "answer", name))
        choosing = bool(question.options.choices or row_choices)
        details = {"scores": _NUMBERS} if choosing else _FIELD_DETAILS if question.schema else {}
        for holds, kind in {"confidence": "double", **details}.items():
            outputs.append(OutputColumn(start + holds, kind, holds, name, rename_on_collision=not choosing))
    return outputs


def _settled(outputs: Sequence[OutputColumn], taken: Sequence[str]) -> list[OutputColumn]:
    """Columns that yield go last, so that the others keep their places too."""
    settled = [item for item in outputs if not item.rename_on_collision]
    _check_free([item.name for item in settled], taken)
    for item in (item for item in outputs if item.rename_on_collision):
        settled.append(replace(item, name=free_name(item.name, [*taken, *(other.name for other in settled)])))
    return settled


def free_name(name: str, taken: Sequence[str]) -> str:
    while name.lower() in map(str.lower, taken):
        name = COLLISION_PREFIX + name
    return name


def _check_free(names: Sequence[str], taken: Sequence[str]) -> None:
    seen = {name.lower() for name in taken}
    for name in names:
        if name.lower() in seen:
            raise ValueError(
                f"The answers need a column {name!r}, and that name is taken. Rename the column or the question."
            )
        seen.add(name.lower())


def check_same_columns(output: str, found: Mapping[str, str], wanted: Mapping[str, str], amending: bool) -> None:
    """Both map names to types. Under its own settings, a job may add the columns that a later release brought."""
    found, wanted = ({name.lower(): kind for name, kind in types.items()} for types in (found, wanted))
    changed = [name for name in wanted if found.get(name, wanted[name]) != wanted[name]]
    if amending:
        later = {name for name in wanted.keys() - found.keys() if name.endswith(("confidence", *_FIELD_DETAILS))}
        changed += sorted((found.keys() ^ wanted.keys()) - {*BOOKKEEPING, *OUTCOME, *OPTIONAL, *later})
    if changed:
        name = changed[0]
        raise ValueError(
            f"The column {name!r} is {found.get(name, 'absent')} in {output}, and {wanted.get(name, 'absent')} in "
            "this run. Restore what changed, or overwrite the output."
        )
