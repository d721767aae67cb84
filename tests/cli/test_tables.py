"""Tables as Hugging Face's datasets, pandas and Windows write them."""

import hashlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkvlm
from sparkvlm.jobs.inputs.kinds import table_of
from sparkvlm.review.entries import Entry
from tests.cli.helpers import SHORT, answer, invoke, written
from tests.spark.helpers import assembler, expected, generated, images, run, stage, texts
from tests.support import encoded, one, picture, shared, tiny

FILES = images(3)
STRUCT = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def stored(data=None, path=None):
    return {"bytes": data, "path": path}


def together(*files, prompt=None):
    return one(tiny("qwen2vl"), sparkvlm.Request(prompt, list(files)), max_new_tokens=6).text


def outcomes(path):
    return [row["answer"] or row["error_kind"] for row in written(path, "row_id")]


def test_structs_in_the_function_and_the_assembler(spark, tmp_path):
    (tmp_path / "b.png").write_bytes(FILES[1])
    cells = [stored(FILES[0], "a.png"), stored(path="b.png"), stored(path="../c.png"), stored(), None]
    rows = [(at, cell, [cells[0], cell], "What?") for at, cell in enumerate(cells)]
    struct = "struct<bytes: binary, path: string>"
    df = spark.createDataFrame(rows, f"id int, one {struct}, both array<{struct}>, text string")
    errors = ["not_allowed", "missing_image", "missing_image"]
    right = {
        "one": [*expected(FILES[:2]), *errors],
        "both": [*(together(FILES[0], data, prompt="What?") for data in FILES[:2]), *errors],
    }
    for name, answers in right.items():
        called = df.select("id", generated(name, allowed_roots=[str(tmp_path)]).alias("said")).orderBy("id").collect()
        assert [row.said.error_kind or row.said.answer for row in called] == answers
        staged = run(df, assembler(inputCol=name, allowedRoots=str(tmp_path)), stage())
        assert texts(staged[:2]) + [row.answer[0].metadata["error_kind"] for row in staged[2:]] == answers
        assert [image.origin for image in staged[1].input] == ["a.png", "b.png"][name == "one" :]


def test_a_struct_without_spark():
    assert together(stored(FILES[0], "a.png")) == together(FILES[0])
    refused = one(tiny("qwen2vl"), sparkvlm.Request(None, [{"src": "a.png"}]))
    assert (refused.error_kind, "not src" in refused.error) == ("bad_source", True)
    entry = Entry.of({"images": [stored(FILES[0], "a.png")], "answer": "a"})
    assert (entry.image, entry.name, entry.details) == (FILES[0], "a.png", {})


@pytest.mark.only_on(3)
def test_structs_and_lists_in_the_command(mode, tmp_path):
    (tmp_path / "b.png").write_bytes(FILES[1])
    cells = [stored(FILES[0], "a.png"), stored(path="b.png"), None]
    columns = {"image": pa.array(cells, STRUCT), "images": pa.array([cells[:2], [], cells[:1]], pa.list_(STRUCT))}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    flags = ["run", tmp_path / "t.parquet", *SHORT, *mode, "--resume", "-o"]
    invoke(*flags, tmp_path / "one")
    assert outcomes(tmp_path / "one") == [answer(FILES[0]), answer(FILES[1]), "missing_image"]
    assert [row["path"] for row in written(tmp_path / "one", "row_id")] == ["a.png", "b.png", None]
    assert "could not be read" not in invoke("report", tmp_path / "one", "--images", tmp_path / "t.parquet")
    invoke(*flags, tmp_path / "many", "--image-col", "images")
    assert outcomes(tmp_path / "many") == [together(*FILES[:2]).strip(), "missing_image", answer(FILES[0])]
    assert "holds lists" in invoke(*flags, tmp_path / "each", "--image-col", "images", "--pages", "each", ok=False)
    (tmp_path / "b.png").write_bytes(FILES[2])
    assert "\n1 row(s) in" in invoke(*flags, tmp_path / "one")
    assert outcomes(tmp_path / "one")[1] == answer(FILES[2])


@pytest.mark.parametrize(
    "cells",
    [
        {"image_bytes": [FILES[0]], "path": ["gone.png"]},
        {"sha_256": [hashlib.sha256().digest()], "Raw Data": pa.array([FILES[0]], pa.large_binary())},
        {"sha_256": [hashlib.sha256().digest()], "path": ["a.png"]},
        {"jpg": [stored(FILES[0])], "__key__": ["k"]},
        {"frames": [[FILES[0]]], "tags": [["x"]]},
        {"images": [["a.png"]], "tags": [["x"]]},
        {"image": [{"path": "a.png"}]},
    ],
    ids=lambda cells: ",".join(cells),
)
def test_the_image_column_is_found(cells, tmp_path):
    (tmp_path / "a.png").write_bytes(FILES[0])
    pq.write_table(pa.table(cells), tmp_path / "t.parquet")
    invoke("run", tmp_path / "t.parquet", *SHORT, "--no-spark", "-o", tmp_path / "out")
    assert outcomes(tmp_path / "out") == [answer(FILES[0])]


def test_keys_need_no_image_read_unless_some_are_paths(tmp_path):
    cells = pa.array([stored(FILES[0]), stored(path="a.png")], STRUCT)
    for count, lacks in (1, False), (2, True):
        pq.write_table(pa.table({"image": cells[:count]}), tmp_path / "t.parquet")
        assert table_of(str(tmp_path / "t.parquet"), None, None).splits[0].lacks_bytes is lacks


@pytest.mark.parametrize("name", ["hf_struct.parquet", "hf_path_only.parquet", "hf_image_list.parquet", "windows.csv"])
def test_the_shared_samples(name, tmp_path):
    folder = shared("files")
    invoke("run", folder / name, *SHORT, "--no-spark", "-o", tmp_path / "out")
    if name.endswith(".csv"):
        assert [row["path"] for row in written(tmp_path / "out")] == [f"{folder}/img/{stem}.png" for stem in "ab"]
        rows = [{"image": stored(path=f"img/{stem}.png")} for stem in "ab"]
    else:
        rows = pq.read_table(folder / name).to_pylist()

    def right(row):
        files = (item["bytes"] or (folder / item["path"]).read_bytes() for item in row.get("images") or [row["image"]])
        return together(*files, prompt=row.get("question")).strip()

    assert sorted(outcomes(tmp_path / "out")) == sorted(map(right, rows))


def test_sparks_decoded_images_in_the_command(mode, tmp_path):
    image = picture(3)
    pixels = {"origin": "a", "height": image.height, "width": image.width, "nChannels": 3, "mode": 16}
    sizes = [(name, pa.int32()) for name in ("height", "width", "nChannels", "mode")]
    kind = pa.struct([("origin", pa.string()), *sizes, ("data", pa.binary())])
    column = pa.array([{**pixels, "data": image.tobytes("raw", "BGR")}, None], kind)
    pq.write_table(pa.table({"image": column, "prompt": ["Hi"] * 2}), tmp_path / "in.parquet")
    invoke("run", tmp_path / "in.parquet", *SHORT, *mode, "-o", tmp_path / "out")
    found = [row["error_kind"] or row["answer"] for row in written(tmp_path / "out", "row_id")]
    assert found == [answer(encoded(image), "Hi"), "missing_image"]
