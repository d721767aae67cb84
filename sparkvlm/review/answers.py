"""Finds the answers in a row of any of our outputs, and tells them from the user's own columns."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sparkvlm.backends.classifier.head import NONE_OF_THESE
from sparkvlm.core.outcome import COLLISION_PREFIX, DETAILS, OUTCOME
from sparkvlm.tasks.parse import PAGE_COLUMNS

Row = Mapping[str, Any]
SOLE = "answer"  # the name of an answer that has none
_OCR_COLUMNS = ("text", "words", "confidence")


@dataclass(frozen=True)
class Answer:
    """A question's answer, or one field of it."""

    question: str
    field: str | None
    value: Any
    confidence: float | None
    scores: Mapping[str, float] | None = None
    printed: str | None = None
    reason: str | None = None

    @property
    def failed(self) -> bool:
        return self.field is None and self.value is None

    @property
    def has_tags(self) -> bool:
        return bool(self.scores) and isinstance(self.value, list)

    @property
    def choices(self) -> tuple[str, ...]:
        """A classifier adds "none of these" to those that it was given. As a label, that is null."""
        return tuple(sorted(name for name in self.scores or () if self.has_tags or name != NONE_OF_THESE))

    @property
    def name(self) -> str:
        if self.field is None:
            return self.question
        return self.field if self.question == SOLE else f"{self.question}.{self.field}"


@dataclass
class Found:
    answers: list[Answer] = field(default_factory=list)
    outcomes: list[Row] = field(default_factory=list)  # each has `finish_reason`, and perhaps `error`
    others: dict[str, Any] = field(default_factory=dict)  # the columns that hold no answer
    is_page: bool = False  # whether the parser or OCR made it


def answers_in(row: Row) -> Found:
    found = Found(others=dict(row))
    for name, value in row.items():
        if isinstance(value, dict) and "finish_reason" in value:  # the column function's struct
            del found.others[name]
            _add_flat(found, cells := {key: _with_maps(cell) for key, cell in value.items()}, name)
            found.others.update({f"{name}_{key}": cell for key, cell in cells.items()})
        elif is_annotations(value):
            _add_annotations(found, name, value)
    _add_page(found)
    _add_flat(found, found.others, SOLE)
    return found


def _with_maps(cell: Any) -> Any:
    """Arrow gives a map within a struct as a list of pairs."""
    return dict(cell) if isinstance(cell, list) and cell and isinstance(cell[0], tuple) else cell


def _add_page(found: Found) -> None:
    cells = found.others
    names = {name: _ours(cells, name) for name in PAGE_COLUMNS}
    is_annotated = any("route" in outcome for outcome in found.outcomes)
    found.is_page |= is_annotated
    if cells.keys() >= set(names.values()) and (is_annotated or SOLE not in cells):
        text, _, _ = (cells.pop(names[name]) for name in ("markdown", "tables", "elements"))
        if not is_annotated:  # or its annotation has given the same text
            found.answers.append(Answer("markdown", None, text, cells.pop(_ours(cells, "confidence"), None)))
        found.is_page = True


def _has_ocr(cells: Row, prefix: str) -> bool:
    text, words, confidence = (cells.get(_ours(cells, prefix + key), ...) for key in _OCR_COLUMNS)
    return isinstance(text, (str, type(None))) and isinstance(words, (list, type(None))) and _is_confidence(confidence)


def is_annotations(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "annotatorType" in item for item in value)


def _add_annotations(found: Found, column: str, annotations: list[Row]) -> None:
    texts = [item for item in annotations if "begin" in item]
    said = [{**dict(item["metadata"] or ()), "text": item["result"]} for item in texts]
    said = [item for item in said if "finish_reason" in item]
    found.outcomes += said
    if any(item["annotatorType"] == "sentence_embeddings" for item in texts):
        return  # a vector is neither right nor wrong
    if said and _has_ocr(found.others, f"{column}_"):  # the annotation has the same text
        for key in ("text", "words"):
            del found.others[_ours(found.others, f"{column}_{key}")]
        found.is_page = True
    for item in said:
        name = item.get("question")
        text = None if item.get("error") else item["text"].strip()
        value = found.others.pop(name, text) if name else text
        found.answers += _answers(found.others, f"{name or column}_", name or column, value, item)


def _add_flat(found: Found, cells: dict[str, Any], name: str) -> None:
    """Takes the columns that it reads out of `cells`."""
    outcome = {key: cells.pop(key) for key in OUTCOME if key in cells}
    found.outcomes += [outcome] if outcome else []
    if SOLE not in cells and _has_ocr(cells, ""):
        text, _, confidence = (cells.pop(_ours(cells, key)) for key in _OCR_COLUMNS)
        found.answers.append(Answer("text" if name == SOLE else name, None, text, confidence))
        found.is_page = True
    if SOLE in cells and not is_annotations(cells[SOLE]):
        found.answers += _answers(cells, "", name, cells.pop(SOLE), outcome)
    for start in (key.removeprefix(COLLISION_PREFIX).removesuffix("_confidence") for key in list(cells)):
        if start in cells and _is_confidence(cells.get(_ours(cells, f"{start}_confidence"), "")):
            found.answers += _answers(cells, f"{start}_", start, cells.pop(start), {})


def _answers(cells: dict[str, Any], prefix: str, question: str, value: Any, outcome: Row) -> Iterator[Answer]:
    spread = {} if prefix else _object_in(value)
    own = {}
    for name in DETAILS:
        key = _ours(cells, prefix + name)
        theirs = key in spread or (name == "confidence" and not _is_confidence(cells.get(key)))
        if not theirs and not isinstance(cells.get(key), str):
            own[name] = cells.pop(key, None)
    if f"{prefix}parsed" in cells and isinstance(cells[f"{prefix}parsed"], (dict, type(None))):
        value = cells.pop(f"{prefix}parsed")
    elif spread and (own.get("field_confidence") or all(key in cells or f"answer_{key}" in cells for key in spread)):
        value = {key: cells.pop(f"answer_{key}" if f"answer_{key}" in cells else key, None) for key in spread}
    confidence = _confidence(own.get("confidence"), outcome)
    if not isinstance(value, dict):
        yield Answer(
            question, None, value if own.get("labels") is None else own["labels"], confidence, own.get("scores")
        )
        return
    sure, printed, reasons = (own.get(name) or {} for name in ("field_confidence", "field_text", "field_reason"))
    for key, item in value.items():
        inner = (f"{path}: {why}" for path, why in reasons.items() if path.startswith((f"{key}.", f"{key}[")))
        reason = reasons.get(key) or next(inner, None)
        yield Answer(question, key, item, sure.get(key, confidence), None, printed.get(key), reason)


def _ours(cells: Row, name: str) -> str:
    while COLLISION_PREFIX + name in cells:
        name = COLLISION_PREFIX + name
    return name


def _is_confidence(value: Any) -> bool:
    return value is None or (isinstance(value, float) and 0 <= value <= 1)


def _confidence(column: float | None, outcome: Row) -> float | None:
    """Rows from format 1 may have only a logprob."""
    if column is not None or outcome.get("confidence") is not None:
        return float(outcome["confidence"]) if column is None else column
    return None if outcome.get("logprob") is None else math.exp(float(outcome["logprob"]))


def _object_in(text: Any) -> dict[str, Any]:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}
