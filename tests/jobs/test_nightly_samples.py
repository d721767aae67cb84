"""What the nightly jobs of each format left still resumes, and is not paid for again."""

import shutil

import pandas as pd
import pytest

import sparkvlm
from tests.cli.helpers import invoke, written
from tests.jobs import nightly_jobs as jobs
from tests.support import DATA

FORMATS = ["format_2_nightly", "format_3"]


@pytest.fixture
def mock():
    with jobs.servers() as made:
        yield made


def copied(format, name, tmp_path):
    return shutil.copytree(DATA / format / name, tmp_path / name)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["signed_list", "signed_table"])
def test_signed_urls_and_a_default_that_was_spelt_out(format, name, mock, tmp_path):
    folder = copied(format, name, tmp_path)
    assert "0 row(s) in" in invoke(*jobs.command(name, folder, mock), "--resume")
    links = pd.DataFrame({"url": [link.replace("old", "new") for link in jobs.LINKS]})
    (links.to_csv if name == "signed_list" else links.to_parquet)(folder / jobs.INPUTS[name], index=False)
    invoke(*jobs.command(name, folder, mock), "--resume")
    assert list(pd.read_csv(folder / "out.csv").path) == [link.partition("&")[0] for link in jobs.LINKS]
    assert not list(folder.glob("*edited*"))
    assert (sorted(pd.read_csv(folder / "out.csv").answer), mock.seen) == (["no", "yes", "yes"], [])


@pytest.mark.parametrize("format", FORMATS)
def test_a_cascades_fit(format, mock, tmp_path):
    said = invoke(*jobs.command("cascade", folder := copied(format, "cascade", tmp_path), mock), "--resume")
    assert "48 row(s) in" in said and "Fitting" not in said
    assert sorted(pd.read_csv(folder / "out.csv").answer) == ["no"] * 25 + ["yes"] * 25


def test_a_commit_that_was_left_half_done(mock, tmp_path):
    """One key had left `retry`, and not yet reached `done`."""
    folder = copied("format_3", "interrupted", tmp_path)
    assert len(written(folder / "out.csv.parts")) == 2
    invoke(*jobs.command("signed_list", folder, mock), "--resume")
    assert (list(pd.read_csv(folder / "out.csv").answer), mock.seen) == (["yes", "no", "yes"], [])


@pytest.mark.only_on(3)  # which wrote them
@pytest.mark.parametrize(
    ("format", "said"), zip(FORMATS, ["written with a longer key", "with the key .day,id."], strict=True)
)
def test_a_key_of_two_columns(format, said, spark, mock, tmp_path):
    out = copied(format, "days", tmp_path)
    with pytest.raises(ValueError, match=said):
        sparkvlm.write(*jobs.days(spark, mock, [3]), out, key="id", keep="day", resume=True)
    stats = sparkvlm.write(*jobs.days(spark, mock, [2, 3]), out, key=["id", "day"], resume=True)
    assert (stats.rows, stats.skipped, len(written(out, "id"))) == (2, 2, 6)
    with pytest.raises(ValueError, match="in their prompt or image column"):
        sparkvlm.write(*jobs.days(spark, mock, [4], larger=False), out, key=["id", "day"], resume=True)
