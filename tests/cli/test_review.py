"""Sampling a job, and evaluating it. tests/review has the page's tests."""

import json
import re
import shutil

import pandas as pd
import pytest

from tests.cli.helpers import MODEL, SHORT, invoke, lines, written
from tests.mock_server import MODEL as SERVED
from tests.mock_server import chat_server
from tests.spark.helpers import images
from tests.support import checkpoint


@pytest.mark.only_on(4)
def test_a_sample_estimates_the_job_and_is_kept(tmp_path, mode):
    pd.DataFrame({"content": images(1) * 30}).to_parquet(tmp_path / "in.parquet")
    flags = ["run", tmp_path / "in.parquet", *SHORT, *mode, "-o", tmp_path / "out"]
    said = invoke(*flags, "--sample", 6)
    sample = {row["row_id"]: row for row in written(tmp_path / "out", "row_id")}
    assert len(sample) == 6 and max(int(re.search(r"\d+$", key)[0]) for key in sample) > 10
    assert "24 row(s) in" in invoke(*flags, "--resume")
    rows = written(tmp_path / "out", "row_id")
    assert (len(rows), [row for row in rows if row["row_id"] in sample]) == (30, list(sample.values()))
    tokens = [sum(row[name] for row in rows) for name in ("prompt_tokens", "output_tokens")]
    assert "tokens: {:,} in prompts, {:,} in answers".format(*tokens) in said
    assert "errors: 0 rows (95% interval 0 to 12)" in said


def test_a_list_with_its_labels_is_run_and_evaluated(tmp_path):
    (tmp_path / "a.png").write_bytes(images(1)[0])
    (tmp_path / "list.csv").write_text("path,label,labels\na.png,cat,mine\n")
    (tmp_path / "tags.json").write_text('{"cat": "a pet", "dog": ""}')
    flags = ["--choices", tmp_path / "tags.json", "--multi-label", *MODEL, "--no-spark"]
    invoke("run", tmp_path / "list.csv", *flags, "-o", tmp_path / "out.jsonl")
    (row,) = lines(tmp_path / "out.jsonl")
    assert (row["labels"], row["sparkvlm_labels"]) == ("mine", json.loads(row["answer"]))
    for label, right in (row["sparkvlm_labels"], 1), (["fish"], 0):
        (tmp_path / "labels.jsonl").write_text(json.dumps({"path": "a.png", "label": label}))
        said = invoke("evaluate", tmp_path / "out.jsonl", "--labels", tmp_path / "labels.jsonl", "--json")
        assert json.loads(said)["scores"]["answer"]["right"] == right


BILL = {"shop": "=1+1", "code": "007", "total": "-9.50", "count": 2, "paid": True, "day": "2018-04-03", "tags": ["a"]}
SCHEMA = "shop STRING, code STRING, total DECIMAL(9,2), count INT, paid BOOLEAN, day DATE, tags ARRAY<STRING>"
RIGHT = {**BILL, "total": "-9.5", "count": "2", "paid": "yes", "day": "3 April 2018", "tags": "a"}
WRONG = {"shop": "2", "code": "7", "total": "9.5", "count": "3", "paid": "no", "day": "4 March 2018", "tags": "b"}


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["schema", "questions", "choices", "tags"])
def test_an_exported_csv_is_evaluated_without_its_parts(tmp_path, asked):
    for at, data in enumerate([*images(2), b"<html>"]):
        (tmp_path / f"{at}.png").write_bytes(data)
    with chat_server(lambda _: BILL) as mock:
        served, choices = ["--endpoint", mock.url, "-m", SERVED], ["-m", checkpoint("tiny_siglip"), "--choices=-a,=b"]
        flags = {
            "schema": [*served, "--schema", SCHEMA],
            "questions": [*served, "--questions", json.dumps({"bill": {"prompt": "Read.", "output_schema": SCHEMA}})],
            "choices": choices,
            "tags": [*choices, "--multi-label"],
        }
        invoke("run", tmp_path / "*.png", *flags[asked], "--no-spark", "-o", out := tmp_path / "out.csv")
    cells = [RIGHT, WRONG, RIGHT]
    if asked in ("choices", "tags"):
        first, second, _ = (row["answer"] for row in written(f"{out}.parts"))
        cells = [{"label": first}, {"label": '["c"]' if asked == "tags" else {"-a": "=b"}.get(second, "-a")}]
        cells.append(cells[0])
    labels = tmp_path / "labels.jsonl"
    labels.write_text("".join(json.dumps({"path": f"{at}.png", **row}) + "\n" for at, row in enumerate(cells)))
    with_parts = json.loads(invoke("evaluate", out, "--labels", labels, "--json"))
    shutil.rmtree(f"{out}.parts")
    alone = json.loads(invoke("evaluate", out, "--labels", labels, "--json"))
    assert [(score["right"], score["rows"]) for score in alone["scores"].values()] == [(1, 3)] * len(cells[0])
    assert [item["curve"] for item in alone["scores"].values()] == [s["curve"] for s in with_parts["scores"].values()]
    assert "could not be read" not in invoke("report", out)
    out.write_text("path;answer\n0.png;a\n")
    assert "as `sparkvlm run` wrote it" in invoke("evaluate", out, "--labels", labels, ok=False)


def test_a_report_replaces_only_its_own_outputs_page(tmp_path):
    for name in "out.jsonl", "out.json":
        (tmp_path / name).write_text(json.dumps({"path": "a.png", "answer": name}))
    invoke("report", tmp_path / "out.jsonl")
    invoke("report", tmp_path / "out.jsonl")
    assert "is the page of another output" in invoke("report", tmp_path / "out.json", ok=False)
    page = tmp_path / "out.html"
    assert "<title>out.jsonl<" in page.read_text(encoding="utf-8")
    invoke("report", tmp_path / "out.json", "--overwrite")
    assert "<title>out.json<" in page.read_text(encoding="utf-8")
    page.write_text("<html>Mine</html>")
    assert "exists already" in invoke("report", tmp_path / "out.json", ok=False)


def test_a_sample_is_drawn_from_the_whole_table_and_never_from_its_least_confident_rows(tmp_path):
    def page(*flags):
        invoke("report", tmp_path / "out.parquet", "--max-rows", 100, *flags)
        text = (tmp_path / "out.html").read_text(encoding="utf-8")
        return re.findall(r'<option value="(unsure|random|teach)"', text), re.findall(r'"answer">(\d+)<', text)

    rows = [{"path": f"{at}.png", "answer": str(at), "confidence": at / 1000} for at in range(1000)]
    pd.DataFrame(rows).to_parquet(tmp_path / "out.parquet")
    assert page() == (["unsure"], list(map(str, range(100))))
    orders, sample = page("--order", "random")
    assert orders == ["random", "unsure", "teach"] and 400 < sum(map(int, sample)) / 100 < 600
    pd.DataFrame(rows[::-1]).assign(confidence=0.5).to_parquet(tmp_path / "out.parquet")
    assert page("--order", "random")[1] == sample


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--ocr", "tesseract"], "is for the output of `extract`"),
        (["--schema", "total INT"], "has no field 'total'"),
        (["--date-order", "dmy"], "says how to read --labels"),
    ],
)
def test_a_flag_that_would_change_nothing_on_the_page_is_refused(tmp_path, flags, said):
    (tmp_path / "out.jsonl").write_text('{"path": "a.png", "answer": "a"}')
    assert said in invoke("report", tmp_path / "out.jsonl", *flags, ok=False)
