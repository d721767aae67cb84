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
    entry = Entry.of({**HALF, "pet_confidence": 0.75, "pet_scores": {"cat": 0.25, "dog": 0.75}})
    assert (entry.confidence, entry.details) == (0.75, {"pet_scores": "dog 75%, cat 25%"})


def test_length_is_hidden_only_as_a_files_size():
    assert Entry.of({**HALF, "length": "12"}).details == {"length": "12"}
    assert Entry.of({**HALF, "length": 12, "modificationTime": 0}).details == {}


def test_each_call_of_the_column_function_is_shown():
    second = {"answer": "no", "finish_reason": "length", "confidence": 0.6, "scores": {"no": 0.6, "yes": 0.4}}
    entry = Entry.of({"x": HALF, "y": second})
    assert (entry.answers, entry.details, entry.truncated) == (["Hi", "no"], {"y_scores": "no 60%, yes 40%"}, True)
    assert not Entry.of({"x": HALF}).truncated


def test_a_url_finds_the_picture_and_is_shown_without_its_key():
    entry = Entry.of({**HALF, "url": "https://example.com/a.png?key=secret"})
    assert (entry.image, entry.name, entry.details) == (
        "https://example.com/a.png?key=secret",
        "https://example.com/a.png",
        {},
    )
