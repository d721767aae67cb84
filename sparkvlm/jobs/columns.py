"""An output's columns: one definition for the stages, the column function and the command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.core.options import Options
from sparkvlm.core.outcome import OUTCOME
from sparkvlm.core.request import Result
from sparkvlm.questions.question import questions_in
from sparkvlm.questions.schemas import SparkType, typed

# A job's bookkeeping. The state partitions the output.
STAMP, VERSION, TIME, STATE = "sparkvlm_run", "sparkvlm_version", "sparkvlm_time", "sparkvlm_state"
BOOKKEEPING = {STAMP: "string", VERSION: "string", TIME: "timestamp", STATE: "string"}
DONE, RETRY = "done", "retry"
PAGE = "page"  # in the command's output

_SCORES = {"type": "map", "keyType": "string", "valueType": "double", "valueContainsNull": True}
_READERS = {
    **{name: item.read for name, item in OUTCOME.items()},
    "answer": lambda result: None if result.error else result.text.strip(),
    "confidence": lambda result: max(result.scores.values()) if result.scores else None,
    "scores": lambda result: result.scores,
}
# The names that the command's output keeps for itself.
RESERVED = frozenset({"row_id", "path", PAGE, *_READERS, *BOOKKEEPING})


@dataclass(frozen=True)
class OutputColumn:
    name: str
    type: SparkType
    holds: str  # "value", or a key of _READERS
    question: str | None = None
    field: str | None = None  # of the parsed answer

    def value(self, result: Result) -> Any:
        result = result if self.question is None else result.answers.get(self.question, result)
        if self.holds == "value":
            return typed((result.value or {}).get(self.field) if self.field else result.value, self.type)
        return _READERS[self.holds](result)


def typed_outputs(options: Options, row_choices: bool, prefix: str = "") -> list[OutputColumn]:
    """The columns that choices, a schema or questions add."""
    outputs = []
    for question in questions_in(options):
        name = question.name
        start = f"{name}_" if name else prefix
        if question.schema:
            outputs.append(OutputColumn(name or f"{prefix}parsed", question.schema.spark_type, "value", name))
        elif name:
            outputs.append(OutputColumn(name, "string", "answer", name))
        if question.options.choices or row_choices:
            outputs.append(OutputColumn(f"{start}confidence", "double", "confidence", name))
            outputs.append(OutputColumn(f"{start}scores", _SCORES, "scores", name))
    return outputs


def flat_outputs(options: Options, row_choices: bool, spread: bool = False) -> list[OutputColumn]:
    """All of a result. With `spread`, a schema's fields are columns of their own."""
    first = [] if options.questions else [OutputColumn("answer", "string", "answer")]
    middle = typed_outputs(options, row_choices)
    last = [OutputColumn(name, item.type, name) for name, item in OUTCOME.items()]
    if spread and options.output_schema is not None:
        taken = RESERVED - {"confidence", "scores"}  # a schema's answer has neither
        middle = [
            replace(middle[0], name=f"answer_{name}" if name.lower() in taken else name, type=item["type"], field=name)
            for item in middle[0].type["fields"]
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


def check_same_columns(output: str, found: Mapping[str, str], wanted: Mapping[str, str], amending: bool) -> None:
    """Both map names to types. Under its own settings, a job may add the columns that a later release brought."""
    found, wanted = ({name.lower(): kind for name, kind in types.items()} for types in (found, wanted))
    changed = [name for name in wanted if found.get(name, wanted[name]) != wanted[name]]
    if amending:
        changed += sorted((found.keys() ^ wanted.keys()) - {*BOOKKEEPING, *OUTCOME})
    if changed:
        name = changed[0]
        raise ValueError(
            f"The column {name!r} is {found.get(name, 'absent')} in {output}, and {wanted.get(name, 'absent')} in "
            "this run. Restore what changed, or overwrite the output."
        )
