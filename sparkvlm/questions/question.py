"""The questions that one call asks of each row."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sparkvlm.core.options import Options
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
