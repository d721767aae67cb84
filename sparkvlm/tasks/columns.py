"""An output column, and Spark's types in the JSON form that needs no pyspark."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sparkvlm.core.request import Result
from sparkvlm.questions.field import SparkType

# How the command's summary uses a column: it shows an "answer", and counts each "route" or null field's "reason".
Role = Literal["answer", "route", "reason"]


@dataclass(frozen=True)
class OutputColumn:
    name: str
    type: SparkType
    read: Callable[[Result], Any]  # it is sent to the workers, so it must pickle
    question: str | None = None  # whose result is read, in a call with several questions
    rename_on_collision: bool = False  # if the user has a column of this name; otherwise that is an error
    role: Role | None = None
    parts: Sequence[OutputColumn] = ()  # the columns that the command writes in place of this struct

    def value(self, result: Result) -> Any:
        return self.read(result if self.question is None else result.answers.get(self.question, result))


def answer_text(result: Result) -> str | None:
    return None if result.error else result.text.strip()


def array_of(kind: SparkType) -> SparkType:
    return {"type": "array", "elementType": kind, "containsNull": True}


def map_of(kind: SparkType) -> SparkType:
    return {"type": "map", "keyType": "string", "valueType": kind, "valueContainsNull": True}


def struct_of(**kinds: SparkType) -> SparkType:
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in kinds.items()]
    return {"type": "struct", "fields": fields}
