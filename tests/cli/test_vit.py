"""A ViT classifier through the command."""

import csv
import json
import math

import pytest

from sparkvlm import Request
from tests.cli.helpers import invoke, lines
from tests.mock_server import MODEL, chat_server, recognising
from tests.support import checkpoint, edited_checkpoint, encoded, picture, tiny

FILES = [encoded(picture(seed)) for seed in range(40)]


def run(folder, *flags, count=6, ok=True):
    (folder / "photos").mkdir(exist_ok=True)
    for at, data in enumerate(FILES[:count]):
        if not (path := folder / "photos" / f"{at:02}.png").exists():
            path.write_bytes(data)
    return invoke(
        "run", folder / "photos", "-o", folder / "out.jsonl", "--precision", "fp32", "--no-spark", *flags, ok=ok
    )


def answers(folder):
    return sorted(lines(folder / "out.jsonl"), key=lambda row: row["path"])


def own(count=6, family="tiny_vit", **options):
    return list(tiny(family).generate([Request(None, [data]) for data in FILES[:count]], **options))


def test_run_resume_evaluate_and_report_need_no_choices(tmp_path):
    run(tmp_path, "-m", checkpoint("tiny_vit"), count=4)
    assert "after 4 done earlier" in run(tmp_path, "-m", checkpoint("tiny_vit"), "--resume")
    rows, right = answers(tmp_path), own()
    assert [row["answer"] for row in rows] == [result.text for result in right]
    assert rows[0]["scores"] == pytest.approx(right[0].scores)
    labels = [row["answer"] for row in rows[:5]] + ["dog" if rows[5]["answer"] != "dog" else "cat"]
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "answer"), *zip((row["path"] for row in rows), labels, strict=True)])
    found = json.loads(invoke("evaluate", tmp_path / "out.jsonl", "--labels", tmp_path / "labels.csv", "--json"))
    assert found["accuracy"] == pytest.approx(5 / 6)
    invoke("report", tmp_path / "out.jsonl", "-o", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count('class="choice" value="tabby, tabby cat"') == 6


def test_a_filter_has_a_column_of_labels_and_a_regression_one_of_numbers(tmp_path):
    run(tmp_path, "-m", checkpoint("tiny_vit_filter"))
    right = own(family="tiny_vit_filter")
    assert [row["labels"] for row in answers(tmp_path)] == [result.value for result in right]
    model = edited_checkpoint("tiny_vit_filter", tmp_path / "m", problem_type="regression", id2label={0: "age"})
    run(tmp_path, "-m", model, "--overwrite")
    shares = [1 / (1 + math.exp(-row["age"])) for row in answers(tmp_path)]
    assert shares == pytest.approx([result.scores["unsafe"] for result in right], abs=1e-5)


def test_it_is_a_cascades_first_model(tmp_path):
    """The second model disagrees on the quarter of the rows that the first is least sure of."""
    first, which = own(40, choices=["cat", "dog"]), recognising(FILES)
    least = sorted(result.confidence for result in first)[10]
    right = [item.text if item.confidence >= least else {"cat": "dog", "dog": "cat"}[item.text] for item in first]
    with chat_server(lambda seen: {"answer": right[which(seen)]}) as mock:
        flags = ["--first", checkpoint("tiny_vit"), "--endpoint", mock.url, "-m", MODEL, "--target-agreement", 0.9]
        assert "has no label 'ox'" in run(tmp_path, *flags, "--choices", "cat,ox", ok=False)
        run(tmp_path, *flags, "-p", "Which pet?", "--choices", "cat,dog", count=40)
    rows = answers(tmp_path)
    assert [row["answer"] for row in rows] == right
    assert [row["answered_by"] for row in rows] == ["first" if item.confidence >= least else "second" for item in first]


def test_a_filter_as_the_first_model_needs_several_labels_of_the_second(tmp_path):
    with chat_server(lambda _: {"answer": []}) as mock:
        flags = ["--first", checkpoint("tiny_vit_filter"), "--endpoint", mock.url, "-m", MODEL, "--choices", "unsafe"]
        assert "Set multiLabel (--multi-label) for the second" in run(tmp_path, *flags, ok=False)
        run(tmp_path, *flags, "--multi-label")
    assert [(row["labels"], row["answered_by"]) for row in answers(tmp_path)] == [([], "second")] * 6


def test_a_corrected_csv_as_labels_does_not_list_every_score_as_a_column(tmp_path):
    run(tmp_path, "-m", checkpoint("tiny_vit"), "-o", output := tmp_path / "a.csv", count=1)
    assert "not compared: confidence, scores, finish_reason" in invoke("evaluate", output, "--labels", output)


def test_two_classifiers_make_a_cascade_without_choices(tmp_path):
    run(tmp_path, "--first", checkpoint("tiny_vit"), "-m", checkpoint("tiny_vit"), "--target-agreement", 0.5)
    assert [(row["answer"], row["answered_by"]) for row in answers(tmp_path)] == [(one.text, "first") for one in own()]


def test_a_csv_keeps_the_best_scores_that_fit_in_a_spreadsheets_cell(tmp_path):
    names = {at: f"{at}" * 12_000 for at in range(4)}
    run(
        tmp_path, "-m", edited_checkpoint("tiny_vit", tmp_path / "m", id2label=names), "-o", tmp_path / "a.csv", count=1
    )
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert list(json.loads(row["scores"]).values()) == pytest.approx(sorted(own(1)[0].scores.values())[:1:-1])
