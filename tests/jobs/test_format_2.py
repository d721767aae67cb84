"""The samples of format 2 resume, with no row redone."""

import os
import shutil

import pytest

import sparkvlm
from tests.cli.helpers import invoke, written
from tests.jobs import half_written as jobs
from tests.support import DATA


def test_the_commands_output_with_an_amended_row(tmp_path):
    out = shutil.copytree(DATA / "format_2" / "listed", tmp_path / "out")
    before = [row for row in written(out) if row["sparkvlm_state"] == "done"]
    flags = ["run", *jobs.listed(tmp_path, True), "--no-spark", "-o", out, "--resume"]
    for row in before:  # a version is the file's size and time, and another Pillow may write other sizes
        size, time = map(int, row["sparkvlm_version"].split("@"))
        os.truncate(path := tmp_path / "in" / os.path.basename(row["path"]), size)
        os.utime(path, ns=(time, time))
    assert "3 row(s) in" in invoke(*flags)
    kept = [{**row, "confidence": None, "path": row["path"].replace(jobs.ROOT, str(tmp_path))} for row in before]
    assert [row for row in written(out) if row in kept] == kept
    assert any(" amends " in row["sparkvlm_run"] for row in before)


@pytest.mark.only_on(4)
def test_a_pipelines_output(spark, tmp_path):
    out = shutil.copytree(DATA / "format_2" / "pipeline", tmp_path / "out")
    stats = sparkvlm.write(table_or_path=out, resume=True, version="content", **jobs.pipeline(spark, tmp_path, True))
    assert (stats.rows, stats.skipped, len(written(out, "id"))) == (3, 4, 8)
