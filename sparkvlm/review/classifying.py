"""Learns a classifier from labelled images: reads their labels, trains the head, and says what it found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkvlm.backends.classifier.head import NONE_OF_THESE, Head, encoded
from sparkvlm.backends.classifier.learnt import DEFINING, Accuracy, ClassifierSummary, EmbedderRef, LearntClassifier
from sparkvlm.backends.embedder.towers import unit
from sparkvlm.core.declaration import OptionGroup, option
from sparkvlm.core.request import Result
from sparkvlm.questions.choices import Choices
from sparkvlm.questions.words import folded
from sparkvlm.review.comparing import NULL, items_in, shown
from sparkvlm.review.examples import without_copies, zero_shot_is_guessing
from sparkvlm.review.scores import wilson_interval
from sparkvlm.review.training import train
from sparkvlm.tasks.questions import Classify

MOST_LABELLED = 20_000
_LEAST_LABELLED = 2
_LEAST_EACH, _LEAST_IN_ALL = 3, 20  # examples, to tell how far from them an image may lie
_FAR = 2  # times the distance that 95% of the examples are within
_SHOWN = 5
_LEAST_UNLABELLED, _USUAL_UNLABELLED = 50, 300
_FOR_TEXTURES = "facebook/dinov2-small"
Answers = list[list[str]]  # each row's right choices


@dataclass(frozen=True, kw_only=True)
class Teaching(OptionGroup):
    unlabelled_rows: int = option(
        _USUAL_UNLABELLED,
        "How many unlabelled rows to embed, against lopsided labels. 0 says that the labels are a fair sample",
        least=0,
        flag=True,
    )
    unfamiliar: str = option(
        "auto",
        "Whether an image far from all examples is 'none of these' (auto), or gets the nearest choice",
        choices=("auto", "nearest"),
        flag=True,
    )


def check_count(count: int) -> None:
    if count > MOST_LABELLED:
        raise ValueError(f"A classifier learns from at most {MOST_LABELLED:,} labelled rows. Pass a sample of them.")
    if count < _LEAST_LABELLED:
        raise ValueError(f"There are {count} labelled row(s) to learn from. Label more, some for each choice.")


def read_labels(labels: Iterable[tuple[str, Any]], task: Classify, has_zero_shot: bool) -> Answers:
    """From each row's name and label. For a single label, null means "none of these"."""
    choices = task.choices or ()
    known = {NULL: NONE_OF_THESE, NONE_OF_THESE: NONE_OF_THESE, **{folded(name): name for name in choices}}
    known.update({name: name for name in choices})
    if (own := known[NONE_OF_THESE]) != NONE_OF_THESE:
        raise ValueError(f"The choice {own!r} has a meaning of its own. Write it as {NONE_OF_THESE!r}.")

    def choice(row: str, item: Any) -> str:
        if (name := known.get(shown(item)) or known.get(folded(shown(item)))) is None:
            raise ValueError(
                f"The label {shown(item)[:60]!r} of {row} is not one of the choices ({_some(choices)}). Correct it, "
                "or add it to them. For several labels in a row, set multi_label (--multi-label)."
            )
        return name

    answers = []
    for row, label in labels:
        items = items_in(label) if task.multi_label and not (isinstance(label, str) and label in known) else [label]
        names = [choice(row, item) for item in items]
        answers.append([name for name in names if name in choices or not task.multi_label])
    _check_examples(choices, answers, has_zero_shot)
    return answers


def learn(
    embedder: EmbedderRef,
    task: Classify,
    teaching: Teaching,
    labelled: Sequence[tuple[str, Result, Sequence[str]]],
    unlabelled: Iterable[Result],
) -> LearntClassifier:
    """A labelled row is its name, the embedder's result for it, and its right choices."""
    left_out = [f"{name}: {result.error}" for name, result, _ in labelled if result.error]
    if len(labelled) - len(left_out) < _LEAST_LABELLED:
        raise ValueError(f"Too few of the labelled images could be read. One is {left_out[0]}")
    rows = without_copies([(result, answer) for _, result, answer in labelled if not result.error])
    if len(rows) < _LEAST_LABELLED:
        raise ValueError("The labelled images are all the same. Label different ones, some for each choice.")
    results, answers = zip(*rows, strict=True)
    others, choices = [result for result in unlabelled if not result.error], list(task.choices or ())
    _check_examples(choices, answers, bool(results[0].scores))
    examples = {name: count for name, count in _counts(choices, answers).items() if count or name in choices}
    trained = train(results, answers, list(examples), task.multi_label, others)
    head, is_guessing = trained.head, zero_shot_is_guessing(rows)
    if head.names and trained.right_before is not None and teaching.unlabelled_rows and not is_guessing:
        _check_balanced(trained.right_before, len(rows), len(others))
    if teaching.unfamiliar == "auto" and not task.multi_label:
        head = _with_max_distance(head, choices, results, answers)
    after, copies = _accuracy(trained.right_after, len(rows)), len(labelled) - len(left_out) - len(rows)
    summary = ClassifierSummary(
        before=None if trained.right_before is None else _accuracy(trained.right_before, len(results)),
        after=after,
        uses_head=bool(head.names),
        zero_shot_weight=head.zero_shot_weight,
        examples=examples,
        unlabelled_rows=len(others),
        left_out=left_out,
        notes=[*_doubts(after, answers, copies, is_guessing), *_notes(head, examples, teaching)],
    )
    return LearntClassifier(embedder, {name: getattr(task, name) for name in DEFINING}, head, summary)


def _counts(choices: Sequence[str], answers: Sequence[Sequence[str]]) -> dict[str, int]:
    return {name: sum(name in answer for answer in answers) for name in [*choices, NONE_OF_THESE]}


def _check_examples(choices: Choices, answers: Sequence[Sequence[str]], has_zero_shot: bool) -> None:
    seen = {name for answer in answers for name in answer}
    if not has_zero_shot and (unseen := [name for name in choices if name not in seen]):
        raise ValueError(
            f"This embedder reads no text, so it needs an example of every choice, and has none of: {_some(unseen)}. "
            "Label some, or use SigLIP."
        )


def _check_balanced(right: int, labelled: int, unlabelled: int) -> None:
    """A head that sees mostly zero-shot's mistakes learns to contradict it, and cross-validation agrees."""
    needed = min(max(_LEAST_UNLABELLED, 2 * labelled), _USUAL_UNLABELLED)
    if 2 * right < labelled and unlabelled < needed:
        raise ValueError(
            f"Zero-shot is right on only {right:,} of the {labelled:,} labelled rows, so they seem to be corrections "
            f"or hard rows. Learning from those alone makes other answers worse: it takes {needed} unlabelled rows "
            f"too, and has {unlabelled}. Add the other images to the input (in Spark, with a null label), or label "
            "more rows that zero-shot gets right. If the labelled rows are a fair sample, "
            "set unlabelledRows=0 (--unlabelled-rows 0)."
        )


def _with_max_distance(
    head: Head, choices: Sequence[str], results: Sequence[Result], answers: Sequence[Sequence[str]]
) -> Head:
    """Only if every choice has examples, or its images would be far from them all."""
    counts = [count for name, count in _counts(choices, answers).items() if name != NONE_OF_THESE]
    if sum(counts) < _LEAST_IN_ALL or min(counts) < _LEAST_EACH:
        return head
    rows = [(result.embedding, name) for result, (name,) in zip(results, answers, strict=True) if name != NONE_OF_THESE]
    vectors, classes = np.array([row[0] for row in rows]), np.unique([row[1] for row in rows], return_inverse=True)[1]
    sums = np.eye(classes.max() + 1)[classes].T @ vectors
    nearness = vectors @ unit(sums).T
    # An example is no part of the centre that it is compared with, as a new image would not be.
    nearness[np.arange(len(vectors)), classes] = (vectors * unit(sums[classes] - vectors)).sum(axis=1)
    limit = _FAR * float(np.percentile(1 - nearness.max(axis=1), 95))
    # Examples that are all copies of one image say nothing of how a class varies.
    return replace(head, centres=encoded(unit(sums)), max_distance=limit) if limit > 1e-4 else head


def _accuracy(right: int, rows: int) -> Accuracy:
    return Accuracy(right, rows, *wilson_interval(right, rows))


def _doubts(after: Accuracy, answers: Sequence[Sequence[str]], copies: int, is_guessing: bool) -> Iterator[str]:
    if copies:
        yield f"{copies:,} labelled row(s) repeat another's image and label, and were not counted."
    commonest, count = Counter(tuple(sorted(answer)) for answer in answers).most_common(1)[0]
    if (share := count / after.rows) >= after.low:
        yield f"Always answering {_some(commonest) or NONE_OF_THESE!r} would be right on {share:.0%} of these rows."
    if is_guessing:
        yield (
            "Zero-shot does no better than chance on this subject. For textures and defects, DINOv2 often learns "
            f"better: learn again with the embedder {_FOR_TEXTURES} (-m), and compare."
        )


def _notes(head: Head, examples: Mapping[str, int], teaching: Teaching) -> Iterator[str]:
    if unseen := [name for name, count in examples.items() if not count]:
        yield f"{len(unseen):,} choice(s) have no example, and rest on zero-shot: {_some(unseen)}."
    if head.max_distance is not None:
        yield f"An image that is far from all of the examples will be answered {NONE_OF_THESE!r}."
    elif teaching.unfamiliar == "auto" and not head.multi_label:
        yield (
            f"An unfamiliar image gets the nearest choice. To answer {NONE_OF_THESE!r} takes {_LEAST_IN_ALL} "
            f"different examples, and {_LEAST_EACH} of each choice."
        )


def _some(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join([*names[:_SHOWN], *["..."] * (len(names) > _SHOWN)])
