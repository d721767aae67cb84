"""`sparkvlm run` with an endpoint, and with a cascade."""

import pandas as pd
import pytest
from PIL import Image

from tests.cli.helpers import invoke, lines
from tests.mock_server import MODEL, chat_server, error, is_warm, tinted
from tests.support import checkpoint, document

FIRST = ["--first", checkpoint("tiny_clip"), "--precision", "fp32", "--target-agreement", 0.8]


def asking(tmp_path, mock, count):
    (tmp_path / "in").mkdir(exist_ok=True)
    for at, data in enumerate(tinted(count)):
        (tmp_path / "in" / f"{at:02}.png").write_bytes(data)
    question = ["-p", "Is it warm?", "--choices", "yes,no"]
    return ["run", tmp_path / "in", "-o", tmp_path / "out.jsonl", "--endpoint", mock.url, "-m", MODEL, *question]


@pytest.mark.parametrize("mode", [pytest.param("spark", marks=pytest.mark.only_on(4)), "in_process"], indirect=True)
def test_a_sample_a_budget_and_a_resume(tmp_path, mode):
    with chat_server(is_warm) as mock:
        flags = [*asking(tmp_path, mock, 16), *mode]
        assert "at the endpoint: 16 requests, 1,760 tokens" in invoke(*flags, "--sample", 2)
        stopped = invoke(*flags, "--resume", "--token-budget", 700, ok=False)
        assert "The budget is spent, after 6 requests and 660 tokens" in stopped and "of 8 rows" in stopped
        assert "with 8 request(s) for 880 tokens" in invoke(*flags, "--resume")
    assert [row["answer"] for row in lines(tmp_path / "out.jsonl")] == ["yes", "no"] * 8 and len(mock.seen) == 16


def test_an_outage_stops_the_job_and_a_resume_answers_its_rows(tmp_path):
    with chat_server(lambda _: error(503)) as mock:
        flags = ["--no-spark", "--request-retries", 0]
        assert "24 of 24 rows failed" in invoke(*asking(tmp_path, mock, 24), *flags, ok=False)
    with chat_server(is_warm) as mock:
        invoke(*asking(tmp_path, mock, 24), *flags, "--resume")
    assert [row["answer"] for row in lines(tmp_path / "out.jsonl")] == ["yes", "no"] * 12


@pytest.mark.parametrize("mode", [pytest.param("spark", marks=pytest.mark.only_on(4)), "in_process"], indirect=True)
def test_a_cascade_is_fitted_once(tmp_path, mode):
    with chat_server(is_warm) as mock:
        flags = [*asking(tmp_path, mock, 50), *FIRST, "--fit-rows", 40, *mode]
        page, *more = (Image.open(tmp_path / "in" / f"0{at}.png") for at in range(3))
        page.save(tmp_path / "in" / "pages.pdf", save_all=True, append_images=more, resolution=150)
        said = invoke(*flags)
        assert "A head on the first model's vectors" in said and "The first model answered 53 row(s)" in said
        (tmp_path / "in" / "50.png").write_bytes(tinted(1, 50)[0])
        assert "1 row(s) in" in invoke(*flags, "--resume") and len(mock.seen) == 40
        assert "differ from this run" in invoke(*flags, "--resume", "--target-agreement", 0.7, ok=False)
        assert len(mock.seen) == 40
    rows = lines(tmp_path / "out.jsonl")[:51]
    assert [(row["answer"], row["answered_by"]) for row in rows] == ([("yes", "first"), ("no", "first")] * 26)[:51]


@pytest.mark.only_on(3)
def test_a_cascade_samples_pages_as_rows(tmp_path):
    """The document is one of eleven files, and four fifths of the rows."""
    with chat_server(is_warm) as mock:
        flags = [*asking(tmp_path, mock, 10), *FIRST, "--fit-rows", 20, "--no-spark", "--resolution", 72]
        (tmp_path / "in" / "long.pdf").write_bytes(document(40))
        assert "takes 20 requests, more than the budget" in invoke(*flags, "--request-budget", 19, ok=False)
        invoke(*flags)
    greys = {image.getpixel((0, 0)) for seen in mock.seen[:20] for image in seen.images if image.size == (72, 36)}
    assert len(greys) >= 10


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["-m", "mick"], "has no model 'mick'. It has: mock."),
        (["--precision", "fp32"], "--precision is for a local model"),
        (["--image-detail", "low"], "takes no image_detail"),
        (["--target-agreement", 0.9], "is for a cascade"),
        (["--extra-body", "{top_k}"], "--extra-body is neither JSON"),
        (["--api-key-env", "NOT_SET"], "NOT_SET is empty or unset"),
        ([*FIRST, "--max-image-tokens", 9], "takes no max_image_tokens"),
    ],
)
def test_flags_that_cannot_hold(tmp_path, more, words):
    with chat_server() as mock:
        assert words in invoke(*asking(tmp_path, mock, 1), "--no-spark", *more, ok=False)
    assert not any(seen.images for seen in mock.seen) and not (tmp_path / "out.jsonl.parts").exists()


@pytest.mark.only_on(3)
def test_a_cascade_on_a_parquet_table(tmp_path):
    pd.DataFrame({"content": tinted(16)}).to_parquet(tmp_path / "t.parquet")
    with chat_server(is_warm) as mock:
        invoke("run", tmp_path / "t.parquet", *asking(tmp_path, mock, 0)[2:], *FIRST, "--no-spark")
    assert sorted(row["answer"] for row in lines(tmp_path / "out.jsonl")) == ["no"] * 8 + ["yes"] * 8
