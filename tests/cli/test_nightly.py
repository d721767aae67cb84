"""The command on inputs that change."""

import os
import shutil

import pandas as pd
import pytest

from sparkvlm.bundles.cache import cache_folder
from sparkvlm.images.sources import origin_of
from tests.cli.helpers import MODEL, SHORT, answer, invoke, lines, written
from tests.spark.helpers import images
from tests.support import kill_client, object_store, serving


def names_of(rows, column):
    return {os.path.basename(row["path"]): row[column] for row in rows}


@pytest.mark.only_on(3)
def test_a_folder_night_by_night(mode, tmp_path):
    (folder := tmp_path / "in").mkdir()
    files, out = images(3), tmp_path / "out.jsonl"
    flags = ["run", folder, *MODEL, *mode, "-o", out]
    for name, data in {"a.png": files[0], "b.png": files[1][:200], "c.png": files[2]}.items():
        (folder / name).write_bytes(data)
    assert "truncated_image: 1" in invoke(*flags, "--max-new-tokens", 2)

    # The answers were cut short, and the half-copied file is still so.
    assert "2 row(s) in" in invoke(*flags, "--resume", "--redo", "cut_off", "--max-new-tokens", 6)
    assert names_of(lines(out), "answer") == {"a.png": answer(files[0]), "b.png": None, "c.png": answer(files[2])}

    (folder / "b.png").write_bytes(files[1])
    (folder / "c.png").unlink()
    said = invoke(*flags, "--resume", "--prune", "--max-new-tokens", 2)
    assert all(part in said for part in ("1 row(s) in", "after 1 done earlier", "Pruned 1"))
    assert names_of(lines(out), "output_tokens") == {"a.png": 6, "b.png": 2}


@pytest.mark.parametrize("table", ["t", "0", "my table"])
@pytest.mark.only_on(3)
@pytest.mark.spark
def test_a_new_partition_with_the_same_file_name(table, request, tmp_path):
    mode, files = request.getfixturevalue("on_spark") if table == "t" else ["--no-spark"], images(4)
    for at, shop in enumerate(["north", "south"]):
        (tmp_path / table / f"shop={shop}").mkdir(parents=True)
        pd.DataFrame({"content": files[2 * at : 2 * at + 2]}).to_parquet(tmp_path / table / f"shop={shop}/0.parquet")
        assert "2 row(s) in" in invoke("run", tmp_path / table, *SHORT, *mode, "-o", tmp_path / "out", "--resume")
    assert [(row["row_id"], row["shop"], row["answer"]) for row in written(tmp_path / "out", "row_id")] == [
        (f"shop={shop}/0.parquet:{at % 2}", shop, answer(files[at]))
        for at, shop in enumerate(["north"] * 2 + ["south"] * 2)
    ]


def test_a_table_that_is_written_again(tmp_path):
    """Only the rows that changed are redone."""
    files = images(3)
    for at, data in enumerate(files):
        (tmp_path / f"{at}.png").write_bytes(data)
    for name, cells in ("content", files), ("path", ["0.png", "1.png", "2.png"]):
        flags = ["run", tmp_path / "in.parquet", *SHORT, "--no-spark", "-o", tmp_path / f"by_{name}", "--resume"]
        pd.DataFrame({name: cells[:2]}).to_parquet(tmp_path / "in.parquet")
        invoke(*flags)
        pd.DataFrame({name: cells[::2]}).to_parquet(tmp_path / "in.parquet")
        assert "\n1 row(s) in" in invoke(*flags)
        assert [row["answer"] for row in written(tmp_path / f"by_{name}", "row_id")] == list(map(answer, files[::2]))


def test_object_keys_stay_whole(tmp_path):
    keys = [
        "in #1/a#1.png",
        "in #1/a#2.png",
        "in #1/b?x=1.png",
        "in #1/b?x=2.png",
        "in #1/c:d@2x.png",
        "in #1/e%20.png",
    ]
    objects = {**dict(zip(keys, images(6), strict=True)), "in /other.png": b""}
    with object_store(objects) as options:
        root = f"s3://bucket/in #1{options}"
        invoke("run", root, *SHORT, "--no-spark", "-o", tmp_path / "listed")
        (tmp_path / "a.csv").write_text("uri\n" + "".join(f"s3://bucket/{key}\n" for key in keys))
        flags = ["run", tmp_path / "a.csv", "--allow-root", root, *SHORT, "--no-spark", "-o", tmp_path / "named"]
        invoke(*flags)
        objects[keys[0]] += b"longer"
        assert "1 row(s) in" in invoke(*flags, "--resume")
    for name in "listed", "named":
        assert [(row["path"], row["answer"]) for row in written(tmp_path / name)] == [
            (f"s3://bucket/{key}", answer(objects[key])) for key in keys
        ]


@pytest.mark.only_on(4)
def test_a_row_that_kills_the_in_process_worker(tmp_path):
    files, deadly = images(3), {"/1"}

    def respond(request):
        return kill_client(request) if request.path in deadly else (200, {}, files[int(request.path[1:])])

    with serving(respond) as (url, _):
        (tmp_path / "a.csv").write_text("url\n" + "".join(f"{url}/{at}\n" for at in range(3)))
        flags = ["run", tmp_path / "a.csv", *SHORT, "--no-spark", "--allow-host", "127.0.0.1", "-o", tmp_path / "out"]
        assert "worker_died: 1" in invoke(*flags, child=True)
        assert [row["answer"] for row in written(tmp_path / "out")] == [answer(files[0]), None, answer(files[2])]
        deadly.clear()
        assert "0 row(s) in" in invoke(*flags, "--resume")
        invoke(*flags, "--redo", "worker_died")
    assert [row["answer"] for row in written(tmp_path / "out")] == list(map(answer, files))


def test_nothing_is_pruned_on_an_incomplete_listing(tmp_path, monkeypatch):
    (tmp_path / "in" / "closed").mkdir(parents=True)
    (tmp_path / "in" / "a.png").write_bytes(images(1)[0])
    listdir = os.listdir

    def refusing(path):  # the tests may run as root, whom no folder refuses
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refusing)
    flags = ["run", tmp_path / "in", *SHORT, "--no-spark", "-o", tmp_path / "out"]
    assert "closed (Permission denied)" in invoke(*flags, "--prune", ok=False)
    assert "'cutoff' is no kind of error" in invoke(*flags, "--redo", "cutoff", ok=False)
    monkeypatch.undo()
    (tmp_path / "in" / "share").symlink_to(tmp_path / "unmounted")
    assert "share (a link that leads nowhere)" in invoke(*flags, "--prune", ok=False)
    (tmp_path / "in" / "closed" / "b.png").write_bytes(images(1)[0])
    assert "share (it cannot be read)" in invoke("run", tmp_path / "in/*/*.png", *flags[2:], "--prune", ok=False)


@pytest.mark.only_on(4)
def test_an_answer_stays_while_its_file_cannot_be_seen(mode, tmp_path):
    for name in "in", "photos":
        (tmp_path / name).mkdir()
    for at, data in enumerate(images(2)):
        (tmp_path / "photos" / f"{at}.png").write_bytes(data)
    flags = ["run", tmp_path / "in" / "t.parquet", *SHORT, "-o", tmp_path / "out", "--resume"]
    for names, more in ("01", ["--allow-root", tmp_path / "photos", "--no-spark"]), ("02", mode):
        pd.DataFrame({"path": [str(tmp_path / "photos" / f"{name}.png") for name in names]}).to_parquet(flags[1])
        said = invoke(*flags, *more, ok=names == "01")
    assert "1 row(s) in" in said and "2.png is outside the allowed roots" in said
    assert names_of(written(tmp_path / "out"), "answer") == {
        f"{at}.png": answer(data) for at, data in enumerate(images(2))
    }


def test_the_original_settings_resume_after_every_row_was_redone_twice(tmp_path, monkeypatch):
    (tmp_path / "a.png").write_bytes(images(1)[0])
    flags = ["run", tmp_path / "a.png", *MODEL, "--no-spark", "-o", tmp_path / "out"]
    invoke(*flags, "--max-new-tokens", 4)
    for _ in range(2):
        assert "1 row(s) in" in invoke(*flags, "--redo", "cut_off", "--max-new-tokens", 6)
    assert "0 row(s) in" in invoke(*flags, "--resume", "--max-new-tokens", 4)


def test_other_columns_of_the_input_are_another_job(tmp_path):
    pd.DataFrame({"front": images(1), "back": images(2)[1:], "q1": ["A?"], "q2": ["B?"]}).to_parquet(
        tmp_path / "t.parquet"
    )
    flags = ["run", tmp_path / "t.parquet", *SHORT, "--no-spark", "-o", tmp_path / "out", "--resume"]
    invoke(*flags, "--image-col", "front", "--prompt-col", "q1")
    for image, prompt in ("back", "q1"), ("front", "q2"):
        assert "in their input," in invoke(*flags, "--image-col", image, "--prompt-col", prompt, ok=False)


def test_a_read_only_cache(tmp_path, monkeypatch):
    answer(data := images(1)[0])  # which fills it
    (tmp_path / "a.png").write_bytes(data)
    cache, access = (
        shutil.copytree(cache_folder(), tmp_path / "cache", ignore=shutil.ignore_patterns("jobs")),
        os.access,
    )
    monkeypatch.setenv("SPARKVLM_CACHE", str(cache))
    monkeypatch.setattr(os, "access", lambda path, mode: path != cache and access(path, mode))  # even for root
    invoke("run", tmp_path / "a.png", *SHORT, "--no-spark", "-o", tmp_path / "out")
    assert not (cache / "jobs").exists()


def test_no_signed_query_is_shown(tmp_path):
    links = [
        "s3://b/a.jpg?X-Amz-Signature=SECRET&response-content-disposition=filename%3Da.jpg",
        *("gs://b/a.jpg#token=SECRET", "s3://b/a.jpg?SECRET", "s3://key:SECRET@b/a.jpg", "ftp://h/a?SECRET"),
        "//cdn.example.com/a?sig=SECRET",
    ]
    pd.DataFrame({"content": images(6), "url": links}).to_parquet(tmp_path / "t.parquet")
    said = invoke("run", tmp_path / "t.parquet", *SHORT, "--no-spark", "-o", tmp_path / "out.csv")
    assert "SECRET" not in said + (tmp_path / "out.csv").read_text(encoding="utf-8")
    assert not any("SECRET" in origin_of(link) for link in links[:5])
