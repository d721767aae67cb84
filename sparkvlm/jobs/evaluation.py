"""`sparkvlm.evaluate`."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sparkvlm.backends.classifier.head import NONE_OF_THESE
from sparkvlm.core.options import Constraints
from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import Access
from sparkvlm.jobs.changed_images import LabelledImage, split_by_change
from sparkvlm.jobs.inputs.headers import plain
from sparkvlm.jobs.labels import Label, Labels
from sparkvlm.jobs.outputs import Row, rows_in
from sparkvlm.review.answers import Answer, answers_in
from sparkvlm.review.comparing import is_right, items_in, shown
from sparkvlm.review.entries import Entry
from sparkvlm.review.line_items import LineItems
from sparkvlm.review.scores import Evaluation, Mark, Score

_FOR_A_SOLE_ANSWER = ("label", "labels", "answer", "expected")


def evaluate(
    output: Any, labels: Any, *, key: str | Sequence[str] = (), date_order: str | None = None, loose_text: bool = False
) -> Evaluation:
    """Compare an output with labels. Print the result for a summary.

    Each is a path, a Spark or pandas DataFrame, or a list of dicts. The labels have a column for each question or
    field to check, or `label` where there is only one. Rows are matched by `key`; by default that is `row_id`, or
    else the path and the page. `date_order` is that of the labels' dates. `loose_text` compares text by its
    letters and digits alone. A label from the review page is left out if its image has changed since.
    """
    keys = [key] if isinstance(key, str) else key
    return evaluate_rows(output, labels, keys, date_order, loose_text, Reader(Access(None)))[0]


def evaluate_rows(
    output: Any, labels: Any, key: Sequence[str], date_order: str | None, loose_text: bool, reader: Reader
) -> tuple[Evaluation, list[tuple[Row, dict[str, str]]]]:
    """Like `evaluate`, but also return each row that has a wrong answer, with the labels that it missed."""
    Constraints(date_order=date_order)  # validates it
    table, wrong = Labels(labels, key), []
    found = table.matched(rows_in(output))
    if not (with_row := [label for label in found if label.rows]):
        raise ValueError(f"No label's key is in the output; one is {next(map(str, found), '')!r}. Check --key (key=).")
    current, changed = split_by_change(with_row, map(_with_image, with_row), reader)
    matched = [(label, answers_in(label.rows[0]).answers) for label in current]
    names = _names([answer for _, answers in matched for answer in answers])
    if not names:
        raise ValueError("The labelled rows hold no answers, and a vector is none. Pass the output of a question.")
    marks, pairs, unused = defaultdict(list), defaultdict(list), dict[str, None]()
    unknown = dict[str, None]()
    for label, answers in matched:
        by_name = {answer.name: answer for answer in reversed(answers)}
        expected = {}
        for column, cell in _cells(label, names):
            if (name := names.get(plain(column))) is None:
                unused[column] = None
                continue
            answer = None if name not in by_name or by_name[name].failed else by_name[name]
            pairs[name].append((answer and answer.value, cell))
            try:
                marks[name].append(Mark.of(answer, cell, date_order, loose_text))
            except ValueError as error:
                raise ValueError(f"The label {column!r} of {label} cannot be read: {error}") from None
            if not marks[name][-1].right:
                expected[name] = shown(cell)
                unknown.update(dict.fromkeys(_outside_choices(answer, cell, loose_text) if answer else ()))
        wrong += [(label.rows[0], expected)] if expected else []
    if not marks:
        raise ValueError(
            f"No column of the labels ({', '.join(unused)}) is named like an answer "
            f"({', '.join(dict.fromkeys(names.values()))}). Rename one."
        )
    scores = {}
    for name, some in marks.items():
        try:
            scores[name] = Score.of(some, LineItems.of(pairs[name], date_order, loose_text))
        except ValueError as error:
            raise ValueError(f"A line in the labels for {name!r} cannot be read: {error}") from None
    unmatched = [str(label) for label in found if not label.rows]
    return Evaluation(scores, unmatched, table.unlabelled, list(unused), list(unknown), changed), wrong


def _with_image(label: Label) -> LabelledImage:
    entry = Entry.of(label.rows[0])
    return label, entry.image, entry.page, entry.seconds


def _outside_choices(answer: Answer, label: Any, loose: bool) -> list[str]:
    """The label, or those of its tags, that the model could not have given. They are usually typing errors."""
    items = items_in(label) if isinstance(answer.value, list) else [label]
    choices = [NONE_OF_THESE, *answer.choices] if answer.scores else []
    return [shown(item) for item in items if choices and not any(is_right(one, item, None, loose) for one in choices)]


def _names(answers: Sequence[Answer]) -> dict[str, str]:
    """Map each name that a label column may have to the name of the answer that it checks."""
    with_fields = {answer.question for answer in answers if answer.field is not None}
    # A failed row has one null answer in place of its fields.
    known = {item.name: item for item in answers if item.field is not None or item.question not in with_fields}
    short = defaultdict(list)
    for name, answer in known.items():
        short[plain(answer.field or name)].append(name)
    return {
        **(dict.fromkeys(_FOR_A_SOLE_ANSWER, *known) if len(known) == 1 else {}),
        **{field: names[0] for field, names in short.items() if len(names) == 1},
        **{plain(answer.question + (answer.field or "")): name for name, answer in known.items()},
        **{plain(name): name for name in known},
    }


def _cells(label: Label, names: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    """A label's columns and values. A JSON object under a question's name gives one for each of its fields."""
    for column, cell in label.cells.items():
        fields = cell
        with contextlib.suppress(ValueError, TypeError):
            fields = json.loads(cell)
        if plain(column) in names or not isinstance(fields, dict):
            yield column, cell
        elif column.endswith("scores") and not any(plain(column + name) in names for name in fields):
            yield column, cell  # an output's own, which may have a thousand labels
        else:
            start = "" if plain(column) in _FOR_A_SOLE_ANSWER else f"{column}."
            yield from ((start + name, item) for name, item in fields.items() if item is not None)
