import json
import math
import random

import pytest

from sparkvlm import Request
from sparkvlm.backends.generator.dialogue import Dialogue
from tests.support import ENGINES, VISION, Recorder, one, own_words, picture, tiny

ASKED = Request("What?", [picture()])


def names(count):
    return [f"{'abcdefg'[at % 7]}{at}" for at in range(count)]


@pytest.mark.parametrize(
    ("family", "count"), [*(("qwen2vl", count) for count in (2, 6, 11, 27, 1000)), *((name, 12) for name in VISION)]
)
def test_any_number_of_choices_in_any_order_on_one_prefill(family, count, monkeypatch):
    model, seen = tiny(family), Recorder(tiny(family), monkeypatch)
    result = one(model, ASKED, choices=names(count), reuse_bytes=0)
    assert list(result.scores) == names(count)
    assert (sum(result.scores.values()), min(result.scores.values()) > 0) == (pytest.approx(1), True)
    assert result.confidence == result.scores[result.text] == max(result.scores.values())
    # A long list is also scored with no image, in both ways of naming.
    assert sum(feed.past == 0 for feeds in seen.steps for feed in feeds) == 1 + 2 * (count > 5)
    assert result.prompt_tokens == model.count_tokens(ASKED, choices=names(count))
    assert one(model, ASKED, choices=random.Random(0).sample(names(count), count)).scores == result.scores


@pytest.mark.parametrize("engine", ENGINES)
def test_rows_share_their_priors_and_not_their_answers(engine, monkeypatch):
    model, requests = tiny("qwen2vl", engine), [Request("What?", [picture(seed)]) for seed in range(5)]
    alone = [one(model, request, choices=names(9)).scores for request in requests]
    seen = Recorder(model, monkeypatch)
    together = [result.scores for result in model.generate(requests, choices=names(9), reuse_bytes=0)]
    assert together == [pytest.approx(scores, rel=1e-3) for scores in alone]
    assert sum(feed.past == 0 for feeds in seen.steps for feed in feeds) == 5 + 2


def test_a_choice_that_is_named_badly_can_still_win(monkeypatch):
    """It is tenth when it is named, and first in every lettered list."""

    def logprobs(self, frame, answers):
        yield from ()
        tokenizer = self.prompts.family.tokenizer
        letter = next((line[0] for line in frame.after.split("\n") if line.endswith(". c9")), None)
        texts = {tokens: tokenizer.decode(tokens).strip() for tokens in answers}
        if "yes or no" in frame.after:
            return dict.fromkeys(answers, -2.0)
        if "Choices" in frame.after:
            return {tokens: -0.1 if text == letter else -9.0 for tokens, text in texts.items()}
        return {
            tokens: -int(text.split()[-1][1:]) / 10 if self.prompts.pictures else 0.0 for tokens, text in texts.items()
        }

    monkeypatch.setattr(Dialogue, "logprobs", logprobs)
    scores = one(tiny("qwen2vl"), ASKED, choices=names(40)).scores
    ranked = sorted(scores, key=lambda name: -scores[name])
    assert (ranked[0], ranked[10:]) == ("c9", names(40)[10:])


def test_descriptions_are_shown_and_names_are_answered():
    model = tiny("qwen2vl")
    described = one(model, ASKED, choices={"a": "a pet", "b": ""})
    assert list(described.scores) == ["a", "b"]
    assert described.scores["a"] == one(model, ASKED, choices=["a (a pet)", "b"]).scores["a (a pet)"]
    assert one(tiny("tiny_gpt2"), "It is", choices={"a": "a pet", "b": ""}).error_kind == "bad_choices"


@pytest.mark.parametrize("family", ["qwen2vl", "evabyte"])
def test_each_label_has_a_probability_of_its_own(family):
    model, labels = tiny(family), ["cat", "dog", "a fish"]
    result = one(model, Request(None, [picture()]), prompt="A {choice}?", choices=labels, multi_label=True)
    for label in labels:
        expected = own_words(model, f"A {label}? Answer yes or no.", picture(), ["yes", "no"])["yes"]
        assert result.scores[label] == pytest.approx(expected, rel=1e-3)
    assert result.value == json.loads(result.text)
    assert set(result.value) == {label for label in labels if result.scores[label] > 0.5}


@pytest.mark.parametrize(("odds", "expected"), [({}, []), ({"cat": 1, "dog": 2}, ["dog", "cat"])])
def test_any_number_of_labels_may_apply(odds, expected, monkeypatch):
    def odds_of_yes(self, frame):
        yield from ()
        return next((logit for name, logit in odds.items() if name in frame.after), -3)

    monkeypatch.setattr(Dialogue, "odds_of_yes", odds_of_yes)
    result = one(tiny("qwen2vl"), ASKED, choices=["cat", "dog", "fish"], multi_label=True)
    assert (result.value, result.confidence) == (expected, pytest.approx(1 / (1 + math.exp(-1 if odds else -3))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"multi_label": True, "output_schema": "a INT"}, "Choices do not go with a schema"),
        ({"choices": {"a": 1}}, "description"),
        ({"date_order": "dmy"}, "for an output schema"),
        ({"date_order": "dmy", "questions": {"a": "What?"}}, "a question with a schema"),
        ({"date_order": "dym", "output_schema": "a DATE"}, "one of dmy, mdy, ymd"),
        ({"questions": {"a": {"prompt": "What?", "multi_label": True}}}, "Give some"),
        ({"schema_mode": "fields", "output_schema": "a INT", "do_sample": True}, "schema_mode='object'"),
    ],
)
def test_an_option_that_could_have_no_effect_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        tiny("qwen2vl").generate([], **options)
