"""Learning a classifier, on vectors that are made up so that the right outcome is known, and on the labelled sets."""

import json
import statistics
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import labelled
from benchmarks import learning as benchmark
from sparkvlm import Result
from sparkvlm.backends.classifier.head import NONE_OF_THESE
from sparkvlm.backends.classifier.learnt import EmbedderRef, LearntClassifier
from sparkvlm.review import classifying
from sparkvlm.tasks.questions import Classify
from tests.support import DINOV2, SIGLIP, shared

NAMES = ["a", "b", "c", "d"]


def rows(count, seed, noise=0.3, zero_shot=0.0):
    """Each class lies along an axis of its own. Zero-shot's logits are noise, plus `zero_shot` for the right class."""
    draw, right = np.random.default_rng(seed), np.arange(count) % 4
    vectors = np.eye(16)[right] + 3 * np.eye(16)[15] + noise * draw.normal(size=(count, 16))
    odds = np.exp(draw.normal(size=(count, 4)) + zero_shot * np.eye(4)[right])
    return [
        (
            Result(embedding=list(row / np.linalg.norm(row)), scores=dict(zip(NAMES, some / some.sum(), strict=True))),
            [NAMES[at]],
        )
        for row, some, at in zip(vectors, odds, right, strict=True)
    ]


def learnt(examples, others=(), multi_label=False, **teaching):
    task, named = Classify(choices=NAMES, multi_label=multi_label), [("row", *row) for row in examples]
    unlabelled = [result for result, _ in others]
    return classifying.learn(EmbedderRef("m", "r", "fp32"), task, classifying.Teaching(**teaching), named, unlabelled)


def share_right(made, some):
    return np.mean([[made.head.result(result, NAMES).text] == answer for result, answer in some])


def guess(result):
    return max(result.scores, key=result.scores.get)


def test_confidences_and_the_estimate_match_new_rows():
    made, fresh = learnt(rows(400, 0, noise=0.6)), rows(2000, 1, noise=0.6)
    found = share_right(made, fresh)
    assert made.summary.before.high < 0.35 < made.summary.after.low < found < made.summary.after.high < 0.8
    assert np.mean([made.head.result(row, NAMES).confidence for row, _ in fresh]) == pytest.approx(found, abs=0.05)


def test_random_labels_are_not_learnt_by_heart():
    examples = rows(40, 0, noise=100)
    assert learnt([(replace(row, scores=None), answer) for row, answer in examples]).summary.after.right < 18


def test_a_head_that_is_no_better_changes_no_answer():
    made = learnt(rows(40, 0, noise=5, zero_shot=4))
    assert not made.summary.uses_head and made.summary.after == made.summary.before and "No head" in str(made.summary)
    assert all(made.head.result(row, NAMES).text == guess(row) for row, _ in rows(200, 1, noise=5, zero_shot=4))


def test_choices_without_examples_keep_their_zero_shot_rows():
    made, fresh = learnt([row for row in rows(200, 0, zero_shot=1) if row[1][0] in "ab"]), rows(400, 1, zero_shot=1)
    assert list(made.head.names) == ["a", "b"] and "2 choice(s) have no example" in str(made.summary)
    answers = [(guess(row), made.head.result(row, NAMES).text) for row, _ in fresh]
    assert all(before == after if before in "cd" else after in "ab" for before, after in answers)


def test_unlabelled_rows_let_corrections_of_one_class_do_good():
    every = rows(400, 0, zero_shot=2)
    made = learnt([row for row in every if row[1] == ["a"] != [guess(row[0])]], every)
    fresh = rows(400, 1, zero_shot=2)
    assert share_right(made, fresh) > np.mean([[guess(row)] == answer for row, answer in fresh]) + 0.05


@pytest.mark.parametrize("unlabelled", [0, 60])
@pytest.mark.parametrize("accepted", [0, 20])
def test_corrections_with_too_few_other_rows_are_refused_unless_called_a_fair_sample(accepted, unlabelled):
    every = rows(400, 0, zero_shot=2)
    wrong, right = ([row for row in every if (row[1] == [guess(row[0])]) == side] for side in (False, True))
    examples = wrong[: 60 - accepted] + right[:accepted]
    with pytest.raises(ValueError, match=f"only {accepted} of the 60 .* 120 unlabelled rows too, and has {unlabelled}"):
        learnt(examples, every[:unlabelled])
    assert learnt(examples, every[:120]).summary.uses_head and learnt(examples, unlabelled_rows=0).summary.uses_head


@pytest.mark.parametrize(("zero_shot", "is_advised"), [(0, True), (1.5, False)])
def test_a_labelled_table_is_learnt_and_dinov2_is_advised_where_zero_shot_guesses(zero_shot, is_advised):
    summary = learnt(rows(200, 0, zero_shot=zero_shot)).summary
    assert summary.uses_head and (DINOV2 in str(summary)) == is_advised and "Always" not in str(summary)


def test_copies_of_an_image_do_not_raise_the_estimate():
    examples = [(replace(row, scores=None), answer) for row, answer in rows(40, 0, noise=100)]
    once, thrice = learnt(examples), learnt(examples * 3)
    assert (thrice.summary.after, thrice.head) == (once.summary.after, once.head) and once.summary.after.rows == 40
    assert "80 labelled row(s) repeat" in str(thrice.summary)
    with pytest.raises(ValueError, match="all the same"):
        learnt(rows(1, 0) * 3)


def test_an_accuracy_that_the_commonest_choice_gives_too_is_pointed_out():
    examples = [row for at, row in enumerate(rows(352, 0, noise=100)) if row[1] == ["a"] or at < 16]
    assert "Always answering 'a' would be right on 88% of" in str(learnt(examples).summary)


def test_a_rare_class_is_not_given_out_as_often_as_a_common_one():
    def skewed(count, seed):
        return [row for at, row in enumerate(rows(count, seed, noise=0.6)) if row[1] == ["a"] or at % 60 < 4]

    assert share_right(learnt(skewed(800, 0)), skewed(2000, 1)) > 0.83  # always saying "a" gets 0.83


def test_an_unfamiliar_image_is_none_of_these_unless_that_is_off():
    far = Result(embedding=list(np.eye(16)[9]), scores=dict.fromkeys(NAMES, 0.25))
    made = learnt(rows(40, 0), unlabelled_rows=0)
    answer = made.head.result(far, NAMES)
    assert answer.text == NONE_OF_THESE and sum(answer.scores.values()) == pytest.approx(1)
    assert not any(made.head.result(row, NAMES).text == NONE_OF_THESE for row, _ in rows(200, 1))
    for other in learnt(rows(40, 0), unlabelled_rows=0, unfamiliar="nearest"), learnt(rows(8, 0)):
        assert list(other.head.result(far, NAMES).scores) == NAMES


def test_none_of_these_is_learnt_from_examples_and_one_label_of_it_takes_no_rows():
    task, three = Classify(choices=NAMES[:3]), NAMES[:3]

    def without_d(some):
        for row, answer in some:
            scores = {name: row.scores[name] for name in three}
            yield "row", replace(row, scores=scores), [NONE_OF_THESE] if answer == ["d"] else answer

    def answers(examples):
        made = classifying.learn(EmbedderRef("m", "r", "fp32"), task, classifying.Teaching(), examples, [])
        head = LearntClassifier.parse(json.loads(json.dumps(made.stored())), "x").head
        return [(head.result(row, three).text, guess(row), *right) for _, row, right in without_d(rows(200, 1))]

    assert np.mean([after == right for after, _, right in answers(list(without_d(rows(80, 0))))]) > 0.85
    assert all(after == before for after, before, _ in answers(list(without_d(rows(4, 0)))))


def test_several_labels_or_none():
    def tagged(count, seed):
        vectors = np.random.default_rng(seed).normal(size=(count, 8))
        tags = [[name for name, value in zip(NAMES, row, strict=False) if value > 0.5] for row in vectors]
        return [(Result(embedding=list(row / 3)), some) for row, some in zip(vectors, tags, strict=True)]

    head = learnt(tagged(300, 0), multi_label=True).head
    assert np.mean([sorted(head.result(row, NAMES).value) == tags for row, tags in tagged(300, 1)]) > 0.75


@pytest.mark.parametrize(
    ("label", "multi_label", "read"),
    [
        (" Red Fox ", False, ["red fox"]),
        (1, False, ["1"]),
        ("null", False, [NONE_OF_THESE]),
        ('["1", "red fox"]', True, ["1", "red fox"]),
        ("1|red fox", True, ["1", "red fox"]),
        ("cups, mugs", True, ["cups, mugs"]),
        *((empty, True, []) for empty in ("[]", "null", [], NONE_OF_THESE)),
    ],
)
def test_labels_as_people_and_the_review_page_write_them(label, multi_label, read):
    task = Classify(choices=["red fox", "1", "cups, mugs"], multi_label=multi_label)
    assert classifying.read_labels([("row", label)], task, True) == [read]


@pytest.mark.parametrize(
    ("label", "has_zero_shot", "words"),
    [("e", True, "'e' of row is not one of the choices"), ("a", False, "none of: b")],
)
def test_labels_that_cannot_be_learnt_are_refused(label, has_zero_shot, words):
    with pytest.raises(ValueError, match=words):
        classifying.read_labels([("row", label)], Classify(choices=NAMES), has_zero_shot)


def test_a_damaged_or_later_file_is_refused():
    stored = json.loads(json.dumps(learnt(rows(80, 0)).stored()))
    for change in {"head": {**stored["head"], "weights": "?"}}, {"options": {}}, {"summary": None}:
        with pytest.raises(ValueError, match="damaged classifier"):
            LearntClassifier.parse({**stored, **change}, "x")
    with pytest.raises(ValueError, match="Upgrade"):
        LearntClassifier.parse({**stored, "format_version": 2}, "x")


@pytest.mark.real_weights(DINOV2)
def test_defects_are_learnt_from_a_few_examples():
    items = labelled.read(shared("quality") / "tiles.jsonl")
    task = benchmark.task_of(items)
    found = benchmark.embedded(DINOV2, items, task)
    report = [row for row in found if row.part == "report"]
    for each, seeds, least in (16, 10, 0.7), (26, 1, 0.8):
        fits = benchmark.on_tiles(task, found, each, seeds)
        assert statistics.mean(benchmark.accuracy(report, made) for made in fits) >= least


@pytest.mark.real_weights(SIGLIP)
@pytest.mark.only_on(4)
def test_a_few_labels_do_not_harm_good_zero_shot():
    items = labelled.read(shared("quality") / "objects.jsonl")
    task = Classify(choices=sorted({item["label"] for item in items}))
    with pytest.warns(UserWarning, match="Cardigan"):
        found = benchmark.embedded(SIGLIP, items, task)
    for how, seeds in ("random", 1), ("least confident", 0):
        assert (
            min(gain for size in benchmark.SIZES for gain in benchmark.on_other_rows(task, found, how, size, seeds))
            >= -1
        )
