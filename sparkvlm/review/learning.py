"""Learns an extractor from labelled documents: its rankers, its calibration, and the cut-off for `accepted`."""

from __future__ import annotations

import importlib.util
import json
import random
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkvlm.backends.extractor.backend import row_confidence
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.request import Result
from sparkvlm.fields.checks import Check
from sparkvlm.fields.document import Document
from sparkvlm.fields.extraction import Extraction, Reading
from sparkvlm.fields.learnt import FieldSummary, LearningSummary, Learnt, logit
from sparkvlm.fields.locating import key_of, located, nearest, parts_of
from sparkvlm.fields.ranker import trained
from sparkvlm.fields.targets import targets_of
from sparkvlm.questions.field import Field
from sparkvlm.questions.schemas import as_json_schema
from sparkvlm.questions.values import Values
from sparkvlm.questions.words import says_nothing
from sparkvlm.review.comparing import NULL, is_right, shown
from sparkvlm.review.cutoff import certified_among_kept, least_rows
from sparkvlm.tasks.extract import Extract

MOST_DOCUMENTS = 5000
_SHARE = ("above 0 and below 1", lambda value: 0 < value < 1)
_FOLDS, _LEAST_TO_RANK = 5, 5
_LEAST_TO_TRAIN, _MOST_TO_TRAIN = 25, 300  # documents, where others are kept for the test
_ANCHORS = (0.1, 0.5, 0.9)  # as if one label had borne out each of these confidences


@dataclass(frozen=True, kw_only=True)
class Accuracy(OptionGroup):
    target_accuracy: float = option(
        0.95, "The share of accepted rows that must be right in every labelled field", rule=_SHARE, flag=True
    )
    failure_probability: float = option(0.05, "The chance that it falls short", rule=_SHARE, flag=True)


@dataclass(frozen=True)
class _Example:
    name: str
    reading: Reading
    labels: Mapping[str, Any]  # converted; None for a field that the document lacks
    right: Mapping[str, Sequence[int]]  # the candidates that a ranker should put first
    missing: Sequence[str]  # the fields whose labels are not on the page

    def is_right(self, name: str, made: Extraction) -> bool:
        return _compared(made.values.value[name]) == _compared(self.labels[name])


def check_installed() -> None:
    if importlib.util.find_spec("sklearn") is None:
        raise ValueError('Learning needs scikit-learn, on this machine only. Run: pip install "sparkvlm[documents]"')


def check_count(count: int) -> None:
    if count > MOST_DOCUMENTS:
        raise ValueError(f"There are over {MOST_DOCUMENTS:,} labelled documents. Learn from a random sample of them.")


def learn(task: Extract, accuracy: Accuracy, rows: Sequence[tuple[str, Result, Mapping[str, Any]]]) -> Learnt:
    """Each row is a document's name, the result that holds its pages, and its labels by the fields' names."""
    targets, checks, examples, unread = targets_of(task.root), task.conditions(), [], []
    for name, result, labels in sorted(rows, key=lambda row: row[0]):
        if result.error or (document := Document(result.payload)).is_unread:
            unread.append(f"{name}: {result.error or 'A page could not be read. Set ocr (--ocr).'}")
        else:
            examples.append(_example(name, Reading(document, targets, task.date_order), labels))
    if not (labelled := [target.name for target in targets if any(target.name in item.labels for item in examples)]):
        raise ValueError(f"No labelled document could be read. {' '.join(unread[:1])}")
    random.Random(0).shuffle(examples)
    target, failure = accuracy.target_accuracy, accuracy.failure_probability
    whole = [item for item in examples if len(item.labels) == len(labelled)]
    needed = least_rows(target, failure) + _LEAST_TO_TRAIN
    summary = LearningSummary(
        documents=len(examples),
        fields={},
        unlabelled_fields=[item.name for item in targets if item.name not in labelled],
        unread=unread,
        target_accuracy=target,
        failure_probability=failure,
        labels_needed=needed,
        reason=f"Showing {target:.1%} takes {needed} documents or more with every field labelled, and there are "
        f"{len(whole)}. Label more, or lower the target.",
    )
    if len(whole) >= needed:
        spare = min(_MOST_TO_TRAIN, max(_LEAST_TO_TRAIN, len(whole) // 4), len(whole) - least_rows(target, failure))
        tested = {id(item) for item in whole[spare:]}
        learnt = _fitted([item for item in examples if id(item) not in tested], examples, labelled, task, summary)
        sure, right = zip(*(_tested(item, checks, learnt) for item in whole[spare:]), strict=True)
        if (cutoff := certified_among_kept(sure, right, target, failure)) is not None and learnt.summary:
            share = float(np.mean(np.array(sure) >= cutoff))
            return replace(
                learnt,
                summary=replace(learnt.summary, test_rows=len(sure), cutoff=cutoff, share_accepted=share, reason=None),
            )
        reason = f"Of {len(sure)} test rows, {sum(right)} were right, and not even the surest showed {target:.1%}."
        summary = replace(summary, reason=f"{reason} Label more, or lower the target.")
    return _fitted(examples, examples, labelled, task, summary)


def _tested(example: _Example, checks: Sequence[Check], learnt: Learnt) -> tuple[float, bool]:
    made = example.reading.extracted(checks, learnt)
    failed = [check.text for check in checks if not check.passes(made.values.value)]
    return row_confidence(made, failed, example.reading) or -1.0, all(
        example.is_right(name, made) for name in example.labels
    )


def _fitted(
    examples: Sequence[_Example],
    every: Sequence[_Example],
    names: Sequence[str],
    task: Extract,
    summary: LearningSummary,
) -> Learnt:
    checks, examples = task.conditions(), examples[:_MOST_TO_TRAIN]
    plain, crossed = [item.reading.extracted(checks, Learnt()) for item in examples], {}
    for fold in range(_FOLDS):
        others = [item for at, item in enumerate(examples) if at % _FOLDS != fold]
        learnt = Learnt(weights={name: _weights(name, others) for name in names}, spellings=_spellings(names, others))
        crossed.update(
            {at: examples[at].reading.extracted(checks, learnt) for at in range(fold, len(examples), _FOLDS)}
        )
    weights, calibration, fields = {}, {}, {}
    for name in names:
        own = [(item, plain[at], crossed[at]) for at, item in enumerate(examples) if name in item.labels]
        before, after = (
            [(made[at].values.confidence[name], item.is_right(name, made[at])) for item, *made in own] for at in (0, 1)
        )
        right_without, right_learnt = (sum(right for _, right in marks) for marks in (before, after))
        ranker = _weights(name, examples) if len(own) >= _LEAST_TO_RANK else {}
        if ranker and right_learnt >= right_without:
            weights[name] = ranker
        calibration[name] = _calibration(after if name in weights else before)
        fields[name] = FieldSummary(
            labels=sum(name in item.labels for item in every),
            not_on_page=sorted(f"{item.name}: {shown(item.labels[name])}" for item in every if name in item.missing),
            right_without=right_without,
            right_learnt=right_learnt if ranker else None,
            tried_on=len(own),
            uses_ranker=name in weights,
        )
    options = {
        "output_schema": as_json_schema(task.output_schema),
        "date_order": task.date_order,
        "checks": [*task.checks],
    }
    return Learnt(
        options=options,
        weights=weights,
        spellings=_spellings(weights, examples),
        calibration=calibration,
        summary=replace(summary, fields=fields),
    )


def _weights(name: str, examples: Sequence[_Example]) -> dict[str, float]:
    usable = [(item.reading.pools[name], item.right[name]) for item in examples if item.right.get(name)]
    return trained(usable) if usable else {}


def _spellings(names: Collection[str], examples: Sequence[_Example]) -> dict[str, list[str]]:
    """Of the labels that differ only in case or punctuation, one."""
    found = defaultdict[str, dict[str, str]](dict)
    for item in examples:
        for name in (own.name for own in item.reading.targets if own.kind in ("party", "address")):
            if name in names and item.labels.get(name) and item.right[name]:
                found[name].setdefault(key_of(item.labels[name]), item.labels[name])
    return {name: sorted(texts.values()) for name, texts in found.items()}


def _calibration(marks: Sequence[tuple[float, bool]]) -> list[float]:
    """Platt's scaling. A confidence of 0 marks print that could not be converted, and stays 0."""
    from sklearn.linear_model import LogisticRegression

    rows = [(sure, right, 1.0) for sure, right in marks if sure]
    rows += [(sure, right, sure if right else 1 - sure) for sure in _ANCHORS for right in (True, False)]
    sure, right, shares = zip(*rows, strict=True)
    model = LogisticRegression(C=10).fit([[logit(value)] for value in sure], right, sample_weight=shares)
    return [round(max(0.01, float(model.coef_[0, 0])), 4), round(float(model.intercept_[0]), 4)]


def _example(name: str, reading: Reading, cells: Mapping[str, Any]) -> _Example:
    labels, right, missing = {}, dict[str, Sequence[int]](), []
    for target in (target for target in reading.targets if target.name in cells):
        try:
            value = labels[target.name] = _converted(cells[target.name], target.field, reading.given_order)
        except ValueError as error:
            raise ValueError(f"The label {target.name!r} of {name} cannot be read: {error}") from None
        same: list[int] = []
        if pool := reading.pools.get(target.name):
            keys = [None if item.value is None else item.key for item in pool.candidates]
            same = [len(keys)] if value is None else [at for at, key in enumerate(keys) if key == key_of(value)]
            right[target.name] = same or (nearest(value, pool.candidates) if target.field.kind == "string" else [])
        parts = [] if same else parts_of(target, value)
        if not all(any(located(part, own, reading.document, reading.date_order)) for _, own, part in parts):
            missing.append(target.name)
    return _Example(name, reading, labels, right, missing)


def _converted(label: Any, item: Field, date_order: str | None) -> Any:
    if is_right(None, label, date_order):  # which refuses a spreadsheet's error
        return None
    if item.kind != "string" and says_nothing(shown(label)):
        raise ValueError(f"{label!r} is no value. Write {NULL} if the document has none, or leave the cell empty.")
    if item.shape != "array":
        return shown(label) if item.kind == "string" else Values(date_order).converted(shown(label), item)
    rows = json.loads(label) if isinstance(label, str) else label
    if not (isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows)):
        raise ValueError("it is no JSON list of objects.")
    return [{f.name: _converted(row.get(f.name), f, date_order) for f in item.element.fields} for row in rows] or None


def _compared(value: Any) -> Any:
    return [[key_of(cell) for cell in row.values()] for row in value] if isinstance(value, list) else key_of(value)
