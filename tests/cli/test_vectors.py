"""`sparkvlm duplicates` and `sparkvlm search`."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from PIL import Image

from sparkvlm.jobs.vectors.stored import StoredVectors
from tests.cli.helpers import invoke, lines, written
from tests.parsed_pages import failed, manual, write_pages
from tests.support import DINOV2, ROOT, SIGLIP, checkpoint, encoded, picture, tiny

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """Three pictures, a larger file of the first one's pixels, and a damaged file."""
    folder = tmp_path_factory.mktemp("vectors")
    (photos := folder / "photos").mkdir()
    for seed, colour in enumerate(["red", "green", "blue"]):
        image = Image.blend(picture(seed), Image.new("RGB", (60, 40), colour), 0.8)
        image.save(photos / f"{colour}.png")
    Image.open(photos / "red.png").save(photos / "red, large.bmp")
    (photos / "broken.png").write_bytes(encoded(picture())[:40])
    model = ["-m", checkpoint("tiny_clip"), "--precision", "fp32"]
    invoke("embed", photos, "-o", folder / "vectors.csv", *model, "--no-spark")
    return folder


def table_at(path, /, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def test_every_row_is_written_and_the_largest_file_is_kept(embedded, tmp_path):
    said = invoke("duplicates", embedded / "vectors.csv", "-o", tmp_path / "groups.jsonl", "--threshold", 1)
    assert "1 of 5 row(s) are duplicates, in 1 group(s)" in said and "1 row(s) have no vector" in said
    rows = lines(tmp_path / "groups.jsonl")
    assert [(row["path"].rpartition("/")[2], row["keep"], row["group_size"], row["similarity"]) for row in rows] == [
        ("red, large.bmp", True, 2, 1),
        ("red.png", False, 2, pytest.approx(1)),
        ("blue.png", True, 1, 1),
        ("broken.png", True, 1, None),
        ("green.png", True, 1, 1),
    ]
    assert rows[0]["duplicate_group"] == rows[1]["duplicate_group"] and rows[3]["error"] and "embedding" not in rows[0]


def test_the_default_threshold_is_that_of_the_recorded_model(embedded, monkeypatch):
    monkeypatch.setattr("sparkvlm.jobs.vectors.documents._LEAD_BY_TEXTS", 2)  # random weights know no documents
    for threshold, count in (1, 1), (0.01, 3):
        monkeypatch.setattr("sparkvlm.jobs.vectors.model.THRESHOLDS", {"clip": threshold})
        assert f"{count} of 5 row(s)" in invoke("duplicates", embedded / "vectors.csv", "--margin", 1)


def test_search_ranks_by_the_recorded_models_vector(embedded, tmp_path):
    invoke("search", embedded / "vectors.csv", "a cat", "-k", 3, "-o", tmp_path / "found.parquet")
    (query,) = tiny("tiny_clip").embed(["a cat"])
    rows = [row for row in written(embedded / "vectors.csv.parts") if not row["error"]]
    right = sorted((np.dot(row["embedding"], query.embedding) for row in rows), reverse=True)[:3]
    assert pd.read_parquet(tmp_path / "found.parquet")["similarity"].tolist() == pytest.approx(right, abs=1e-5)
    said = invoke("search", embedded / "vectors.csv", "--image", embedded / "photos/blue.png").splitlines()
    assert len(said) == 4 and said[0].startswith("1.000") and "blue.png" in said[0]


def test_chunks_are_searched_with_the_query_prefix_and_grouped_by_their_number(tmp_path):
    model = shutil.copytree(checkpoint("tiny_bert"), tmp_path / "e5-small-v2")
    (model / "config_sentence_transformers.json").write_text('{"prompts": {"query": "q: ", "document": "d: "}}')
    pages = write_pages(tmp_path / "pages.parquet", [*manual([1, 2]), failed(3), *manual([2], "b.pdf")])
    invoke("chunk", pages, "-o", chunks := tmp_path / "chunks", "--embed", model, "--no-spark")
    said = invoke("search", chunks, "fuel", "-k", 1, "-o", tmp_path / "found.jsonl")
    (query,) = tiny("tiny_bert").embed(["fuel"], text_prefix="q: ")
    right = max(np.dot(row["embedding"], query.embedding) for row in written(chunks) if not row["error"])
    (row,) = lines(tmp_path / "found.jsonl")
    assert row["similarity"] == pytest.approx(right, abs=1e-5) and row["text"][:40] in said
    assert "embeds only texts" in invoke("search", chunks, "--image", ROOT / "examples/images/rocket.jpg", ok=False)
    assert "no default threshold" in invoke("duplicates", chunks, ok=False)
    assert "Keep a.pdf, page 2\n  1.000  b.pdf, page 1" in invoke("duplicates", chunks, "--threshold", 1)


@pytest.mark.parametrize("rank", [["9", "", " 10"], [9, None, 10], pd.to_datetime(["2020-01-01", None, "2021-01-01"])])
def test_prefer_takes_numbers_as_text_too_and_a_cell_stays_text(tmp_path, rank):
    table = table_at(tmp_path / "t.parquet", sku=["a", "b", "=c"], rank=rank, v=[[1.0, 0.0]] * 3)
    invoke("duplicates", table, "--key", "SKU", "--prefer", "rank", "--threshold", 0.9, "-o", tmp_path / "out.csv")
    found = pd.read_csv(tmp_path / "out.csv")
    assert found["duplicate_group"].tolist() == ["'=c"] * 3 and found["keep"].tolist() == [True, False, False]


@pytest.mark.parametrize("vectors", [[], [None, []]])
def test_a_table_with_no_vector_keeps_its_rows(tmp_path, vectors):
    paths, cells = pa.array(["a", "b"][: len(vectors)], pa.string()), pa.array(vectors, pa.list_(pa.float32()))
    table = table_at(tmp_path / "t.parquet", path=paths, embedding=cells)
    assert f"0 of {len(vectors)} row(s)" in invoke("duplicates", table)
    assert "has a vector" in invoke("search", table, "a cat", ok=False)


def test_what_cannot_be_done_is_refused(embedded, tmp_path, monkeypatch):
    ours, same = embedded / "vectors.csv", ["--threshold", 1]
    plain = table_at(tmp_path / "plain.parquet", sku=["a", "a"], n=[1, 2], v=[[1.0, 0.0]] * 2)
    write_deltalake(tmp_path / "delta", pq.read_table(plain))
    for message, arguments in {
        "another model or revision": ["search", ours, "a cat", "-m", checkpoint("tiny_siglip")],
        "gives no vectors": ["search", ours, "a cat", "-m", checkpoint("qwen2vl")],
        "either a text or an image": ["search", ours],
        "The text is empty": ["search", ours, " "],
        "Pass it with --image": ["search", ours, embedded / "photos/blue.png"],
        "The query got no vector": ["search", ours, "--image", embedded / "photos/broken.png"],
        "does not say which model": ["search", plain, "a cat"],
        "vectors have 2 numbers": ["search", plain, "a cat", "-m", checkpoint("tiny_clip")],
        "Pass one of the two": ["duplicates", ours, *same, "-m", checkpoint("tiny_clip")],
        "what its key is": ["duplicates", plain, *same],
        "Several rows have the key (sku) = 'a'": ["duplicates", plain, *same, "--key", "sku"],
        "does not hold numbers": ["duplicates", plain, *same, "--key", "n", "--prefer", "sku"],
        "no column of vectors": ["duplicates", table_at(tmp_path / "none.parquet", n=[1])],
        "several columns": ["duplicates", table_at(tmp_path / "two.parquet", a=[[1.0]], b=[[1.0]])],
        "needs a column 'Keep'": ["duplicates", table_at(tmp_path / "keep.parquet", a=[[1.0]], Keep=[1])],
        "no Parquet table": ["duplicates", embedded / "photos"],
        "delta format": ["duplicates", tmp_path / "delta"],
        "exists already": ["duplicates", ours, "-o", plain],
        "is the input": ["duplicates", plain, "-o", plain, "--overwrite"],
        "is inside it": ["duplicates", ours, "-o", f"{ours}.parts/groups.csv"],
        "a job's output": ["duplicates", plain, "-o", ours, "--overwrite"],
    }.items():
        assert message.lower() in invoke(*arguments, ok=False).lower(), arguments
    monkeypatch.setattr("sparkvlm.core.hardware.free_memory", lambda: 100)
    assert "GB is free" in invoke("duplicates", ours, ok=False)
    monkeypatch.undo()
    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path / "empty"))
    assert "made by checkpoint, which was not found" in invoke("search", ours, "a cat", ok=False)
    assert "red.png" in invoke("search", ours, "a cat", "-m", checkpoint("tiny_clip"))


@pytest.mark.only_on(4)
@pytest.mark.parametrize(
    "model", [pytest.param(name, marks=pytest.mark.real_weights(name)) for name in (SIGLIP, DINOV2)]
)
def test_real_copies_are_grouped_at_the_defaults(tmp_path, model):
    (photos := tmp_path / "photos").mkdir()
    for path in (ROOT / "examples/images").iterdir():
        (photo := Image.open(path).convert("RGB")).save(photos / f"{path.stem}.png")
        photo.crop((10, 10, *photo.size)).reduce(2).save(photos / f"{path.stem}.jpg", quality=70)
    for name, number in ("a", 1), ("a copy", 1), ("b", 2), ("c", 3):  # three invoices of one firm
        shutil.copy(ROOT / f"examples/invoices/studio_0{number}.pdf", photos / f"{name}.pdf")
    invoke("embed", photos, "-o", tmp_path / "vectors", "-m", model, "--no-spark")
    assert "4 row(s) look like documents" in invoke("duplicates", tmp_path / "vectors", "-o", tmp_path / "groups.jsonl")
    rows, invoices = (
        [row for row in lines(tmp_path / "groups.jsonl") if row["is_document"] is it] for it in (False, True)
    )
    assert [row["path"].rpartition("/")[2] for row in invoices if row["keep"]] == ["a.pdf", "b.pdf", "c.pdf"]
    assert len(rows) == 8 and all(row["duplicate_group"].startswith(row["path"][:-3] + "png") for row in rows)
    if model == SIGLIP:
        assert "coffee." in invoke("search", tmp_path / "vectors", "something hot to drink", "-k", 1)
    else:
        assert "embeds only images" in invoke("search", tmp_path / "vectors", "a cat", ok=False)


@pytest.mark.parametrize(
    "cells",
    [
        ["9", " 10", " "],
        ["false", "True", None],
        ["2018-12-25", "2019-01-02 08:00", ""],
        ["2019-01-02T09:00:00+02:00", "2019-01-02T08:00:00Z", None],
    ],
)
def test_a_preference_that_a_list_gave_as_text_is_read_by_its_type(tmp_path, cells):
    source = table_at(tmp_path / "in.parquet", path=["a", "b", "c"], embedding=[[1.0, 0.0]] * 3, rank=cells)
    assert invoke("duplicates", source, "--threshold", 1, "--prefer", "rank").startswith("Keep b")
    assert "no column ''" in invoke("duplicates", source, "--threshold", 1, "--prefer", "", ok=False)


def test_a_search_says_that_its_text_was_cut(embedded):
    with pytest.warns(UserWarning, match="only its start"):
        StoredVectors(str(embedded / "vectors.csv.parts"), None).search("a cat " * 200, None, 1, None)
