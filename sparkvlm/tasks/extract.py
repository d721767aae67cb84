"""The task of pointing at a schema's fields in a document."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.options import ErrorHandling, PixelLimit, Reading
from sparkvlm.core.request import Result
from sparkvlm.fields.checks import Check
from sparkvlm.fields.targets import targets_of
from sparkvlm.images.page_text import Box
from sparkvlm.images.reader import Reader
from sparkvlm.questions.field import Field
from sparkvlm.questions.schemas import read_schema
from sparkvlm.tasks.columns import OutputColumn, array_of, map_of, struct_of
from sparkvlm.tasks.questions import QuestionTask

DEFINING = ("output_schema", "date_order", "checks")  # the options that an extractor is learnt for
_SOURCE = struct_of(located="boolean", page="integer", text="string", **dict.fromkeys(Box._fields, "double"))
_COLUMNS = {"field_source": map_of(_SOURCE), "failed_checks": array_of("string"), "accepted": "boolean"}


@dataclass(frozen=True, kw_only=True)
class Checking(OptionGroup):
    checks: Sequence[str] = option(
        (),
        "Conditions over the fields, such as sum(items.amount) == total",
        rule=(
            "a list of strings",
            lambda value: isinstance(value, (list, tuple)) and all(isinstance(v, str) for v in value),
        ),
        flag="--check",
    )


@dataclass(frozen=True)
class Findings:
    field_source: Mapping[str, Mapping[str, Any]]
    failed_checks: Sequence[str]
    accepted: bool


@dataclass(frozen=True, kw_only=True)
class Extract(QuestionTask, Checking):
    """Each result has a schema's values, and `Findings` as its payload. A row is a whole document."""

    noun = "extraction"
    reads_whole_documents = True

    def __post_init__(self) -> None:
        if self.output_schema is None:
            raise ValueError(
                "Extraction needs a schema. Set outputSchema (--schema), such as 'total DOUBLE, date DATE'."
            )
        if refused := [item.name for item in self.set_beyond(()) if not self.takes(item.name)]:
            raise ValueError(f"{refused[0]} has no effect on extraction. Remove it.")
        super().__post_init__()
        targets_of(self.root)
        self.conditions()

    @classmethod
    def takes(cls, option: str) -> bool:
        return option in DEFINING or any(option in group.declared() for group in (Reading, PixelLimit, ErrorHandling))

    @property
    def root(self) -> Field:
        return read_schema(self.output_schema)

    @property
    def reader(self) -> Reader:
        reader = super().reader
        return replace(reader, paging=replace(reader.paging, mode="together")) if self.pages == "single" else reader

    def conditions(self) -> list[Check]:
        return [Check(text, self.root) for text in self.checks]

    def check(self, row_choices: bool) -> None:
        if row_choices:
            raise ValueError("Choices have no effect on extraction. Give a field an enum in the schema.")

    def columns(self, prefix: str, row_choices: bool) -> list[OutputColumn]:
        column = partial(OutputColumn, rename_on_collision=True)
        own = (column(prefix + name, kind, partial(_finding, name)) for name, kind in _COLUMNS.items())
        return [*super().columns(prefix, row_choices), *own]


def _finding(name: str, result: Result) -> Any:
    return getattr(result.payload, name) if result.payload else False if name == "accepted" else None
