"""The task of turning a page into Markdown, tables and elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from sparkvlm.core.options import Parsing, Resources
from sparkvlm.core.request import Result
from sparkvlm.tasks.columns import OutputColumn, Role, array_of, struct_of
from sparkvlm.tasks.task import Task

_BOX = dict.fromkeys(("left", "top", "right", "bottom"), "double")
PAGE_COLUMNS = {
    "markdown": "string",
    "route": "string",
    "tables": array_of(struct_of(caption="string", rows=array_of(array_of("string")), confidence="double", **_BOX)),
    "elements": array_of(struct_of(kind="string", text="string", **_BOX)),
}


@dataclass(frozen=True)
class ParsedPage:
    markdown: str
    route: str  # how the page was read: "text_layer", "ocr", "model" or "blank"
    tables: Sequence[Mapping[str, Any]]
    elements: Sequence[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Parse(Task, Resources, Parsing):
    """Each result's payload is a `ParsedPage`."""

    noun = "parsing"
    has_text_answer = False
    reads_one_page = True

    def columns(self, prefix: str, row_choices: bool) -> list[OutputColumn]:
        column = partial(OutputColumn, rename_on_collision=True)
        roles: dict[str, Role] = {"markdown": "answer", "route": "route"}
        return [
            *(column(name, kind, partial(_of_page, name), role=roles.get(name)) for name, kind in PAGE_COLUMNS.items()),
            column(f"{prefix}confidence", "double", attrgetter("confidence")),
        ]

    def metadata(self, result: Result) -> dict[str, str]:
        return {"route": result.payload.route} if result.payload else {}

    def as_recorded(self, settings: dict[str, Any]) -> dict[str, Any]:
        parsing = Parsing.taken_from(dict(vars(self))).for_fingerprint("settings")
        return {**{name: value for name, value in settings.items() if name != "text_layer"}, "parsing": parsing}


def _of_page(name: str, result: Result) -> Any:
    return getattr(result.payload, name) if result.payload else None
