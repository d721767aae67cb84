"""Sampling a job, evaluating it, and correcting it in a browser."""

import contextlib
import datetime
import json
import os
import re
import shutil

import pandas as pd
import pytest

import sparkvlm
from tests.cli.helpers import MODEL, SHORT, invoke, lines, written
from tests.spark.helpers import images
from tests.support import encoded, picture

MARKUP = "</div>'\"><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"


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


@contextlib.contextmanager
def opened(path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        assert not os.environ.get("CI"), "CI installs Chromium"
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=browser).new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(path.as_uri())
        yield page
        assert (faults, page.title()) == ([], "out.parquet")


@pytest.mark.slow
def test_paging_search_and_errors_in_a_browser(tmp_path):
    blank = {"answer": None, "logprob": None, "error": None, "error_kind": None}
    rows = [{**blank, "path": f"{at}.png", "answer": f"row {at}", "logprob": -at / 1e4} for at in range(10_000)]
    rows[-1]["answer"] = MARKUP
    rows += [{**blank, "path": "b", "error": "Gone", "error_kind": kind} for kind in ("timeout", *["html_page"] * 2)]
    pd.DataFrame(rows).to_parquet(tmp_path / "out.parquet")
    invoke("report", tmp_path / "out.parquet")
    with opened(tmp_path / "out.html") as page:
        shown = page.locator(".entry:not([hidden]) .answer")
        assert (shown.count(), shown.all_text_contents()[:2]) == (100, [MARKUP, "row 9998"])
        page.click("#next")
        assert shown.first.text_content() == "row 9899"
        page.fill("#search", "ROW 1234")
        assert shown.all_text_contents() == ["row 1234"]
        page.fill("#search", "")
        page.click("text=html_page: 2")
        assert page.locator(".entry:not([hidden]) .fault").all_text_contents() == ["Gone"] * 2


@pytest.mark.slow
def test_from_a_correction_in_a_browser_through_to_evaluate(tmp_path):
    def row(at, kind, other):
        (tmp_path / f"{at}.png").write_bytes(encoded(picture(size=(900, 1400))))
        return {
            "path": str(tmp_path / f"{at}.png"),
            "kind": kind,
            "kind_confidence": 0.6 + at / 10,
            "kind_scores": {kind: 0.6, other: 0.4},
            "bill": {"total": 1.5 + at, "day": datetime.date(2018, 4, 3)},
            "bill_confidence": 0.9,
        }

    rows = [row(0, "taxi", MARKUP), row(1, "taxi", MARKUP), row(2, MARKUP, "taxi"), row(3, "taxi", MARKUP)]
    pd.DataFrame(rows).to_parquet(out := tmp_path / "out.parquet")
    invoke("report", out)
    with opened(tmp_path / "out.html") as page:
        keys, current = page.keyboard, page.locator(".current")
        assert current.locator(".answer").all_text_contents() == ["taxi", "1.5", "2018-04-03"]
        keys.press("z")
        page.wait_for_function("() => document.querySelector('#zoom img').naturalHeight === 1400")
        for key in "a", "c", "Tab", "Control+a":
            keys.press(key)
        keys.type("7,25\n")  # refused, so the row stays open
        keys.press("Control+a")
        keys.type("7.25\n2auk")  # row 2 gets its second choice; row 3 is accepted, and that is undone
        page.reload()
        states = page.locator(".entry").evaluate_all("rows => rows.map(row => row.dataset.state ?? '')")
        assert states == ["accepted", "corrected", "corrected", ""]
        assert page.locator(".correction").all_text_contents() == ["7.25", "taxi"]
        page.select_option("#label", f"kind: {MARKUP}")
        assert page.locator(".entry:not([hidden]) .name").all_text_contents() == [str(tmp_path / "2.png")]
        with page.expect_download() as download:
            page.click("#export")
        download.value.save_as(labels := tmp_path / download.value.suggested_filename)
    found = sparkvlm.evaluate(out, labels)
    assert {name: score.right for name, score in found.scores.items()} == {"kind": 2, "bill.total": 2, "bill.day": 3}
    assert "bill.total: 2 of 3 right" in invoke("evaluate", out, "--labels", labels)
    invoke("report", out, "--labels", labels)
    with opened(tmp_path / "out.html") as page:
        points = page.locator(".score").first.locator("circle title").all_text_contents()
        assert (len(points), points[-1]) == (3, "above 0.600: 100% of rows, 67% right")
        page.select_option("#problem", "wrong")
        assert page.locator(".entry:not([hidden]) .fault").all_text_contents() == ["labelled 7.25", "labelled taxi"]
