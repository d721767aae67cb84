"""`sparkvlm.evaluate`."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sparkvlm.backends.classifier.head import NONE_OF_THESE
from sparkvlm.core.options import Constraints
from sparkvlm.core.outcome import DETAILS
from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import Access
from sparkvlm.jobs.changed_images import LabelledImage, split_by_change
from sparkvlm.jobs.inputs.headers import plain
from sparkvlm.jobs.labels import LABEL_NAMES, SOLE_NAMES, Label, Labels, added_to_output, columns_to_read
from sparkvlm.jobs.outputs import Row, rows_in
from sparkvlm.review.answers import Answer, answers_in
from sparkvlm.review.comparing import is_right, items_in, shown
from sparkvlm.review.entries import Entry
from sparkvlm.review.line_items import LineItems
from sparkvlm.review.scores import Evaluation, Mark, Score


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
        raise ValueError("The labels have no rows. Add one for each image that you have checked.")
    current, changed = split_by_change(with_row, map(_with_image, with_row), reader)
    matched = [(label, answers_in(label.rows[0]).answers) for label in current]
    names = _names([answer for _, answers in matched for answer in answers])
    if not names:
        raise ValueError("The labelled rows hold no answers, and a vector is none. Pass the output of a question.")
    marks, pairs, unused = defaultdict(list), defaultdict(list), dict[str, None]()
    unknown, columns = dict[str, None](), {column for label in current for column in label.cells}
    cells = [dict(_cells(label, names, columns)) for label in current]
    checked = _checked(cells, names)
    for (label, answers), own in zip(matched, cells, strict=True):
        by_name = {answer.name: answer for answer in reversed(answers)}
        expected = {}
        for column, cell in own.items():
            if (name := checked.get(column)) is None:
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
    may_be_answers = not wrong and not any(plain(column) in LABEL_NAMES for column in checked)
    if may_be_answers and (added := added_to_output(unused, current[0].rows[0])):
        raise ValueError(
            f"The labels only repeat the output's answers, and their column {added[0]!r} is named like no answer. "
            f"Put it in the place of the column that it corrects ({', '.join(checked)}), or remove it."
        )
    scores = {}
    for name, some in marks.items():
        try:
            scores[name] = Score.of(some, LineItems.of(pairs[name], date_order, loose_text))
        except ValueError as error:
            raise ValueError(f"A line in the labels for {name!r} cannot be read: {error}") from None
    unmatched = [str(label) for label in found if not label.rows]
    unlabelled = table.unlabelled + sum(bool(own) and not own.keys() & checked.keys() for own in cells)
    return Evaluation(scores, unmatched, unlabelled, list(unused), list(unknown), changed), wrong


def _checked(cells: Sequence[Row], names: Mapping[str, str]) -> dict[str, str]:
    """Map each column of the labels that is compared to the name of its answer."""
    columns = defaultdict(list)
    for column in dict.fromkeys(column for own in cells for column in own):
        if name := names.get(plain(column)):
            columns[name].append(column)
    return {column: name for name, some in columns.items() for column in columns_to_read(some, cells)}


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
        **(dict.fromkeys(SOLE_NAMES, *known) if len(known) == 1 else {}),
        **{field: names[0] for field, names in short.items() if len(names) == 1},
        **{plain(answer.question + (answer.field or "")): name for name, answer in known.items()},
        **{plain(name): name for name in known},
    }


def _cells(label: Label, names: Mapping[str, str], columns: set[str]) -> Iterator[tuple[str, Any]]:
    """A label's columns and values. A JSON object under a question's name gives one for each of its fields.

    A copy of an output has its fields in `columns` too, and those are the ones that people correct.
    """
    for column, cell in label.cells.items():
        fields = cell
        with contextlib.suppress(ValueError, TypeError):
            fields = json.loads(cell)
        if plain(column) in names or not isinstance(fields, dict):
            yield column, cell
        elif column == "answer" and any({name, f"answer_{name}"} & columns for name in fields):
            continue
        elif column.endswith((*DETAILS, "field_source")) and not any(plain(column + name) in names for name in fields):
            yield column, cell  # an output's own, which may have a thousand labels
        else:
            start = "" if plain(column) in SOLE_NAMES else f"{column}."
            yield from ((start + name, item) for name, item in fields.items() if item is not None)
