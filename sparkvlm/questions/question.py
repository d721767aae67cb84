"""The questions that one call asks of each row, and their answers joined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.core.errors import QUESTION_ERRORS, TRANSIENT_ERRORS
from sparkvlm.core.options import Options
from sparkvlm.core.outcome import FINISH_REASONS
from sparkvlm.core.request import Result
from sparkvlm.questions import templates
from sparkvlm.questions.field import Field
from sparkvlm.questions.schemas import as_json_schema, read_schema

NO_LABELS = "multi_label picks among choices. Give some."
# What a question may set, by its Param's name too.
_KEYS = {
    "prompt": "prompt",
    "choices": "choices",
    "multiLabel": "multi_label",
    "labelTemplate": "label_template",
    "dateOrder": "date_order",
    "schemaMode": "schema_mode",
    "schema": "output_schema",
    "outputSchema": "output_schema",
    "regex": "output_regex",
    "outputRegex": "output_regex",
    "maxOutputLength": "max_new_tokens",
    "stopStrings": "stop_strings",
}


@dataclass(frozen=True)
class Question:
    name: str | None  # None for a call without `questions`
    options: Options
    schema: Field | None

    @classmethod
    def of(cls, name: str | None, options: Options) -> Question:
        return cls(name, options, None if options.output_schema is None else read_schema(options.output_schema))


def questions_in(options: Options) -> list[Question]:
    questions = []
    for name, keys in plain_questions(options.questions).items():
        try:
            unused = {} if keys.get("output_schema") else {"date_order": None, "schema_mode": "auto"}
            questions.append(Question.of(name, replace(options, **{"questions": {}, **unused, **keys})))
            if keys.get("multi_label") and not keys.get("choices"):
                raise ValueError(NO_LABELS)
        except ValueError as error:
            raise ValueError(f"The question {name!r}: {error}") from None
    if questions and (options.date_order or options.schema_mode != "auto") and not any(q.schema for q in questions):
        raise ValueError("date_order and schema_mode are for a question with a schema. Add one, or remove them.")
    return questions or [Question.of(None, options)]


def check_choices(options: Options, row_choices: bool) -> None:
    if row_choices and (problem := options.choices_conflict()):
        raise ValueError(problem)
    if options.multi_label and not (row_choices or options.choices):
        raise ValueError(NO_LABELS)


def fields_in(options: Options, row_choices: bool) -> list[str]:
    """The columns that the prompts read."""
    names = [
        name
        for question in questions_in(options)
        for name in templates.fields(question.options.prompt)
        if not (name == templates.CHOICES and (question.options.choices or row_choices))
        and not (name == templates.CHOICE and question.options.multi_label)
    ]
    return list(dict.fromkeys(names))


def plain_questions(questions: Any) -> dict[str, dict[str, Any]]:
    """Each question as keywords that JSON can hold."""
    if not isinstance(questions, Mapping):
        raise ValueError("questions is a dict from each name to a prompt, or to a dict with a 'prompt'.")
    plain = {}
    for name, given in questions.items():
        given = given if isinstance(given, Mapping) else {"prompt": given}
        keys = {_KEYS.get(key, str(key)): value for key, value in given.items()}
        if unknown := keys.keys() - _KEYS.values():
            raise ValueError(f"The question {name!r} has {unknown.pop()!r}. It may have: {', '.join(_KEYS)}.")
        asks = isinstance(keys["prompt"], str) and keys["prompt"] if "prompt" in keys else keys.get("choices")
        if not (name and isinstance(name, str) and asks):
            raise ValueError(f"The question {name!r} needs a name and a prompt, or choices.")
        if keys.get("output_schema") is not None:
            keys["output_schema"] = as_json_schema(keys["output_schema"])
        plain[name] = keys
    return plain


def plain_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """With schemas as JSON, since an executor may not know a Pydantic class."""
    convert = {"output_schema": as_json_schema, "questions": plain_questions}
    return {key: convert[key](value) if key in convert and value else value for key, value in keywords.items()}


def joined(options: Options, results: Sequence[Result]) -> Result:
    """A row's one result, from its questions' results."""
    if not options.questions:
        return results[0]
    answers = {
        name: replace(result, error=f"The question {name!r}: {result.error}")
        if result.error_kind in QUESTION_ERRORS or (result.error and not all(other.error for other in results))
        else result
        for name, result in zip(options.questions, results, strict=True)
    }
    # A transient error comes first, or a resume would not try the row again.
    errors = (result for result in answers.values() if result.error)
    failed = min(errors, key=lambda result: result.error_kind not in TRANSIENT_ERRORS, default=Result())
    sure = [result.confidence for result in results if result.confidence is not None]
    return Result(
        prompt_tokens=sum(result.prompt_tokens for result in results),
        finish_reason=min((result.finish_reason for result in results), key=FINISH_REASONS.index),
        error=failed.error,
        error_kind=failed.error_kind,
        confidence=None if failed.error else min(sure, default=None),
        answers=answers,
        served_requests=sum(result.served_requests for result in results),
        served_tokens=sum(result.served_tokens for result in results),
        answered_by=results[0].answered_by,
    )
