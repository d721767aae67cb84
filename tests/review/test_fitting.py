"""A cascade's fit, on results that are made up so that the right outcome is known."""

import base64
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from sparkvlm import Result
from sparkvlm.backends.cascade.descriptor import Agreement, ModelCascade
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.bundles.source import Source
from sparkvlm.core.options import Loading
from sparkvlm.review.fitting import Fit, fit
from tests.support import DATA, checkpoint


def fitted(pairs, family="qwen2vl", target=0.9, **keywords):
    """Each pair is the first's result, and the second's."""
    model = LocalModel(Source.resolve(checkpoint(family)), Loading())
    cascade = ModelCascade.of(model, {}, model, keywords or {"choices": ["a", "b"]}, Agreement(target_agreement=target))
    return fit(cascade, False, len(pairs), lambda: [[replace(second, payload=first)] for first, second in pairs])


def said(text, confidence=None, **more):
    return Result(text=text, confidence=confidence, finish_reason="stop", prompt_tokens=10, **more)


def test_the_cutoff_and_the_cost():
    """Of 100 rows, 4 may disagree. The 30 least sure do, so 26 go up."""
    summary = fitted([(said("b" if at < 30 else "a", at / 100), said("a")) for at in range(100)]).summary
    assert (summary.cutoff, summary.share_sent_up, summary.sample_agreement) == pytest.approx((0.25, 0.26, 0.96))
    assert summary.cutoff > 0.25 and summary.agreement_bound == pytest.approx(0.9108, abs=1e-4)
    assert (summary.second_tokens_per_row, summary.second_alone_tokens_per_row) == pytest.approx((2.6, 10))


def test_a_row_agrees_only_if_every_field_does():
    def pair(at):
        other = {"total": 2.5 if at < 50 else 2.51, "shop": "cafe  ONE"}
        return said("", 1 - at / 100, value={"total": 2.5, "shop": "Cafe One"}), said("", value=other)

    assert fitted(list(map(pair, range(100))), output_schema="total DOUBLE, shop STRING").summary.share_sent_up == 0.46


@pytest.mark.parametrize(
    ("first", "count", "reason"),
    [
        (said("a", 0.9), 28, "The sample has 28 rows, and showing 90.0% takes 29"),
        (said("b", 1.0), 100, "surest answers disagree too often"),
        (said("a"), 100, "gives no confidence"),
        (Result(error="Too long.", error_kind="cut_off"), 100, "first model failed on most.*Too long"),
    ],
)
def test_what_cannot_be_shown_sends_every_row_up(first, count, reason):
    found = fitted([(first, said("a"))] * count)
    assert (found.routing.cutoff, found.summary.share_sent_up) == (None, 1)
    assert re.search(reason, str(found.summary))


def test_an_outage_spoils_no_fit():
    down = Result(error="Down.", error_kind="server_error", served_requests=1)
    with pytest.raises(ValueError, match="second model did not answer 10 of the sample's 100 questions"):
        fitted([(said("a", 0.9), down if at < 10 else said("a")) for at in range(100)])
    missing = Result(error="No such file.", error_kind="file_not_found")
    assert fitted([(missing, missing)] * 10 + [(said("a", 0.9), said("a"))] * 90).summary.sample_rows == 90
    unpaid = Result(error="Spent.", error_kind="over_budget")
    with pytest.raises(ValueError, match="Raise the budget"):
        fitted([(unpaid, unpaid)] * 80 + [(said("a", 0.9), said("a"))] * 20)


def vectors(count, width=256):
    found = np.random.default_rng(0).normal(size=(count, width))
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def test_a_head_is_not_judged_on_the_rows_that_it_learnt():
    """It can learn 100 random answers by heart, and still knows nothing of the next."""
    answers = np.random.default_rng(1).choice(["a", "b"], 200)
    pairs = [(said("a", 0.5, embedding=list(row)), said(text)) for row, text in zip(vectors(200), answers, strict=True)]
    assert fitted(pairs, "tiny_clip").summary.share_sent_up > 0.75


@pytest.mark.parametrize("zero_shot_is_right", [False, True])
def test_the_better_of_head_and_zero_shot_is_used_and_stored(zero_shot_is_right):
    rows = [(row, "a" if row[0] > 0 else "b") for row in vectors(200, 8)]
    pairs = [(said(text if zero_shot_is_right else "a", 0.5, embedding=list(row)), said(text)) for row, text in rows]
    found = fitted(pairs, "tiny_clip")
    assert found.summary.uses_head != zero_shot_is_right and found.summary.share_sent_up < 0.2
    assert Fit.parse(json.loads(json.dumps(found.stored())), "x").summary == found.summary


def test_a_head_gives_every_label_that_applies_and_none_that_it_never_saw():
    rows = [said("[]", 0.5, value=[], embedding=list(row)) for row in vectors(400, 8)]
    labels = [[name for name, value in zip("ab", row.embedding, strict=False) if value > 0] for row in rows]
    pairs = [(row, said("", value=some)) for row, some in zip(rows[:200], labels, strict=False)]
    (head,) = fitted(pairs, "tiny_clip", choices=["a", "b", "never"], multi_label=True).routing.heads
    results = [head.result(row, ["a", "b", "never"]) for row in rows[200:]]
    assert np.mean([sorted(item.value) == wanted for item, wanted in zip(results, labels[200:], strict=True)]) > 0.85
    assert {item.scores["never"] for item in results} == {0}


@pytest.mark.parametrize("file", ["format_2_nightly/cascade/out.csv.cascade.json", "cascade_2.json"])
def test_a_stored_head_means_what_the_format_says(file):
    stored = json.loads((DATA / file).read_text())
    (head,), (fields,) = Fit.parse(stored, file).routing.heads, stored["heads"]
    matrix = np.frombuffer(base64.b64decode(fields["weights"]), "<f4").reshape(-1, 2)
    vector, names = vectors(1, len(matrix) - 1)[0] / 10, fields["names"]
    odds = np.exp(vector @ matrix[:-1] + matrix[-1]) * np.array([0.9, 0.1]) ** fields.get("zero_shot_weight", 0)
    own = said("", embedding=list(vector), scores={names[0]: 0.45, names[1]: 0.05, "unseen": 0.5})
    assert list(head.result(own, own.scores).scores.values()) == pytest.approx([*odds / odds.sum(), 0], rel=1e-6)
