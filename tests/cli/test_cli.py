import csv
import json
import os
import shutil

import pandas as pd
import pytest

import sparkvlm
from sparkvlm.jobs.inputs.lists import list_table
from tests.cli.helpers import MODEL, SHORT, answer, command, invoke, lines
from tests.spark.helpers import images
from tests.support import EXAMPLES, SMOLVLM_500M, checkpoint, document, one, serving, tiny

NAMES = ["A.PNG", "_under.png", "sub/caf\u00e9 [1].png", "sub/12:30.png", "no_extension"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    files = {
        **dict(zip(NAMES, images(5), strict=True)),
        "two.pdf": document(2),
        "bad.jpg": b"<html>",
        "notes.txt": b"Hi",
        "._A.PNG": b"\0",
    }
    for name, data in files.items():
        (tmp_path / "in" / name).write_bytes(data)
    return tmp_path / "in"


@pytest.mark.only_on(3)
@pytest.mark.spark
def test_a_real_folder_on_spark_and_without_java(folder, tmp_path):
    flags = ["run", folder, "--prompt", "What?", *SHORT]
    said = command(*flags, "-o", tmp_path / "spark.parquet")
    assert all(part in said for part in ("Skipped 2", "notes.txt", "html_page: 1", "Wrote 8 row(s)", "A.PNG: "))
    assert "INFO sparkvlm.backends.local_model: Loaded" in said  # by a Python worker of Spark
    assert "in-process" not in said
    assert "Java was not found" in command(*flags, "-o", tmp_path / "alone.parquet", JAVA_HOME=tmp_path)
    on_spark, alone = (
        pd.read_parquet(tmp_path / name).sort_values(["path", "page"], ignore_index=True)
        for name in ("spark.parquet", "alone.parquet")
    )
    assert on_spark.pop("sparkvlm_time").max() < alone.pop("sparkvlm_time").min()
    pd.testing.assert_frame_equal(on_spark, alone)
    found = dict(zip(on_spark.path, on_spark.answer, strict=True))
    assert [found[str(folder / name)] for name in NAMES] == [answer(data, "What?") for data in images(5)]
    assert on_spark[on_spark.path.str.endswith(".pdf")].page.tolist() == [1, 2]
    (folder / "new.png").write_bytes(images(1)[0])
    assert "1 row(s) in" in invoke(*flags, "-o", tmp_path / "spark.parquet", "--resume", "--no-spark")


@pytest.mark.only_on(3)
def test_a_parquet_table_with_typed_answers_both_ways(on_spark, tmp_path):
    columns = {"path": ["same", "same"], "Question": ["cat", "dog"], "options": [["a|é", "b"], ["c, d", "e"]]}
    frame = pd.DataFrame({"content": images(2), **columns})
    (tmp_path / "my table" / "day=1").mkdir(parents=True)
    frame.to_parquet(tmp_path / "my table" / "day=1" / "a+b c.parquet")
    flags = ["run", tmp_path / "my table", "-p", "A {question}?", "--choices-col", "options", *MODEL]
    invoke(*flags, "-o", tmp_path / "spark.jsonl")
    invoke(*flags, "-o", tmp_path / "alone.jsonl", "--no-spark")
    assert lines(tmp_path / "spark.jsonl") == lines(tmp_path / "alone.jsonl")
    expected = one(tiny("qwen2vl"), sparkvlm.Request("A dog?", images(2)[1:]), choices=["c, d", "e"])
    assert lines(tmp_path / "spark.jsonl")[1]["scores"] == pytest.approx(expected.scores)
    invoke("report", tmp_path / "spark.jsonl", "--images", tmp_path / "my table")
    assert (tmp_path / "spark.html").read_text().count('src="data:image/webp') == 2


def test_a_lists_cells_fill_the_prompt_and_the_choices(folder):
    cells = ['cat,"a, b"', 'cat,"a, b | c"', 'cat,"[""a|b"", ""c""]"', "cat,", ",a|b"]
    (folder / "a.csv").write_text(
        "n,path,Product Name,pick\n" + "".join(f"{n},A.PNG,{c}\n" for n, c in enumerate(cells))
    )
    flags = ["-p", "A {Product Name}?", "--choices-col", "pick", "--choices", "x,y", *MODEL, "--no-spark"]
    invoke("run", folder / "a.csv", *flags, "-o", folder / "out.jsonl")
    *rows, empty = sorted(lines(folder / "out.jsonl"), key=lambda row: row["n"])
    for row, choices in zip(rows, (["a", "b"], ["a, b", "c"], ["a|b", "c"], ["x", "y"]), strict=True):
        expected = one(tiny("qwen2vl"), sparkvlm.Request("A cat?", images(1)), choices=choices)
        assert row["scores"] == pytest.approx(expected.scores, abs=1e-5)
    assert empty["error_kind"] == "missing_value"


@pytest.mark.parametrize("cell", ["[" * 5000, "9" * 5000, "[1]"], ids=["nested", "digits", "number"])
def test_an_odd_cell_of_choices_costs_only_its_row(folder, cell):
    (folder / "a.csv").write_text(f"path,pick\nA.PNG,{cell}\nA.PNG,a|b\n")
    invoke("run", folder / "a.csv", "--choices-col", "pick", *SHORT, "--no-spark", "-o", folder / "out.jsonl")
    assert {row["pick"]: bool(row["error"]) for row in lines(folder / "out.jsonl")} == {cell: True, "a|b": False}


def test_mistaken_paths_are_named(folder, tmp_path):
    flags = ["run", folder / "A.PNG", *SHORT, "--no-spark", "-o", tmp_path / "out.csv"]
    assert "no file absent.json" in invoke(*flags, "--schema", "absent.json", ok=False)
    assert "no Parquet table" in invoke("report", folder, ok=False)
    assert "1 answer(s) were cut short" in invoke(*flags)
    invoke("report", tmp_path / "out.csv.parts", "-o", tmp_path / "page.html")
    assert "Cut short" in (tmp_path / "page.html").read_text()


def test_a_schema_and_questions_become_columns(folder, tmp_path):
    flags = ["run", folder / "*.PNG", *MODEL, "--no-spark"]
    invoke(*flags, "--schema", "total TINYINT, path BOOLEAN", "-o", tmp_path / "a.jsonl")
    (row,) = lines(tmp_path / "a.jsonl")
    assert {"total": row["total"], "path": row["answer_path"]} == json.loads(row["answer"])
    questions = {
        "pet": {"prompt": "Pet?", "choices": ["cat", "dog"]},
        "bill": {"prompt": "Sum?", "schema": "paid BOOLEAN"},
    }
    invoke(*flags, "--questions", json.dumps(questions), "-o", tmp_path / "b.csv")
    (row,) = csv.DictReader((tmp_path / "b.csv").open(encoding="utf-8-sig"))
    assert row["bill.paid"] in ("True", "False")
    assert json.loads(row["pet_scores"])[row["pet"]] == float(row["pet_confidence"])


def test_nothing_is_overwritten_unasked(folder, tmp_path):
    flags, out = ["run", folder / "A.PNG", *SHORT, "--no-spark", "-o"], tmp_path / "out.csv"
    out.write_text("mine")
    assert "--overwrite" in invoke(*flags, out, ok=False)
    assert "no earlier run" in invoke(*flags, out, "--resume", ok=False)
    assert "not a folder" in invoke(*flags, out, "--overwrite", "--model", "absent", ok=False)
    assert out.read_text() == "mine"
    assert "holds, the input" in invoke(*flags, folder, "--overwrite", ok=False)
    assert "did not write" in invoke(*flags, folder / "sub", "--overwrite", ok=False)
    invoke(*flags, out, "--overwrite", "--regex", r"=1\+1")
    assert next(csv.DictReader(out.open(encoding="utf-8-sig")))["answer"] == "'=1+1"
    assert "settings" in invoke(*flags, out, "--resume", ok=False)
    invoke(*flags, out, "--overwrite")


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", 'path,prompt\nA.PNG,"Hi, é"\n', "utf-8"),
        ("a.csv", "\ufeffImage Path;PROMPT \r\n\r\n A.PNG ;Hi, é\r\n;\r\n", "utf-8"),
        ("a.csv", 'My photos,,\n\nFile,Question,\nA.PNG,"Hi, é",\n', "utf-8"),
        ("a.tsv", "Path\tPrompt\r\nA.PNG\tHi, é\r\n", "utf-16"),
        ("a.jsonl", '\ufeff{"URL": "A.PNG", "Prompt": "Hi, é"}\r\n\r\n', "utf-8"),
    ],
)
def test_lists_as_spreadsheets_save_them(folder, name, text, encoding):
    (folder / name).write_bytes(text.encode(encoding))
    invoke("run", folder / name, *SHORT, "--no-spark", "-o", folder / "out.jsonl")
    assert [(row["path"], row["answer"]) for row in lines(folder / "out.jsonl")] == [
        (str(folder / "A.PNG"), answer(images(1)[0], "Hi, é"))
    ]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"a.png,Hi\n", "no header"),
        (b"path,prompt\na.png,Hi, you\n", "Line 2"),
        (b'path\n"a.png\nb.png\n', "Line 3"),
        (b"path\ncaf\xe9\n", "line 2"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, data, said):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(ValueError, match=said):
        list_table(tmp_path / "a.csv", None, None)


def test_expired_links_fail_the_job_and_resume_mends_it(tmp_path):
    status = [403]
    with serving(lambda _: (status[0], {}, images(1)[0])) as (url, _):
        (tmp_path / "a.csv").write_text("url\n" + "".join(f"{url}/{number}?key=secret\n" for number in range(60)))
        flags = [
            "run",
            tmp_path / "a.csv",
            *SHORT,
            "--no-spark",
            "--allow-host",
            "127.0.0.1",
            "--rows-per-step",
            20,
            "-o",
            tmp_path / "o.jsonl",
        ]
        assert "20 of 20 rows failed" in invoke(*flags, ok=False)
        status[0] = 200
        invoke(*flags, "--resume")
    assert [row["error"] for row in lines(tmp_path / "o.jsonl")] == [None] * 60
    assert b"secret" not in (tmp_path / "o.jsonl").read_bytes()


def test_convert_makes_a_bundle_that_loads_anywhere(tmp_path):
    invoke("convert", checkpoint("qwen2vl"), "--precision", "int4", "-o", tmp_path / "bundle")
    assert sparkvlm.load(tmp_path / "bundle").precision == "int4"
    assert "exists already" in invoke("convert", checkpoint("qwen2vl"), "-o", tmp_path / "bundle", ok=False)


def test_convert_writes_nothing_above_its_target_and_leaves_no_half_bundle(tmp_path, monkeypatch):
    (volume := tmp_path / "schema/volume").mkdir(parents=True)
    invoke("convert", checkpoint("tiny_gpt2"))
    before, copy, copied = (volume.parent.stat().st_mtime_ns, volume.stat().st_ino), shutil.copyfile, []

    def until_full(source, target):
        copied.append(copy(source, target))
        if len(copied) == 2:
            raise OSError("No space left on device")

    monkeypatch.setattr(shutil, "copyfile", until_full)
    assert "No space" in invoke("convert", checkpoint("tiny_gpt2"), "-o", volume, ok=False)
    assert not any(volume.iterdir())
    invoke("convert", checkpoint("tiny_gpt2"), "-o", volume)
    assert copied[-1].name == "sparkvlm.json" and sparkvlm.load(volume).precision == "fp32"
    assert (volume.parent.stat().st_mtime_ns, volume.stat().st_ino) == before


def test_doctor_says_what_to_change(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setattr("sparkvlm.core.hardware.cores", lambda: 8)
    monkeypatch.setattr("sparkvlm.core.hardware.free_memory", lambda: 8e9)
    said = invoke("doctor", "--task-cpus", 1, ok=False)
    assert all(part in said for part in ("FIX  Java", "ok   ONNX Runtime", "ok   OpenVINO", "spark.task.cpus=4"))


@pytest.mark.real_weights(SMOLVLM_500M)
def test_the_readmes_job_captions_each_example(tmp_path):
    command("run", EXAMPLES, "--prompt", "Describe this image in one sentence.", "-o", tmp_path / "captions.jsonl")
    subjects = {
        "astronaut.png": ("astronaut", "woman"),
        "chelsea.png": ("cat",),
        "coffee.png": ("cup",),
        "rocket.jpg": ("rocket",),
    }
    found = {os.path.basename(row["path"]): row["answer"].lower() for row in lines(tmp_path / "captions.jsonl")}
    assert {name: any(word in found[name] for word in words) for name, words in subjects.items()} == dict.fromkeys(
        found, True
    ), found
