"""The same images under other names are neither paid for nor written twice."""

import os
import shutil
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import sparkvlm
from tests.cli.helpers import invoke, written
from tests.cli.served import FILES, contents, numbering, numbers, photos
from tests.cli.test_archives import pack
from tests.mock_server import error
from tests.support import serving


@pytest.fixture
def server():
    with numbering() as made:
        yield made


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
@pytest.mark.parametrize("link", ["download?token={}", "preview.png?token={}", "show?key={}"])
def test_a_query_that_names_the_image_is_no_signature(night, url, tmp_path, name, link):
    for some in [40, 41], [42, 40, 41]:
        frame = pd.DataFrame({"url": [f"{url}/{link.format(at)}" for at in some]})
        (frame.to_csv if name == "a.csv" else frame.to_parquet)(tmp_path / name, index=False)
        night(tmp_path / name)
    paths = {row["path"] for row in written(tmp_path / "out")}
    assert (numbers(tmp_path / "out"), len(paths), "=" in str(paths)) == ([40, 41, 42], 3, False)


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
