"""What the command says and compares for a schema's fields."""

import json
import shutil

import pytest

from tests.cli.helpers import SHORT, invoke, lines
from tests.support import DATA, EXAMPLES, picture

PDF = EXAMPLES.parent / "documents" / "harbour.pdf"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "asks", "hints"),
    [
        (PDF, ["--schema", "paid BOOLEAN", "--schema-mode", "fields"], 1),
        (DATA / "page_1.png", ["--schema", "paid BOOLEAN", "--schema-mode", "fields"], 1),
        (EXAMPLES / "chelsea.png", ["--schema", "paid BOOLEAN", "--schema-mode", "fields"], 0),
        (DATA / "page_1.png", [], 0),
    ],
)
def test_extract_is_suggested_once_for_documents(tmp_path, file, asks, hints):
    (tmp_path / "in").mkdir()
    for name in "ab":
        shutil.copy(file, tmp_path / "in" / f"{name}{file.suffix}")
    said = invoke("run", tmp_path / "in", *SHORT, *asks, "--no-spark", "-o", tmp_path / "out.jsonl")
    assert said.count("sparkvlm extract") == hints


@pytest.mark.slow
def test_a_list_finds_files_in_either_normal_form(tmp_path):
    (folder := tmp_path / "re\u0301c").mkdir()
    picture().save(folder / "caf\u00e9.png")
    (tmp_path / "list.csv").write_text("path\nr\u00e9c/cafe\u0301.png\n", encoding="utf-8")
    invoke("run", tmp_path / "list.csv", *SHORT, "--no-spark", "-o", tmp_path / "out.jsonl")
    assert [row["error"] for row in lines(tmp_path / "out.jsonl")] == [None]


def test_evaluate_compares_loosely_and_by_line(tmp_path):
    for name, key, shop in (("out", "answer", "Tea & Co."), ("labels", "label", "tea co")):
        row = {"path": "a.png", key: [{"name": shop}, {"name": name}]}
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row), encoding="utf-8")
    said = invoke("evaluate", tmp_path / "out.jsonl", "--labels", tmp_path / "labels.jsonl", "--loose-text", "--json")
    counts = {"labelled": 2, "answered": 2, "right": 1, "right_by_column": {"name": 1}}
    assert json.loads(said)["scores"]["answer"]["line_items"] == counts
