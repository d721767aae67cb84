import hashlib
import math

import pytest

from sparkvlm.review.entries import Entry

HALF = {"answer": "Hi", "finish_reason": "stop", "logprob": math.log(0.5)}


@pytest.mark.parametrize("theirs", [{"confidence": 100.0}, {"confidence": "high"}, {"ocr_confidence": 0.01}])
def test_a_confidence_that_is_not_ours_is_only_shown(theirs):
    entry = Entry.of({**HALF, **theirs})
    assert entry.confidence == pytest.approx(0.5)
    assert entry.details == {name: str(value) for name, value in theirs.items()}


def test_a_choice_is_as_sure_as_its_score():
    entry = Entry.of({"pet": "dog", "pet_confidence": 0.75, "pet_scores": {"cat": 0.25, "dog": 0.75}})
    assert (entry.confidence, entry.labels, entry.details) == (0.75, ["pet: dog"], {})


def test_fields_are_shown_once_and_a_users_confidence_is_one_of_them():
    row = {
        "answer": '{"total": 3.5, "confidence": 0.1, "path": null}',
        "path": "a.png",
        "total": 3.5,
        "confidence": 0.1,
        "answer_path": None,
        "shop": "north",
        "sparkvlm_confidence": 0.0,
        "field_confidence": {"total": 0.9, "confidence": 0.8, "path": 0.0},
        "field_reason": {"path": "unreadable: It is torn."},
    }
    entry = Entry.of(row)
    shown = [(answer.name, answer.value, answer.confidence) for answer in entry.answers]
    assert shown == [("total", 3.5, 0.9), ("confidence", 0.1, 0.8), ("path", None, 0.0)]
    assert (entry.details, entry.problems) == ({"shop": "north"}, ["path: unreadable"])


def test_length_is_hidden_only_as_a_files_size():
    assert Entry.of({**HALF, "length": "12"}).details == {"length": "12"}
    assert Entry.of({**HALF, "length": 12, "modificationTime": 0}).details == {}


def test_each_call_of_the_column_function_is_shown():
    second = {"answer": "no", "finish_reason": "length", "confidence": 0.6, "scores": {"no": 0.6, "yes": 0.4}}
    entry = Entry.of({"x": HALF, "y": second})
    assert [(answer.name, answer.value) for answer in entry.answers] == [("x", "Hi"), ("y", "no")]
    assert (entry.details, entry.endings, Entry.of({"x": HALF}).endings) == ({}, ["cut_off"], [])


def test_a_url_finds_the_picture_and_is_shown_without_its_key():
    entry = Entry.of({**HALF, "url": "https://example.com/a.png?key=secret"})
    assert (entry.image, entry.name, entry.details) == (
        "https://example.com/a.png?key=secret",
        "https://example.com/a.png#" + hashlib.sha256(b"key=secret").hexdigest()[:8],
        {},
    )


def test_a_question_is_its_prompt_its_choices_and_the_rows_own_cells_but_not_its_model():
    def question(**changes):
        row = {"answer": "a", "scores": {"a": 0.6, "b": 0.4}, "sparkvlm_run": "v3 model=1 prompt=1", "topic": "hat"}
        entry = Entry.of({**row, "answered_by": "first", **changes})
        return entry.question_id(entry.answers[0])

    same = [
        {"answer": "b", "scores": {"b": 0.9, "a": 0.1}},
        {"sparkvlm_run": "v3 model=2 prompt=1"},
        {"answered_by": "second"},
    ]
    other = [
        {"scores": {"a": 0.6, "c": 0.4}},
        {"sparkvlm_run": "v3 model=1 prompt=2"},
        {"topic": "coat"},
        {"labels": ["a"]},
    ]
    assert [question(**changes) == question() for changes in same + other] == [True] * 3 + [False] * 4


def test_a_map_within_the_column_functions_struct_as_arrow_gives_it():
    entry = Entry.of({"pet": {"answer": "dog", "finish_reason": "stop", "scores": [("cat", 0.25), ("dog", 0.75)]}})
    assert entry.answers[0].scores == {"cat": 0.25, "dog": 0.75}
