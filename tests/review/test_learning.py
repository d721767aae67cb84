import json
import random

import numpy as np
import pytest

from sparkvlm.core.request import Result
from sparkvlm.fields.learnt import Learnt
from sparkvlm.review.cutoff import certified_among_kept
from sparkvlm.review.learning import Accuracy, learn
from sparkvlm.tasks.extract import Extract
from tests.fields.helpers import extracted, typed
from tests.support import ROOT

SCHEMA = "total DECIMAL(9,2), dues DECIMAL(9,2)"


def slip(seed):
    """Nothing but labels could say that `dues` is printed as "Levy"."""
    pick = random.Random(seed)
    levy, fuel = pick.randint(100, 999) / 100, pick.randint(1000, 9999) / 100
    lines = [f"Fuel   {fuel:.2f}", *[f"Levy   {levy:.2f}"] * bool(seed % 4), "Water   1.00"]
    pick.shuffle(lines)
    total = f"{fuel + 1 + levy * bool(seed % 4):.2f}"
    return "\n".join([*lines, f"Total   {total}"]), {"total": total, "dues": f"{levy:.2f}" if seed % 4 else "null"}


def learnt_from(slips, **accuracy):
    pytest.importorskip("sklearn")
    rows = [(f"slip {at}", Result(payload=typed(text)), labels) for at, (text, labels) in enumerate(slips)]
    return learn(Extract.of({"output_schema": SCHEMA}), Accuracy(**accuracy), rows)


def assert_knows_the_levy(learnt):
    for text, labels in map(slip, range(100, 108)):
        values = extracted(SCHEMA, text, learnt=learnt).values.value
        assert {name: str(value or "null") for name, value in values.items()} == labels


@pytest.mark.slow
def test_labels_teach_a_caption_and_those_not_on_the_page_are_reported():
    assert extracted(SCHEMA, slip(1)[0]).values.value["dues"] is None
    learnt = learnt_from([*map(slip, range(12)), (slip(13)[0], {"total": "777.00"})])
    assert_knows_the_levy(Learnt.parse(json.loads(json.dumps(learnt.stored())), "here"))
    assert learnt.summary.fields["total"].not_on_page == ["slip 12: 777.00"]
    assert learnt.cutoff is None and "takes 84 documents" in str(learnt.summary)


@pytest.mark.slow
def test_a_ranker_that_tests_worse_is_not_used(monkeypatch):
    monkeypatch.setattr("sparkvlm.review.learning.trained", lambda _: {"built_in_score": -1.0})
    learnt = learnt_from(map(slip, range(10)))
    assert "total" not in learnt.weights and not learnt.summary.fields["total"].uses_ranker


@pytest.mark.slow
def test_the_cut_off_needs_enough_test_rows_that_are_right():
    summary = learnt_from(map(slip, range(40)), target_accuracy=0.8).summary
    assert (summary.labels_needed, summary.test_rows, summary.share_accepted) == (39, 15, 1)
    careless = [
        (text, {**labels, "total": "1.00"} if at % 2 else labels)
        for at, (text, labels) in enumerate(map(slip, range(40)))
    ]
    assert learnt_from(careless, target_accuracy=0.8).cutoff is None


@pytest.mark.parametrize("label", ["lots", "n/a", "#DIV/0!"])
def test_a_label_that_cannot_be_read_is_named(label):
    with pytest.raises(ValueError, match="'total' of slip 0 cannot be read"):
        learnt_from([("Total   1.00", {"total": label})])


def test_format_1_still_opens():
    assert_knows_the_levy(Learnt.in_folder(ROOT / "tests/data/extractor_1"))


@pytest.mark.parametrize(("text", "said"), [("{", "damaged"), ("[]", "damaged"), ('{"format_version": 99}', "newer")])
def test_a_file_that_cannot_be_used_is_refused(tmp_path, text, said):
    (tmp_path / "extractor.json").write_text(text)
    with pytest.raises(ValueError, match=said):
        Learnt.in_folder(tmp_path)


# The chance that a row is right, by its confidence. Confidences are spread evenly, so the truth is an integral.
WORLDS = {
    "just short everywhere": lambda sure: np.full_like(sure, 0.899),
    "good when sure": lambda sure: 1 - 0.6 * (1 - sure) ** 3,
    "sure and wrong": lambda sure: np.where(sure > 0.95, 0.5, 0.93),
    "good": lambda sure: np.full_like(sure, 0.99),
}


def simulated(world, rows, trials):
    """The share of fits whose accepted rows miss a target of 90%, and the mean share of rows accepted."""
    pick, grid, missed, accepted = np.random.default_rng(0), np.linspace(0, 1, 10_001), 0, 0
    for _ in range(trials):
        sure = pick.random(rows)
        if (cutoff := certified_among_kept(sure, pick.random(rows) < WORLDS[world](sure), 0.9, 0.05)) is not None:
            missed, accepted = missed + (WORLDS[world](grid[grid >= cutoff]).mean() < 0.9), accepted + 1 - cutoff
    return missed / trials, accepted / trials


@pytest.mark.slow
@pytest.mark.parametrize("rows", [60, 300])
@pytest.mark.parametrize("world", WORLDS)
def test_accepted_rows_miss_the_target_no_more_often_than_stated(world, rows):
    missed, accepted = simulated(world, rows, 1000)
    assert missed <= 0.05 + 2 * (0.05 * 0.95 / 1000) ** 0.5  # two standard errors of the simulation
    assert accepted > 0.3 or "good" not in world
