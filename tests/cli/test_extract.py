import json

import pytest

from tests.cli.helpers import invoke, lines
from tests.invoices import TUNED, invoice
from tests.mock_server import MODEL, chat_server
from tests.support import ROOT

SCHEMA = ["--schema", "invoice_number STRING, total DECIMAL(12,2)"]
INVOICES, LABELS = ROOT / "examples/invoices", ROOT / "examples/invoices.labels.jsonl"


def test_a_document_is_one_row_and_pages_keep_their_numbers(tmp_path, mode):
    data, wanted = invoice(TUNED["harbour"], lines=45)
    (tmp_path / "a.pdf").write_bytes(data)
    flags = ["--ocr", "none", "--page-range", "1,3", "--check", "total < 1", *mode]
    invoke("extract", tmp_path / "a.pdf", *SCHEMA, *flags, "-o", tmp_path / "out.jsonl")
    (row,) = lines(tmp_path / "out.jsonl")
    assert (row["invoice_number"], row["total"]) == (wanted["invoice_number"], wanted["total"])
    assert (row["field_source"]["total"]["page"], row["failed_checks"], row["accepted"]) == (3, ["total < 1"], False)
    invoke("report", tmp_path / "out.jsonl")
    assert "failed_check" in (tmp_path / "out.html").read_text(encoding="utf-8").replace("failed_checks", "")


@pytest.mark.slow
def test_what_is_learnt_is_used_by_extract_and_as_a_cascades_first_model(tmp_path):
    pytest.importorskip("sklearn")
    (folder := tmp_path / "in").mkdir()
    totals = {}
    for seed in range(30):
        data, wanted = invoice(TUNED["harbour"], seed)
        (folder / f"{seed}.pdf").write_bytes(data)
        totals[wanted["invoice_number"]] = wanted["total"]
        with open(tmp_path / "labels.jsonl", "a") as labels:
            print(json.dumps({"path": f"{seed}.pdf", **wanted}), file=labels)
    learning = ["learn", folder, *SCHEMA, "--labels", labels.name, "--ocr", "none", "-o", tmp_path / "learnt"]
    assert "A row is accepted" in invoke(*learning, "--target-accuracy", 0.5)
    assert "--overwrite" in invoke(*learning, ok=False)
    using = [INVOICES / "harbour_0[123].pdf", "--no-spark", "-o", tmp_path / "out.jsonl", "--overwrite"]
    invoke("extract", *using, "-m", tmp_path / "learnt")
    assert [row["accepted"] for row in lines(tmp_path / "out.jsonl")] == [True] * 3
    assert "total: 3 of 3 right" in invoke("evaluate", tmp_path / "out.jsonl", "--labels", LABELS)
    assert "another output_schema" in invoke(
        "extract", *using, "-m", tmp_path / "learnt", "--schema", "a INT", ok=False
    )
    with chat_server(lambda _: {"invoice_number": "X", "total": "1.00"}) as mock:
        said = invoke(
            "run",
            *using,
            *SCHEMA,
            "--pages",
            "together",
            "--first",
            tmp_path / "learnt",
            "--endpoint",
            mock.url,
            "-m",
            MODEL,
        )
    assert "Every row goes to the second model" in said


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "needs a schema"),
        ([*SCHEMA, "--check", "totl > 0"], "none of the fields"),
        ([*SCHEMA, "--request-budget", 5], "is for an endpoint"),
        ([*SCHEMA, "--endpoint", "http://localhost:1/v1"], "needs -m"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, flags, said):
    assert said in invoke("extract", INVOICES, "--ocr", "none", "-o", tmp_path / "out.jsonl", *flags, ok=False)
