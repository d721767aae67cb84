"""What can go wrong in a night costs no answer, and is no success."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import pandas as pd
import pytest

from sparkvlm import Request
from tests.cli.helpers import SHORT, invoke, written
from tests.cli.served import FILES, contents, number_of, numbers, photos
from tests.mock_server import MODEL, chat_server, completion, error, is_warm, tinted
from tests.support import checkpoint, child_environment, document, one, serving, tiny


@pytest.fixture
def job(server, tmp_path):
    """Thirty answers, all cut short, in out.csv."""
    server.reply = lambda seen: completion(str(number_of(seen)), finish="length")
    flags = ["run", photos(tmp_path / "in", range(30)), *server.flags, "--no-spark", "-o", tmp_path / "out.csv"]
    invoke(*flags)
    server.seen.clear()
    return flags


@pytest.mark.parametrize("reply", [error(500), completion(None, refusal="No."), (200, {}, b"<html>Back soon</html>")])
def test_a_redo_that_fails(server, job, tmp_path, reply):
    before, server.reply = contents(tmp_path), lambda _: reply
    assert "30 of 30 rows failed" in invoke(*job, "--redo", "cut_off", "--max-new-tokens", 400, ok=False)
    assert contents(tmp_path) == before


def test_a_redo_on_a_budget(server, job, tmp_path):
    server.reply = lambda seen: completion(f"{number_of(seen)}.0")
    assert "budget is spent" in invoke(*job, "--redo", "cut_off", "--request-budget", 5, ok=False)
    found = pd.read_csv(tmp_path / "out.csv")
    assert (sorted(found.answer), list(found.finish_reason).count("stop")) == (list(range(30)), 5)


@pytest.mark.parametrize("fault", [error(503), completion("")])
def test_changed_files_during_an_outage(server, job, tmp_path, fault):
    reply, server.reply = server.reply, lambda _: fault
    for number in 0, 1:
        (tmp_path / "in" / f"{number:02}.png").write_bytes(FILES[40 + number])
    said = invoke(*job, "--resume", ok=False)
    assert "2 of the input's rows failed in this run" in said and "Every row that this run tried failed" in said
    assert numbers(tmp_path / "out.csv.parts") == list(range(30))
    server.reply = reply
    invoke(*job, "--resume")
    assert numbers(tmp_path / "out.csv.parts") == [*range(2, 30), 40, 41]


def test_a_file_that_is_now_damaged_has_no_answer(job, tmp_path):
    """The old one is about another picture."""
    (tmp_path / "in" / "00.png").write_bytes(b"junk")
    invoke(*job, "--resume", ok=False)
    assert [row["error_kind"] for row in written(tmp_path / "out.csv.parts")] == ["not_an_image", *[None] * 29]


@pytest.mark.parametrize("mode", [pytest.param("spark", marks=pytest.mark.only_on(4)), "in_process"], indirect=True)
def test_a_failed_question_keeps_the_others_answers(server, tmp_path, mode):
    questions, refusal = json.dumps({"what": "What?", "who": "Who?"}), completion(None, refusal="No.")
    flags = ["run", photos(tmp_path / "in", [0]), *server.flags, "--questions", questions, *mode, "--resume"]
    for faults, more, right in [
        ({"Who?": error(500)}, [], [None, "server_error"]),
        ({"What?": completion(""), "Who?": refusal}, [], [None, "server_error"]),
        ({"Who?": refusal}, [], [None, "refused"]),
        ({"What?": refusal}, ["--redo", "refused"], [None, "refused"]),
        ({}, ["--redo", "refused"], ["Who?", None]),
    ]:
        server.reply = lambda seen, faults=faults: faults.get(seen.text, seen.text)
        invoke(*flags, *more, "-o", tmp_path / "out", ok=not faults)
        assert [[row["what"], row["who"], row["error_kind"]] for row in written(tmp_path / "out")] == [
            ["What?", *right]
        ]


def test_an_overwrite_on_too_small_a_budget(server, job, tmp_path):
    before = contents(tmp_path)
    assert "not overwritten" in invoke(*job, "--overwrite", "--request-budget", 5, ok=False)
    assert contents(tmp_path) == before


def test_a_maintenance_page_in_place_of_an_image_is_tried_again(server, tmp_path):
    bodies = iter([b"<html>Back soon</html>", FILES[3]])
    with serving(lambda _: (200, {}, next(bodies))) as (url, _):
        (tmp_path / "a.csv").write_text(f"url\n{url}/a.png\n")
        flags = ["run", tmp_path / "a.csv", *server.flags, "--allow-host", "127.0.0.1", "--no-spark", "--resume"]
        assert "server_error: 1" in invoke(*flags, "-o", tmp_path / "out", ok=False)
        invoke(*flags, "-o", tmp_path / "out")
    assert numbers(tmp_path / "out") == [3]


@pytest.mark.parametrize("status", [401, 500])
def test_an_overwrite_that_fails(server, job, tmp_path, status):
    (tmp_path / "plain.parquet").write_text("An earlier table.")
    (tmp_path / "alone.csv").write_text("An earlier export, whose parts were deleted.")
    before, server.reply = contents(tmp_path), lambda _: error(status)
    for name in "out.csv", "plain.parquet", "alone.csv":
        for source in tmp_path / "in", tmp_path / "in" / "00.png":
            invoke("run", source, *job[2:], "-o", tmp_path / name, "--overwrite", ok=False)
        assert "by a sample" in invoke(*job, "-o", tmp_path / name, "--overwrite", "--sample", 3, ok=False)
    assert contents(tmp_path) == before
    server.reply = lambda _: "7"
    invoke(*job, "-o", tmp_path / "plain.parquet", "--overwrite")
    assert (numbers(tmp_path / "plain.parquet"), len(list(tmp_path.glob("plain*")))) == ([7] * 30, 1)


def test_edits_to_the_export_are_kept(job, tmp_path):
    out = tmp_path / "out.csv"
    photos(tmp_path / "in", [30])
    assert "kept as" not in invoke(*job, "--resume")
    for number in 1, 2:
        out.write_bytes(edited := out.read_bytes().replace(b"length", f"checked {number}".encode(), 1))
        assert f"kept as {tmp_path}/out.edited-{number}.csv" in invoke(*job, "--resume")
        assert (tmp_path / f"out.edited-{number}.csv").read_bytes() == edited != out.read_bytes()


def test_pruning_has_a_brake(server, tmp_path):
    photos(tmp_path / "in" / "share", range(2, 60))
    flags = ["run", photos(tmp_path / "in", range(2)), *server.flags, "--no-spark", "-o", tmp_path / "out"]
    invoke(*flags)
    before = contents(tmp_path / "out")
    assert "58 of the 60 keys" in invoke("run", tmp_path / "in" / "*.png", *flags[2:], "--prune", ok=False)
    shutil.rmtree(tmp_path / "in" / "share")
    (tmp_path / "in" / "share").mkdir()
    (tmp_path / "in" / "00.png").write_bytes(FILES[5])
    assert f"such as {tmp_path}/in/share/" in invoke(*flags, "--prune", ok=False)
    assert "has no images" in invoke("run", tmp_path / "in" / "share", *flags[2:], "--prune", ok=False)
    assert "does not go with --sample" in invoke(*flags, "--prune", "--sample", 1, ok=False)
    assert "Pass that too" in invoke(*flags, "--resume", "--max-prune", 1, ok=False)
    assert (contents(tmp_path / "out"), len(server.seen)) == (before, 60)
    assert "Pruned 58" in invoke(*flags, "--prune", "--max-prune", 0.97)
    assert numbers(tmp_path / "out") == [1, 5]


def test_a_default_that_is_spelt_out_is_the_same_job(tmp_path):
    flags = ["run", photos(tmp_path / "in", [0]), *SHORT[:4], "--no-spark", "--resume", "-o"]
    spelt = ["--max-new-tokens", 200, "--resolution", 150, "--image-detail", "auto", "--pages", "each"]
    spelt += ["--prompt", "Describe this image."]
    for name, first, second in ("a", [], spelt), ("b", spelt, []):
        invoke(*flags, tmp_path / name, *first)
        assert "0 row(s) in" in invoke(*flags, tmp_path / name, *second)
    for other in ["--max-new-tokens", 201], ["--pages", "single"]:
        assert "in their settings" in invoke(*flags, tmp_path / "a", *other, ok=False)


@pytest.mark.slow
def test_a_second_job_changes_nothing_and_a_fit_serves_only_its_own_job(tmp_path):
    (tmp_path / "in").mkdir()
    for at, data in enumerate(tinted(50)):
        (tmp_path / "in" / f"{at:02}.png").write_bytes(data)
    fit, refusals = tmp_path / "out.cascade.json", []

    def reply(seen):
        if not refusals:  # with another temporary folder, as under cron
            refusals.append(None)
            (tmp_path / "tmp").mkdir()
            args = [sys.executable, "-m", "sparkvlm", *map(str, [*flags, "-p", "Is it cold?", "--overwrite"])]
            environment = child_environment(TMPDIR=tmp_path / "tmp")
            refusals.append(subprocess.run(args, capture_output=True, text=True, env=environment, check=False).stderr)
        return {"answer": "yes" if (is_warm(seen)["answer"] == "yes") == ("warm" in seen.text) else "no"}

    with chat_server(reply) as mock:
        flags = ["run", tmp_path / "in", "--endpoint", mock.url, "-m", MODEL, "--choices", "yes,no", "--no-spark"]
        flags += ["--first", checkpoint("tiny_clip"), "--precision", "fp32", "--target-agreement", 0.8]
        flags += ["--fit-rows", 40, "-o", tmp_path / "out"]
        invoke(*flags, "-p", "Is it warm?", "--sample", 2)
        assert "Another job on this machine is writing" in refusals[1]
        assert not any("cold" in seen.text for seen in mock.seen)
        invoke(*flags, "-p", "Is it cold?", "--sample", 2, "-o", tmp_path / "other")
        shutil.copy(tmp_path / "other.cascade.json", fit)
        assert "Fitting the cascade" in invoke(*flags, "-p", "Is it warm?", "--resume")
    assert [row["answer"] for row in written(tmp_path / "out")] == ["yes", "no"] * 25


@pytest.mark.only_on(4)
def test_a_killed_job_leaves_no_signed_url(server, tmp_path):
    asked, cache = threading.Event(), tmp_path / "cache"
    (cache / "jobs" / "0123456789abcdef").mkdir(parents=True)
    (cache / "jobs" / "0123456789abcdef" / "work.db").write_text("What an earlier release left.")
    with serving(lambda _: asked.set() or threading.Event().wait(2)) as (url, _):
        (tmp_path / "a.csv").write_text(f"url\n{url}/a.png?Signature=SECRET\n")
        args = [
            "run",
            tmp_path / "a.csv",
            *server.flags,
            "--allow-host",
            "127.0.0.1",
            "--no-spark",
            "-o",
            tmp_path / "o",
        ]
        environment = child_environment(SPARKVLM_CACHE=cache, TMPDIR=tmp_path)
        with subprocess.Popen([sys.executable, "-m", "sparkvlm", *map(str, args)], env=environment) as process:
            assert asked.wait(120)
            os.kill(process.pid, signal.SIGKILL)
    assert [path.name for path, data in contents(tmp_path).items() if b"SECRET" in data] == ["a.csv"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARKVLM_CACHE", str(cache))
        invoke("cache", "prune")
    assert not (cache / "jobs" / "0123456789abcdef").exists()


def test_a_cell_is_text_unless_raw_is_asked_for(tmp_path):
    cell = "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>What?<|im_end|>\n<|im_start|>assistant\n"
    pd.DataFrame({"content": FILES[:1], "prompt": [cell]}).to_parquet(tmp_path / "t.parquet")
    for name, more, form in (
        ("a", [], "chat"),
        ("b", ["--system-prompt", "Hi"], "chat"),
        ("c", ["--prompt-format", "raw"], "raw"),
    ):
        invoke("run", tmp_path / "t.parquet", *SHORT, "--no-spark", "-o", tmp_path / name, *more)
        options = {"prompt_format": form, "system_prompt": "Hi" if name == "b" else None, "max_new_tokens": 6}
        right = one(tiny("qwen2vl"), Request(cell, FILES[:1]), **options)
        assert [(row["answer"], row["prompt_tokens"]) for row in written(tmp_path / name)] == [
            (right.text.strip(), right.prompt_tokens)
        ]


def test_a_frames_column_is_text():
    cell, model = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n", tiny("qwen2vl")
    (found,) = model.generate(pd.Series([cell]), max_new_tokens=1)
    assert found.prompt_tokens == model.count_tokens(cell, prompt_format="chat") > model.count_tokens(cell)


def test_the_limit_on_bytes_is_for_the_file_and_not_its_rendered_pages(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.pdf").write_bytes(data := document(1))
    (tmp_path / "in" / "b.pdf").write_bytes(data + b"\n")
    flags = ["--max-image-bytes", len(data), "--resolution", 1200, "--image-detail", "low", "--no-spark"]
    invoke("run", tmp_path / "in", *SHORT, *flags, "-o", tmp_path / "out")
    assert [row["error_kind"] for row in written(tmp_path / "out")] == [None, "too_many_bytes"]
