"""Outputs that commit 2015629 left half written resume, with no row redone or lost."""

import dataclasses
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparkvlm
from sparkvlm.bundles.bundle import FileEntry
from sparkvlm.bundles.source import Source
from sparkvlm.jobs.fingerprint import METHOD
from tests.cli.helpers import answer, invoke, written
from tests.jobs import half_written as jobs
from tests.spark.helpers import images
from tests.support import DATA, checkpoint, object_store


def copied(name, folder):
    """With its paths moved to where the input now lies."""
    out = shutil.copytree(DATA / "format_1_half_written" / name, folder / "out")
    for path in out.glob("*/*.parquet") if name.startswith("photos") else ():
        table = pq.ParquetFile(path).read()
        paths = pa.array([text.replace(jobs.ROOT, str(folder)) for text in table["path"].to_pylist()])
        pq.write_table(table.set_column(0, "path", paths), path)
    return out


def ages(rows, name):
    """For each row: whether it is as the old release left it, and its error."""
    assert all((row["sparkvlm_time"] is None) == row["sparkvlm_run"].startswith("v1 ") for row in rows)
    assert all(row["sparkvlm_version"] for row in rows if row["sparkvlm_time"] is None)
    return [(name(row), "old" if row["sparkvlm_time"] is None else "new", row["error_kind"]) for row in rows]


def base_name(row):
    return row["path"].rpartition("/")[2]


LISTED = {
    *(("a.png", "old", None), ("b.png", "old", None), ("bad.png", "old", "not_an_image"), ("two.pdf", "old", None)),
    *(("far.png", "new", None), ("late.png", "new", None), ("new.png", "new", None)),
}


@pytest.mark.parametrize(
    ("name", "on"), [("listed_spark", False), ("listed_in_process", True), ("listed_in_process", False)]
)
@pytest.mark.spark
def test_a_list(name, on, request, tmp_path):
    out, mode = copied(name, tmp_path), request.getfixturevalue("on_spark") if on else ["--no-spark"]
    before = [row for row in written(out) if row["error_kind"] in (None, "not_an_image")]
    flags = ["run", *jobs.listed(tmp_path, True), "-o", out, "--resume"]
    said = invoke(*flags, *mode)
    assert "3 row(s) in" in said and "Recorded a first version for 5 row(s)" in said
    rows = written(out)
    assert (set(ages(rows, base_name)), len(rows)) == (LISTED, 8)
    assert [{key: row[key] for key in before[0]} for row in rows if row["sparkvlm_time"] is None] == before
    assert "0 row(s) in" in invoke(*flags, "--no-spark")


def test_a_folder(tmp_path):
    invoke("run", *jobs.photos(tmp_path, True), "--no-spark", "-o", copied("photos_in_process", tmp_path), "--resume")
    found = ages(written(tmp_path / "out"), base_name)
    assert (set(found), len(found)) == (LISTED - {("far.png", "new", None)}, 7)


@pytest.mark.only_on(3)
def test_a_pipeline(spark, tmp_path):
    out, job = copied("pipeline_spark", tmp_path), jobs.pipeline(spark, tmp_path, True)
    stats = sparkvlm.write(table_or_path=out, resume=True, version="content", **job)
    names = jobs.files(tmp_path, True)
    # As any reader sees it, with no schema merged.
    rows = [row.asDict() for row in spark.read.parquet(str(out)).collect()]
    assert set(ages(rows, lambda row: names[row["id"]].rpartition("/")[2])) == LISTED
    assert (stats.rows, stats.skipped, len(rows), len(written(out, "id"))) == (3, 4, 8, 8)
    assert {row["finish_reason"] for row in rows if row["sparkvlm_time"] is None} == {None}


@pytest.mark.only_on(3)
@pytest.mark.parametrize(("name", "on"), [("partitioned_spark", False), ("partitioned_in_process", True)])
@pytest.mark.spark
def test_ids_without_their_partition_are_migrated(name, on, request, tmp_path):
    out, mode = copied(name, tmp_path), request.getfixturevalue("on_spark") if on else ["--no-spark"]
    invoke("run", *jobs.partitioned(tmp_path, True), *mode, "-o", out, "--resume")
    rows, files = written(out, "row_id"), images(5)
    assert ages(rows, lambda row: row["row_id"]) == [
        *((f"shop=north/{place}", "old", None) for place in ("0.parquet:0", "0.parquet:1", "1.parquet:0")),
        *((f"shop=south/0.parquet:{index}", "new", None) for index in (0, 1)),
    ]
    assert [row["answer"] for row in rows] == [answer(files[at], "What?") for at in (0, 1, 4, 2, 3)]


def test_only_ambiguous_ids_are_redone(tmp_path):
    invoke("run", *jobs.nested(tmp_path, True), "--no-spark", "-o", copied("nested_in_process", tmp_path), "--resume")
    assert [found[:2] for found in ages(written(tmp_path / "out", "row_id"), lambda row: row["row_id"])] == [
        *(("a/0.parquet:0", "new"), ("a/0.parquet:1", "new"), ("a/1.parquet:0", "old")),
        *(("b/0.parquet:0", "new"), ("b/0.parquet:1", "new")),
    ]


@pytest.mark.parametrize("paths", [True, False])
def test_an_old_row_never_takes_another_files_id(paths, tmp_path):
    """The old release answered two days' files under the same ids. Then the first day's went."""
    out, files = copied("nested_in_process", tmp_path), images(2)
    (old,) = out.glob("*/*.parquet")
    row = pq.ParquetFile(old).read().slice(0, 1)
    assert row["row_id"].to_pylist() == ["0.parquet:0"]
    days = [row.set_column(1, "path", pa.array([day if paths else None], pa.string())) for day in ("mon", "tue")]
    pq.write_table(pa.concat_tables(days), old)
    (tmp_path / "t" / "day2").mkdir(parents=True)
    pq.write_table(
        pa.table({"content": files[1:], **({"path": ["tue"]} if paths else {})}), tmp_path / "t/day2/0.parquet"
    )
    invoke("run", tmp_path / "t", *jobs.FLAGS, "--no-spark", "-o", out, "--prune")
    assert ages(written(out), lambda row: (row["row_id"], row["path"])) == [
        (("day2/0.parquet:0", "tue" if paths else None), "old" if paths else "new", None)
    ]


def test_cut_object_keys_are_migrated(tmp_path):
    out = copied("objects_in_process", tmp_path)
    with object_store(jobs.objects(True)) as options:
        invoke("run", f"s3://bucket/in{options}", *jobs.FLAGS, "--no-spark", "-o", out, "--resume")
    assert [found[:2] for found in ages(written(out), base_name)] == [
        *(("only#1.png", "old"), ("plain.png", "old"), ("twin?1.png", "new"), ("twin?2.png", "new")),
    ]


def reconverted(folder):
    """The same checkpoint, as a converter that writes other bytes would leave it."""
    bundle = Source.resolve(checkpoint("qwen2vl")).bundle("fp32")
    shutil.copytree(bundle.folder, folder)
    (folder / "extra").write_text("A later release's file.")
    files = {**bundle.manifest.files, "extra": FileEntry.of(folder / "extra")}
    dataclasses.replace(bundle.manifest, files=files).write(folder)
    return ["--model", folder]


@pytest.mark.parametrize("old_bundle_is_cached", [True, False])
def test_after_a_later_release_reconverts_and_changes_its_method(old_bundle_is_cached, tmp_path, monkeypatch, recwarn):
    out, later = copied("listed_spark", tmp_path), reconverted(tmp_path / "bundle")
    flags = ["run", *jobs.listed(tmp_path, True), "--no-spark", "-o", out, "--resume"]
    invoke(*flags)
    monkeypatch.setattr("sparkvlm.bundles.convert.CONVERTER_REVISION", 2)
    monkeypatch.setattr("sparkvlm.jobs.fingerprint.METHOD", METHOD + 1)
    if not old_bundle_is_cached:
        monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path / "empty"))
    with (tmp_path / "in" / "list.csv").open("a") as file:
        file.write("a.png,another\n")
    assert "1 row(s) in" in invoke(*flags, *later)
    methods = sorted(row["sparkvlm_run"].partition("method=")[2] for row in written(out))
    assert methods == [*[""] * 5, *[str(METHOD)] * 3, str(METHOD + 1)]
    assert any("no longer in the cache" in str(item.message) for item in recwarn) != old_bundle_is_cached


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--model", checkpoint("phi3v")], "model"), (["--precision", "int8"], "model"), (["-p", "Who?"], "prompt")],
)
def test_another_job_is_still_refused(flags, said, tmp_path):
    Source.resolve(checkpoint("qwen2vl")).bundle("fp32")
    out = copied("partitioned_spark", tmp_path)
    before = written(out, "row_id")
    job = [*jobs.partitioned(tmp_path, True), *flags, "--no-spark", "-o", out, "--resume"]
    assert f"in their {said}," in invoke("run", *job, ok=False)
    assert written(out, "row_id") == before


def test_a_checkpoint_that_was_copied_and_converted_again_is_the_same_model(tmp_path):
    flags = ["run", *jobs.photos(tmp_path, False), "--no-spark", "-o", tmp_path / "out"]
    invoke(*flags, *reconverted(tmp_path / "bundle"))
    copy = shutil.copytree(checkpoint("qwen2vl"), tmp_path / "copy")
    assert "0 row(s) in" in invoke(*flags, "--model", copy, "--resume")
