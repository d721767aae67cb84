"""The tasks that answer questions: by writing text, or by comparing an image with choices."""

from __future__ import annotations

import decimal
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

from sparkvlm.core.errors import QUESTION_ERRORS
from sparkvlm.core.options import CLASSIFYING, Labelling, Options
from sparkvlm.core.outcome import USAGE, merged
from sparkvlm.core.request import Request, Result
from sparkvlm.questions import templates
from sparkvlm.questions.field import SparkType
from sparkvlm.questions.question import NO_LABELS, Question, questions_in
from sparkvlm.questions.schemas import typed
from sparkvlm.tasks.columns import OutputColumn, Role, answer_text, array_of, map_of
from sparkvlm.tasks.task import Task

FIELD_DETAILS = {"field_confidence": map_of("double"), "field_text": map_of("string"), "field_reason": map_of("string")}


@dataclass(frozen=True, kw_only=True)
class QuestionTask(Task, Options):
    """A backend gives one result for each question."""

    noun = "an answer"

    @property
    def has_text_answer(self) -> bool:
        return not self.questions

    def check(self, row_choices: bool) -> None:
        if row_choices and (problem := self.choices_conflict()):
            raise ValueError(problem)
        if self.multi_label and not (row_choices or self.choices):
            raise ValueError(NO_LABELS)

    def prompt_fields(self, row_choices: bool) -> list[str]:
        names = [
            name
            for question in questions_in(self)
            for name in templates.fields(question.options.prompt)
            if not (name == templates.CHOICES and (question.options.choices or row_choices))
            and not (name == templates.CHOICE and question.options.multi_label)
        ]
        return list(dict.fromkeys(names))

    def columns(self, prefix: str, row_choices: bool) -> list[OutputColumn]:
        return [column for question in questions_in(self) for column in _columns(question, prefix, row_choices)]

    def prepared(self, request: Request) -> Request:
        return replace(request, prompt=None) if self.questions else request

    def joined(self, results: Sequence[Result]) -> Result:
        if not self.questions:
            return results[0]
        answers = {
            name: replace(result, error=f"The question {name!r}: {result.error}")
            if result.error_kind in QUESTION_ERRORS or (result.error and not all(other.error for other in results))
            else result
            for name, result in zip(self.questions, results, strict=True)
        }
        outcome = merged(list(answers.values()), ["finish_reason", "error", "error_kind", "prompt_tokens", *USAGE])
        confidences = [result.confidence for result in results if result.confidence is not None]
        confidence = None if outcome["error"] else min(confidences, default=None)
        return Result(**outcome, confidence=confidence, answers=answers, answered_by=results[0].answered_by)


class Generate(QuestionTask):
    """A model that writes text answers a prompt."""

    text_role = "prompt"

    @classmethod
    def takes(cls, option: str) -> bool:
        return option not in Labelling.declared()


class GenerateWithLogprobs(Generate):
    """The payload is a list of each new token's text and log-probability."""


class Classify(QuestionTask):
    """An embedder picks the choices that are nearest to an image."""

    annotation_type = "category"
    cut_off_notice = "row(s) had a choice that is too long for the model, and was cut."

    @classmethod
    def takes(cls, option: str) -> bool:
        return any(option in group.declared() for group in CLASSIFYING)

    @classmethod
    def is_meant_by(cls, keywords: Mapping[str, Any]) -> bool:
        return keywords.get("choices") is not None or bool(keywords.get("questions"))


class ClassifyWithVector(Classify):
    """Each result also has the image's `embedding`."""


def _columns(question: Question, prefix: str, row_choices: bool) -> Iterator[OutputColumn]:
    name = question.name
    role: Role | None = "answer" if name else None
    column = partial(OutputColumn, question=name)
    if question.schema:
        kind = question.schema.kind
        fields = () if name else kind["fields"]
        parts = [OutputColumn(f["name"], f["type"], partial(_parsed, f["type"], f["name"])) for f in fields]
        yield column(name or f"{prefix}parsed", kind, partial(_parsed, kind, None), role=role, parts=parts)
    elif question.options.multi_label:
        labels = array_of("string")
        yield column(name or f"{prefix}labels", labels, attrgetter("value"), role=role, rename_on_collision=not name)
    elif name:
        yield column(name, "string", answer_text, role=role)
    has_choices = bool(question.options.choices or row_choices)
    details = {"scores": map_of("double")} if has_choices else FIELD_DETAILS if question.schema else {}
    for detail, kind in {"confidence": "double", **details}.items():
        yield column(
            (f"{name}_" if name else prefix) + detail,
            kind,
            attrgetter(detail),
            rename_on_collision=not has_choices,
            role="reason" if detail == "field_reason" else None,
        )


def _parsed(kind: SparkType, field: str | None, result: Result) -> Any:
    if result.value is None:
        return None
    exact = json.loads(result.text, parse_float=decimal.Decimal)  # a float holds only 17 digits
    return typed(exact.get(field) if field else exact, kind)
