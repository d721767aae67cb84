"""How a task's columns are laid out in an output, beside the user's columns and the job's bookkeeping."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparkvlm.core.outcome import COLLISION_PREFIX, OPTIONAL, OUTCOME, USAGE
from sparkvlm.images.video.sampling import SECONDS
from sparkvlm.tasks.columns import OutputColumn, answer_text
from sparkvlm.tasks.questions import FIELD_DETAILS
from sparkvlm.tasks.task import Task

# A job's bookkeeping. The state partitions the output.
FINGERPRINT, VERSION, TIME, STATE = "sparkvlm_run", "sparkvlm_version", "sparkvlm_time", "sparkvlm_state"
BOOKKEEPING = {FINGERPRINT: "string", VERSION: "string", TIME: "timestamp", STATE: "string"}
DONE, RETRY = "done", "retry"
PAGE = "page"  # in the command's output

# The command renames an input's column of one of these names. For any other name, ours is renamed instead.
RESERVED = frozenset({"row_id", "path", PAGE, "answer", "confidence", "scores", *OUTCOME, *BOOKKEEPING})


def stage_columns(
    prefix: str, taken: Sequence[str], task: Task, row_choices: bool, optional: Sequence[str]
) -> list[OutputColumn]:
    """The columns that a stage adds beside its annotations, to a table that has the columns `taken`."""
    more = [
        OutputColumn(prefix + name, OPTIONAL[name].type, OPTIONAL[name].read) for name in optional if name not in USAGE
    ]
    return _without_collisions(task.columns(prefix, row_choices) + more, taken)


def struct_columns(task: Task, row_choices: bool, optional: Sequence[str]) -> list[OutputColumn]:
    """The fields of the column function's result."""
    return _without_collisions(_whole_result(task, row_choices, optional), ())


def table_columns(taken: Sequence[str], task: Task, row_choices: bool, optional: Sequence[str]) -> list[OutputColumn]:
    """The command's columns, in which each field of a schema is a column of its own."""
    kept = (RESERVED - {"confidence", "scores"}) | {*map(str.lower, taken), *optional}
    columns = []
    for column in _whole_result(task, row_choices, optional):
        parts = [
            replace(part, name=f"answer_{part.name}") if part.name.lower() in kept else part for part in column.parts
        ]
        columns += parts or [column]
    return _without_collisions(columns, taken)


def chunk_columns(taken: Sequence[str], task: Task, row_choices: bool, optional: Sequence[str]) -> list[OutputColumn]:
    """A chunk's columns, beside its document's columns `taken`."""
    columns = [item for item in _whole_result(task, row_choices, optional) if item.name != "logprob"]
    if clash := {*map(str.lower, taken)} & {*(item.name for item in columns), *BOOKKEEPING}:
        raise ValueError(
            f"A chunk has a column {min(clash)!r} of its own, so it cannot be a key or be kept. Rename it."
        )
    return columns


def _whole_result(task: Task, row_choices: bool, optional: Sequence[str]) -> list[OutputColumn]:
    text = [OutputColumn("answer", "string", answer_text, role="answer")] if task.has_text_answer else []
    outcome = OUTCOME | {name: OPTIONAL[name] for name in optional}
    return [
        *text,
        *task.columns("", row_choices),
        *(OutputColumn(n, item.type, item.read) for n, item in outcome.items()),
    ]


def _without_collisions(columns: Sequence[OutputColumn], taken: Sequence[str]) -> list[OutputColumn]:
    """Columns that may be renamed go last, so that the others keep both their names and their places."""
    settled = [item for item in columns if not item.rename_on_collision]
    _check_free([item.name for item in settled], taken)
    for item in (item for item in columns if item.rename_on_collision):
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
    """Both map names to types. A job may add columns, but one that redoes rows with other settings only our own."""
    found, wanted = ({name.lower(): kind for name, kind in types.items()} for types in (found, wanted))
    changed = [name for name in wanted if found.get(name, wanted[name]) != wanted[name]]
    if amending:
        later = {name for name in wanted.keys() - found.keys() if name.endswith(("confidence", *FIELD_DETAILS))}
        changed += sorted((found.keys() ^ wanted.keys()) - {*BOOKKEEPING, *OUTCOME, *OPTIONAL, SECONDS, *later})
    if changed:
        name = changed[0]
        raise ValueError(
            f"The column {name!r} is {found.get(name, 'absent')} in {output}, and {wanted.get(name, 'absent')} in "
            "this run. Restore what changed, or overwrite the output."
        )
