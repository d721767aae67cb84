"""`sparkvlm learn --choices`, and `run` with what it wrote."""

import json
import os
import shutil

import pytest
from PIL import Image

import sparkvlm
from sparkvlm import CheckpointError, Request
from tests.cli.helpers import invoke, lines
from tests.mock_server import MODEL, chat_server, is_warm, tinted
from tests.support import DATA, checkpoint, edited_checkpoint, encoded

ANSWERS = ["yes", "no"]
FOREIGN = encoded(Image.new("RGB", (60, 40), "lime"))


def labelled(tmp_path, count=24, label=lambda at: ANSWERS[at % 2]):
    """A folder of 32 photos, and the command's start for labels on the first of them."""
    (folder := tmp_path / "photos").mkdir(exist_ok=True)
    for at, data in enumerate(tinted(32)):
        (folder / f"{at:02}.png").write_bytes(data)
    records = (json.dumps({"path": f"{at:02}.png", "answer": label(at)}) for at in reversed(range(count)))
    (tmp_path / "labels.jsonl").write_text("\n".join(records))
    return ["learn", folder, "--labels", tmp_path / "labels.jsonl", "-o", tmp_path / "learnt"]


def embedder(family="tiny_clip"):
    return ["-m", checkpoint(family), "--precision", "fp32"]


def run(tmp_path, *flags, **how):
    return invoke("run", tmp_path / "photos", "-o", tmp_path / "out.jsonl", "--no-spark", *flags, **how)


def answers(tmp_path, column="answer"):
    return [row[column] for row in sorted(lines(tmp_path / "out.jsonl"), key=lambda row: (row["path"], row["page"]))]


@pytest.mark.parametrize("family", ["tiny_clip", "tiny_dinov2"])
def test_what_is_learnt_is_run_and_resumed(tmp_path, family):
    learn, model = [*labelled(tmp_path), "--choices", "yes,no", *embedder(family)], ["-m", tmp_path / "learnt"]
    (tmp_path / "photos/23.png").write_bytes(b"broken")
    said = invoke(*learn)
    assert "23 labelled and 8 unlabelled" in said and "23 of 23 right" in said and "left out, such as 23.png" in said
    assert "--overwrite" in invoke(*learn, ok=False)
    labelled(tmp_path)
    (tmp_path / "photos/32.png").write_bytes(FOREIGN)
    run(tmp_path, *model)
    assert answers(tmp_path) == [*ANSWERS * 16, "none of these"]
    run(tmp_path, *model, "--resume")
    assert "learnt with choices" in run(tmp_path, *model, "--choices", "a,b", "--overwrite", ok=False)
    invoke(*learn, "--overwrite")
    assert "differ from this run in their settings" in run(tmp_path, *model, "--resume", ok=False)


def test_several_labels(tmp_path):
    learn = labelled(tmp_path, label=lambda at: ['["red", "warm"]', "[]"][at % 2])
    invoke(*learn, "--choices", "red,warm", "--multi-label", *embedder("tiny_dinov2"))
    run(tmp_path, "-m", tmp_path / "learnt")
    assert list(map(sorted, answers(tmp_path, "labels"))) == [["red", "warm"], []] * 16


def test_labels_beside_an_outputs_answers_are_learnt_and_the_answers_are_not(tmp_path):
    def learn(header, line, *flags, **how):
        (file := tmp_path / "mine.csv").write_text(
            "\n".join([header, *(f"{at:02}.png,{line(at)}" for at in range(24))])
        )
        given = ["--labels", file, "--choices", "yes,no", *embedder("tiny_dinov2"), "--overwrite", *flags]
        return invoke("learn", tmp_path / "photos", *given, "-o", tmp_path / "learnt", **how)

    def copied(at):
        return f"{ANSWERS[1 - at % 2]},stop,{ANSWERS[at % 2] * (at < 20)}"

    labelled(tmp_path)
    assert "20 labelled" in learn("path,answer,finish_reason,label", copied)
    run(tmp_path, "-m", tmp_path / "learnt")
    assert answers(tmp_path) == ANSWERS * 16
    assert "--label-col: answer, truth" in learn("path,answer,finish_reason,truth", copied, ok=False)
    assert "24 labelled" in learn("path,answer,label", lambda at: ["yes,", ",no"][at % 2])  # two files, joined


@pytest.mark.parametrize("flags", [["--choices", "yes,no", *embedder()], ["--schema", "answer INT", "--ocr", "none"]])
def test_a_bad_key_is_answered_with_the_inputs_columns(tmp_path, flags):
    if "--schema" in flags:
        pytest.importorskip("sklearn")
    said = invoke(*labelled(tmp_path), *flags, "--key", "sku", ok=False)
    assert "and the input (path, page) do not share sku" in said


def test_labels_belong_to_pages(tmp_path):
    (tmp_path / "photos").mkdir()
    first, *others = (Image.new("RGB", (60, 40), colour) for colour in ("red", "blue", "darkred", "navy"))
    first.save(tmp_path / "photos/a.tif", save_all=True, append_images=others)
    (tmp_path / "labels.csv").write_text("path,page,tone\na.tif,4,no\na.tif,1,yes\n")
    flags = ["--labels", tmp_path / "labels.csv", "--choices", "yes,no", *embedder("tiny_dinov2")]
    assert "2 labelled and 2 unlabelled" in invoke("learn", tmp_path / "photos", *flags, "-o", tmp_path / "learnt")
    run(tmp_path, "-m", tmp_path / "learnt")
    assert answers(tmp_path) == ANSWERS * 2


@pytest.mark.slow
def test_as_a_cascades_first_model_it_sends_up_what_is_unfamiliar(tmp_path):
    invoke(*labelled(tmp_path), "--choices", "yes,no", *embedder("tiny_dinov2"))
    with chat_server(is_warm) as mock:
        flags = ["--first", tmp_path / "learnt", "--endpoint", mock.url, "-m", MODEL, "--choices", "no,yes"]
        run(tmp_path, *flags, "--target-agreement", 0.8)
        (tmp_path / "photos/32.png").write_bytes(FOREIGN)
        run(tmp_path, *flags, "--target-agreement", 0.8, "--resume")
    assert answers(tmp_path) == [*ANSWERS * 16, "no"]
    assert answers(tmp_path, "answered_by") == ["first"] * 32 + ["second"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "either --choices"),
        (["--schema", "a INT", "--multi-label"], "--multi-label has no effect with --schema"),
        (["--choices", "yes,no", "--ocr", "none"], "--ocr has no effect with --choices"),
        (["--choices", "yes,maybe", *embedder()], "'no' of 01.png is not one of the choices"),
        (["--choices", "yes,no", "--label-col", "kind", *embedder()], "Name one with --label-col: answer"),
        (["--choices", "yes,no", *embedder("qwen2vl")], "gives no vectors for images"),
        (["--choices", "yes,no", "--label-template", "a {}", *embedder("tiny_dinov2")], "reads no text"),
        (["--choices", "yes,no", "-m", DATA / "classifier_1"], "all of the labels, old and new"),
    ],
)
def test_what_cannot_be_learnt_is_refused(tmp_path, flags, words):
    assert words in invoke(*labelled(tmp_path), *flags, ok=False) and not (tmp_path / "learnt").exists()


def test_the_embedder_must_be_the_one_that_was_learnt_from(tmp_path):
    own = edited_checkpoint("tiny_clip", tmp_path / "embedder")
    invoke(*labelled(tmp_path), "--choices", "yes,no", "-m", own, "--precision", "fp32")
    os.utime(own / "model.safetensors", (0, 0))
    assert sparkvlm.load(tmp_path / "learnt").precision == "fp32"
    edited_checkpoint("tiny_clip", own, projection_dim=24, note="retrained")
    with pytest.raises(CheckpointError, match="has changed since"):
        sparkvlm.load(tmp_path / "learnt")
    shutil.rmtree(own)
    with pytest.raises(CheckpointError, match="needs its embedder in"):
        sparkvlm.load(tmp_path / "learnt")


def test_the_stored_sample_answers_and_a_rows_choices_narrow_it(tmp_path):
    stored = json.loads((DATA / "classifier_1/classifier.json").read_text())
    stored["embedder"]["name"] = str(checkpoint("tiny_clip"))
    (tmp_path / "classifier.json").write_text(json.dumps(stored))
    (warm, cold), model = tinted(2, 1000), sparkvlm.load(tmp_path)
    own = [Request(None, [warm], choices=choices) for choices in (["no"], ["maybe"])]
    found = model.generate([*(Request(None, [image]) for image in (warm, cold, FOREIGN)), *own])
    assert [result.error_kind or result.text for result in found] == [*ANSWERS, "none of these", "no", "bad_choices"]
