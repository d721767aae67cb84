"""The same images under other names are neither paid for nor written twice."""

import base64
import os
import shutil
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import sparkvlm
from sparkvlm.jobs import storage
from tests.cli.helpers import invoke, written
from tests.cli.served import FILES, contents, numbers, photos
from tests.cli.test_archives import pack
from tests.mock_server import error
from tests.support import serving


@pytest.fixture
def night(server, tmp_path):
    """Runs the job, and returns how many requests it made."""

    def run(source, *more, mode=("--no-spark",), ok=True):
        server.seen.clear()
        flags = [*server.flags, "--allow-host", "127.0.0.1", *mode, "-o", tmp_path / "out", "--resume", *more]
        run.said = invoke("run", source, *flags, ok=ok)
        return len(server.seen)

    return run


@pytest.fixture
def url():
    """Serves picture N at /N.png, and at any address whose first parameter is N."""

    def respond(request):
        address = urlsplit(request.path)
        name = address.path[1:].removesuffix(".png")
        return 200, {}, FILES[int(name if name.isdecimal() else next(iter(parse_qs(address.query).values()))[0])]

    with serving(respond) as (address, _):
        yield address


@pytest.mark.parametrize("packed", [False, True])
def test_a_folder_by_another_path(night, tmp_path, packed):
    folder = photos(tmp_path / "data", [] if packed else range(3))
    if packed:
        pack(folder / "a.zip", {f"{at}.png": FILES[at] for at in range(3)})
    (tmp_path / "link").symlink_to(folder)
    assert night(folder) == 3
    for source in tmp_path / "link", f"/{folder}", folder:
        assert night(source) == 0 and "Recognised 3 under a new name" in night.said
        assert [row["path"].startswith(f"{source}/") for row in written(tmp_path / "out")] == [True] * 3


def test_a_folder_that_cannot_be_recognised(night, tmp_path):
    night(photos(tmp_path / "cats", range(3)))
    before = contents(tmp_path / "out")
    for path in photos(tmp_path / "dogs", range(3, 6)).iterdir():
        os.utime(path, ns=(0, (tmp_path / "cats" / "00.png").stat().st_mtime_ns))
    for more in [], ["--prune"]:
        assert night(tmp_path / "dogs", *more, ok=False) == 0 and "None of the 3 keys" in night.said
    assert contents(tmp_path / "out") == before
    assert (night(tmp_path / "dogs", "--append"), numbers(tmp_path / "out")) == (3, list(range(6)))
    assert night(photos(tmp_path / "birds", [9]), "--prune", "--max-prune", 1) == 1
    assert numbers(tmp_path / "out") == [9]


@pytest.mark.parametrize("column", ["content", "path"])
@pytest.mark.spark
def test_a_renamed_part_and_a_table_in_new_parts(night, tmp_path, column, request):
    mode = request.getfixturevalue("on_spark") if column == "content" else ["--no-spark"]
    table = photos(tmp_path / "t.parquet" / "_photos", range(4)).parent
    frame = pd.DataFrame({column: FILES[:4] if column == "content" else [f"_photos/0{at}.png" for at in range(4)]})
    frame[:2].to_parquet(table / "a.parquet")
    frame[2:].to_parquet(table / "b.parquet")
    assert night(table, mode=mode) == 4
    (table / "a.parquet").rename(table / "c.parquet")
    assert night(table, mode=mode) == 0
    for path in table.glob("*.parquet"):
        path.unlink()
    frame[::-1].reset_index(drop=True).to_parquet(table / "d.parquet")
    assert (night(table), night(table)) == (0, 0)
    assert [(row["row_id"], row["answer"]) for row in written(tmp_path / "out", "row_id")] == [
        (f"d.parquet:{at}", str(3 - at)) for at in range(4)
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    ("link", "shown"),
    [
        ("{}.png?X-Amz-Date=SECRET{}&X-Amz-Signature=SECRET{}", "{}.png"),
        ("{}.png?token=SECRET{}", "{}.png"),
        ("photo?id={}&Expires={}&sig=SECRET{}", "photo?id={}"),
    ],
)
def test_urls_that_are_signed_again(night, url, tmp_path, name, link, shown):
    for day in range(2):
        frame = pd.DataFrame({"url": [f"{url}/{link.format(at, day, day)}" for at in range(2 + day)]})
        (frame.to_csv if name == "a.csv" else frame.to_parquet)(tmp_path / name, index=False)
        assert night(tmp_path / name) == 2 - day
    rows = written(tmp_path / "out")
    assert [(row["path"], row["answer"]) for row in rows] == [(f"{url}/{shown.format(at)}", str(at)) for at in range(3)]
    assert "SECRET" not in str(rows)
    labels = [{"url": cell, "label": str(at)} for at, cell in enumerate(frame.url)]
    assert sparkvlm.evaluate(tmp_path / "out", labels).scores["answer"].right == 3


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    "link", ["download_v2?token={}", "scan2026.png?token={}", "preview.png?token={}", "show?key={}"]
)
def test_a_query_that_names_the_image_is_no_signature(night, url, tmp_path, name, link):
    for some in [40, 41], [42, 40, 41]:
        frame = pd.DataFrame({"url": [f"{url}/{link.format(at)}" for at in some]})
        (frame.to_csv if name == "a.csv" else frame.to_parquet)(tmp_path / name, index=False)
        night(tmp_path / name)
    paths = {row["path"] for row in written(tmp_path / "out")}
    assert (numbers(tmp_path / "out"), len(paths), "=" in str(paths)) == ([40, 41, 42], 3, False)


def test_one_image_whose_rows_are_signed_apart(night, url, tmp_path):
    for day in range(2):
        rows = [f"{url}/{at // 2}.png?token={day}-{at},Question {at}?\n" for at in range(3)]
        (tmp_path / "a.csv").write_text("url,prompt\n" + "".join(rows))
        assert (night(tmp_path / "a.csv"), numbers(tmp_path / "out")) == (0 if day else 3, [0, 0, 1])


@pytest.mark.parametrize("column", ["content", "path"])
def test_rows_that_change_their_places(night, server, tmp_path, column, monkeypatch):
    photos(tmp_path, range(9))
    replace_file = storage.replace_file

    def watched(*args):
        replace_file(*args)
        ids = [row["row_id"] for row in written(tmp_path / "out")]
        assert len(set(ids)) == len(ids)

    def laid_out(*parts):
        shutil.rmtree(table := tmp_path / "t.parquet", ignore_errors=True)
        table.mkdir()
        for at, some in enumerate(parts):
            cells = [FILES[n] if column == "content" else f"0{n}.png" for n in some]
            pd.DataFrame({column: cells}).to_parquet(table / f"{at}.parquet")
        return table

    def placed():
        return [(row["row_id"].partition(".")[0], row["answer"]) for row in written(tmp_path / "out", "row_id")]

    monkeypatch.setattr(storage, "replace_file", watched)
    assert night(laid_out([0, 1], [2, 3]), "--rows-per-step", 1) == 4
    assert night(laid_out([3, 2], [1, 0])) == 0
    assert placed() == [("0", "3"), ("0", "2"), ("1", "1"), ("1", "0")]
    # A deleted row stays until it is pruned, though another has its place.
    assert (night(laid_out([2], [1, 0])), numbers(tmp_path / "out")) == (0, [0, 1, 2, 3])
    server.reply = lambda _: error(500)
    assert night(laid_out([8, 2, 1, 0]), "--prune", ok=False) == 1
    assert placed() == [("0", None), ("0", "2"), ("0", "1"), ("0", "0")]


def test_another_days_list_about_the_same_images(night, tmp_path):
    photos(tmp_path, range(2))
    for day in "mon", "tue":
        (tmp_path / f"{day}.csv").write_text(f"path,prompt\n00.png,{day}?\n01.png,{day}?\n")
    night(tmp_path / "mon.csv")
    assert night(tmp_path / "tue.csv", ok=False) == 0 and "None of the 2 keys" in night.said
    assert (night(tmp_path / "tue.csv", "--append"), numbers(tmp_path / "out")) == (2, [0, 0, 1, 1])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "{}.parquet"])
def test_another_days_folder_with_the_same_names(night, tmp_path, name):
    for at, day in enumerate(["mon", "tue"]):
        (tmp_path / day).mkdir()
        (tmp_path / day / "a.png").write_bytes(FILES[at])
        frame = pd.DataFrame({"path": ["a.png"]})
        (frame.to_csv if name == "a.csv" else frame.to_parquet)(tmp_path / day / name.format(day), index=False)
    night(tmp_path / "mon" / name.format("mon"))
    before, tuesday = contents(tmp_path / "out"), tmp_path / "tue" / name.format("tue")
    assert (night(tuesday, ok=False), contents(tmp_path / "out")) == (0, before)
    night(tuesday, "--append", ok=name == "{}.parquet")
    assert numbers(tmp_path / "out") == ([0, 1] if name == "{}.parquet" else [0])
    # A folder that was only moved is the same input.
    moved = (tmp_path / "mon").rename(tmp_path / "archive")
    assert night(moved / name.format("mon")) == 0


def test_an_edited_row_of_an_inline_image(night, tmp_path):
    for note in "a", "b":
        (tmp_path / "a.csv").write_text(f"image,note\n{base64.b64encode(FILES[4]).decode()},{note}\n")
        night(tmp_path / "a.csv")
    assert [(row["answer"], row["note"]) for row in written(tmp_path / "out")] == [("4", "b")]


def test_an_edited_row_replaces_its_old_one(night, server, url, tmp_path):
    photos(tmp_path, range(3))
    listing, reply = tmp_path / "a.csv", server.reply

    def notes():
        return sorted((row["answer"], row["note"]) for row in written(tmp_path / "out"))

    listing.write_text(f"path,note\n00.png,a\n{url}/1.png,a\n02.png,x\n02.png,y\n")
    night(listing)
    listing.write_text(f"path,note\n00.png,b\n{url}/1.png,b\n02.png,x\n02.png,z\n")
    server.reply = lambda seen: error(500)
    night(listing, ok=False)
    assert [row["note"] for row in written(tmp_path / "out") if row["answer"] in ("0", "1")] == ["a", "a"]
    server.reply = reply
    assert (night(listing), night(listing)) == (3, 0)
    # The third picture has two rows, so nothing says that z is y edited.
    assert notes() == [("0", "b"), ("1", "b"), ("2", "x"), ("2", "y"), ("2", "z")]


@pytest.mark.skipif(not hasattr(pa, "binary_view"), reason="this pyarrow cannot read the files that deltalake rewrites")
def test_a_delta_table_is_read_as_it_stands(night, tmp_path):
    table, shops = tmp_path / "my table", ["a b", "c/d", None, "a b", "a b"]
    write_deltalake(table, pa.table({"content": FILES[10:12], "n": [0, 1], "shop": shops[:2]}), partition_by="shop")
    write_deltalake(table, pa.table({"content": FILES[:5], "n": range(5), "shop": shops}), mode="overwrite")
    assert night(table) == 5
    DeltaTable(table).delete("n = 0")
    DeltaTable(table).update({"n": "30"}, predicate="n = 3")
    assert night(table, "--prune") == 1
    assert [(row["answer"], row["n"], row["shop"]) for row in written(tmp_path / "out", "answer")] == [
        *(("1", "1", "c/d"), ("2", "2", None), ("3", "30", "a b"), ("4", "4", "a b"))
    ]
    shutil.copytree(table, tmp_path / "lake" / "inner")
    for source in next(table.glob("shop=a*")), next(table.glob("shop=a*/*.parquet")), tmp_path / "lake":
        assert night(source, ok=False) == 0 and "may hold deleted rows" in night.said


@pytest.mark.parametrize(("marker", "name"), [("metadata/00001-a.metadata.json", "Iceberg"), (".hoodie/a", "Hudi")])
def test_other_table_formats_are_refused_by_name(night, tmp_path, marker, name):
    for folder in "data", os.path.dirname(marker):
        (tmp_path / "t" / folder).mkdir(parents=True)
    (tmp_path / "t" / marker).write_text("{}")
    pd.DataFrame({"content": FILES[:1]}).to_parquet(tmp_path / "t" / "data" / "a.parquet")
    for source in tmp_path / "t", tmp_path / "t" / "data":
        assert night(source, ok=False) == 0 and f"the {name} " in night.said
