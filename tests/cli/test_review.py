"""Sampling a job, and evaluating it. tests/review has the page's tests."""

import json
import re

import pandas as pd
import pytest

from tests.cli.helpers import MODEL, SHORT, invoke, lines, written
from tests.spark.helpers import images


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
