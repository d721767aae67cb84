"""The questions that one call asks of each row, and their answers joined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.core.options import Options
from sparkvlm.core.outcome import FINISH_REASONS
from sparkvlm.core.request import Result
from sparkvlm.questions.schemas import Schema, as_json_schema

# What a question may set, by its Param's name too.
_KEYS = {
    "prompt": "prompt",
    "choices": "choices",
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
    schema: Schema | None

    @classmethod
    def of(cls, name: str | None, options: Options) -> Question:
        return cls(name, options, None if options.output_schema is None else Schema.of(options.output_schema))


def questions_in(options: Options) -> list[Question]:
    questions = []
    for name, keys in plain_questions(options.questions).items():
        try:
            questions.append(Question.of(name, replace(options, questions={}, **keys)))
        except ValueError as error:
            raise ValueError(f"The question {name!r}: {error}") from None
    return questions or [Question.of(None, options)]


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
        if not (name and isinstance(name, str) and keys.get("prompt") and isinstance(keys["prompt"], str)):
            raise ValueError(f"The question {name!r} needs a name and a prompt.")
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
    answers = dict(zip(options.questions, results, strict=True))
    name, failed = next(((name, result) for name, result in answers.items() if result.error), ("", Result()))
    shared = all(result.error == failed.error for result in results)
    return Result(
        prompt_tokens=sum(result.prompt_tokens for result in results),
        finish_reason=min((result.finish_reason for result in results), key=FINISH_REASONS.index),
        error=failed.error if shared or not failed.error else f"The question {name!r}: {failed.error}",
        error_kind=failed.error_kind,
        answers=answers,
    )
