import io
import json
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from sparkvlm.images import archives
from sparkvlm.images.reader import Reader
from sparkvlm.images.sources import Access
from sparkvlm.jobs.inputs.kinds import table_of
from sparkvlm.jobs.inputs.table import IMAGE
from tests.cli.helpers import SHORT, answer, invoke, written
from tests.spark.helpers import images
from tests.support import document, object_store

FILES = images(4)
KINDS = ["a.tar", "a.tar.gz", "a.zip"]


def pack(path, files):
    """A dict, or pairs where a name comes twice."""
    files = list(files.items()) if isinstance(files, dict) else files
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files:
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as archive:
        for name, data in files:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def contents(path):
    """Each row's image, both from its cell and from its path alone, and what was skipped."""
    table, reader = table_of(str(path), None, None), Reader(Access(None))
    rows = [row for split in table.splits for row in split.rows(reader.access)]
    assert len(rows) == table.count
    assert all(reader.read(row[IMAGE]) == reader.read(row["path"]) for row in rows)
    return {row["path"].removeprefix(f"{path}/"): reader.read(row[IMAGE]) for row in rows}, table.skipped


@pytest.mark.parametrize("mode", [pytest.param("spark", marks=pytest.mark.only_on(4)), "in_process"], indirect=True)
def test_shards_with_their_texts_then_a_resume(mode, tmp_path):
    (shards := tmp_path / "shards").mkdir()
    pack(shards / "00.tar", {"k0.png": FILES[0], "k0.txt": b"Who?\n", "k0.json": b'{"n": 0}', "k1.png": FILES[1]})
    pack(shards / "01.tar.gz", {"k0.left.png": FILES[2], "k0.txt": b"Where?", "k0.cls": b"7", "k2.jpg": b"junk"})
    pack(shards / "02.zip", {"deep/er/é.png": FILES[3], "deep/er/é.txt": "Où ?".encode(), "README": b""})
    flags = ["run", shards, *SHORT, *mode, "--prompt-col", "txt", "--prompt", "What?", "-o", tmp_path / "out"]
    assert "02.zip/README (not named as an image)" in invoke(*flags)
    rows = [
        (row["path"].removeprefix(f"{shards}/"), row["answer"] or row["error_kind"], row["cls"], row["json"])
        for row in written(tmp_path / "out")
    ]
    assert rows == [
        ("00.tar/k0.png", answer(FILES[0], "Who?"), None, '{"n": 0}'),
        ("00.tar/k1.png", answer(FILES[1], "What?"), None, None),
        ("01.tar.gz/k0.left.png", answer(FILES[2], "Where?"), "7", None),
        ("01.tar.gz/k2.jpg", "not_an_image", None, None),
        ("02.zip/deep/er/é.png", answer(FILES[3], "Où ?"), None, None),
    ]
    with zipfile.ZipFile(shards / "02.zip", "a") as archive:
        archive.writestr("new.png", FILES[0])
    pack(shards / "00.tar", {"k0.png": FILES[1], "k0.json": b"{}"})
    assert "\n2 row(s) in" in invoke(*flags, "--prune")
    again = written(tmp_path / "out")
    assert [again[0]["answer"], again[-1]["answer"], len(again)] == [
        answer(FILES[1], "What?"),
        answer(FILES[0], "What?"),
        5,
    ]


def test_documents_limits_labels_and_the_report(tmp_path):
    files = {"a.png": FILES[0], "big.png": FILES[1] + bytes(10**6), "doc.pdf": document(2)}
    for name in KINDS:
        flags = ["run", pack(tmp_path / name, files), *SHORT, "--no-spark", "--max-image-bytes", 10**6]
        invoke(*flags, "-o", tmp_path / "out", "--overwrite")
        assert [(row["page"], row["error_kind"]) for row in written(tmp_path / "out")] == [
            *((1, None), (None, "too_many_bytes"), (1, None), (2, None))
        ]
        for more in [], ["--images", tmp_path / name]:
            assert "could not be read" not in invoke("report", tmp_path / "out", *more)
    (tmp_path / "labels.jsonl").write_text(json.dumps({"path": "a.png", "answer": answer(FILES[0])}))
    assert "100" in invoke("evaluate", tmp_path / "out", "--labels", tmp_path / "labels.jsonl")


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
def test_only_places_are_staged_and_a_tar_is_listed_no_more(name, tmp_path, monkeypatch):
    (split,) = table_of(str(pack(tmp_path / name, {"x" * 200 + ".png": FILES[0]})), None, None).splits
    (row,) = split.rows(Access(None))
    assert row[IMAGE]["bytes"] is None
    if name == "a.tar":
        monkeypatch.delattr(archives, "members")
    assert Reader(Access(None)).read(row[IMAGE]) == FILES[0]
    monkeypatch.undo()
    pack(tmp_path / name, {"first.png": FILES[1], "x" * 200 + ".png": FILES[2]})
    assert Reader(Access(None)).read(row[IMAGE]) == FILES[2]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", [*KINDS, "a.tar.bz2", "a.tar.xz"])
def test_odd_names_stay_inside(name, tmp_path):
    (tmp_path / "b.png").write_bytes(b"outside")
    files = [("./a.png", b"old"), ("../b.png", b"1"), ("/c.png", b"2"), ("a.png", b"3"), ("__MACOSX/._a.png", b"")]
    found, skipped = contents(pack(tmp_path / name, [*files, ("d.zip/e.png", b"4"), ("c.txt", b"caf\xe9")]))
    assert found == {"../b.png": b"1", "c.png": b"2", "a.png": b"3", "d.zip/e.png": b"4"}
    assert [line.removeprefix(f"{tmp_path / name}/") for line in skipped] == [
        *("a.png (added again later)", "__MACOSX/._a.png (not named as an image)", "c.txt (not UTF-8 text)")
    ]


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the tar command")
def test_links_and_joined_tars(tmp_path):
    (tmp_path / "a.png").write_bytes(b"1")
    (tmp_path / "hard.png").hardlink_to(tmp_path / "a.png")
    (tmp_path / "soft.png").symlink_to("a.png")
    made = subprocess.run(["tar", "cf", "-", "a.png", "hard.png", "soft.png"], cwd=tmp_path, capture_output=True)
    (tmp_path / "in.tar").write_bytes(made.stdout + pack(tmp_path / "more.tar", {"b.png": b"2"}).read_bytes())
    assert contents(tmp_path / "in.tar")[0] == {"a.png": b"1", "hard.png": b"1", "soft.png": b"1", "b.png": b"2"}


def test_zips_from_macos_and_windows(tmp_path):
    data = pack(tmp_path / "a.zip", {"caf__.png": b"1", "dir\\b.png": b"2"}).read_bytes()
    (tmp_path / "a.zip").write_bytes(data.replace(b"caf__", "café".encode()))
    assert contents(tmp_path / "a.zip")[0] == {"café.png": b"1", "dir/b.png": b"2"}


def test_an_archive_that_lacks_files_is_refused(tmp_path):
    files = {f"{at}.png": bytes([at]) * 512 for at in range(3)}
    whole = {name: pack(tmp_path / name, files).read_bytes() for name in KINDS}
    tar = whole["a.tar"]
    damaged = [("a.tar", data) for data in (tar[:1024], tar[:1100], tar[:1700], tar[:1024] + b"?" + tar[1025:], b"")]
    for name, data in [*damaged, *((name, whole[name][:-30]) for name in KINDS[1:])]:
        (tmp_path / name).write_bytes(data)
        said = invoke("run", tmp_path / name, *SHORT, "--no-spark", "-o", tmp_path / "out", ok=False)
        assert f"{name} is damaged or cut short" in said


def test_a_bad_file_in_a_zip_spoils_no_other(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, data in zip(("a.png", "flipped.png", "locked.png"), FILES, strict=False):
            archive.writestr(name, data)
        archive.writestr("odd.png", FILES[3], zipfile.ZIP_BZIP2)
        archive.getinfo("locked.png").flag_bits |= 1
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(FILES[1], FILES[1][:-1] + b"?"))
    invoke("run", tmp_path / "a.zip", *SHORT, "--no-spark", "--max-error-rate", 1, "-o", tmp_path / "out")
    assert [row["answer"] or row["error_kind"] for row in written(tmp_path / "out")] == [
        *(answer(FILES[0]), "damaged_image", "unsupported_image", "unsupported_image")
    ]


def test_a_huge_text_beside_an_image_is_refused_unread(tmp_path, monkeypatch):
    path = pack(tmp_path / "a.zip", {"a.jpg": FILES[0], "a.txt": bytes(8 * 2**20 + 1)})
    monkeypatch.setattr(archives, "read", None)
    with pytest.raises(ValueError, match=r"a\.zip/a\.txt is over 8 MiB"):
        table_of(str(path), None, None)
    files = {f"{at}.{kind}": bytes(8 * 2**20 * (kind == "txt")) for at in range(5) for kind in ("jpg", "txt")}
    with pytest.raises(ValueError, match="over ten times its size"):
        table_of(str(pack(tmp_path / "b.zip", files)), None, None)


def test_ranges_and_archives_beside_loose_images(tmp_path):
    for at in range(3):
        pack(tmp_path / f"s-{at:03}.tar", {"a.pdf": document(1)})
    assert table_of(f"{tmp_path}/s-{{000..001}}.tar", None, None).count == 2
    with pytest.raises(ValueError, match=r"s-003\.tar is not a folder or a file"):
        table_of(f"{tmp_path}/s-{{000..003}}.tar", None, None)
    (tmp_path / "cover.png").write_bytes(FILES[0])
    table = table_of(str(tmp_path), None, None)
    assert (table.count, sum("an archive beside loose images" in line for line in table.skipped)) == (1, 3)


def test_archives_in_a_store(tmp_path):
    objects = {f"in/{name}": pack(tmp_path / name, {"a.png": FILES[at]}).read_bytes() for at, name in enumerate(KINDS)}
    with object_store(objects) as options:
        for source, names in ("in", KINDS), ("in/a.tar", KINDS[:1]):
            invoke("run", f"s3://bucket/{source}{options}", *SHORT, "--no-spark", "-o", tmp_path / "out", "--overwrite")
            assert {row["path"]: row["answer"] for row in written(tmp_path / "out")} == {
                f"s3://bucket/in/{name}/a.png": answer(FILES[at]) for at, name in enumerate(names)
            }
