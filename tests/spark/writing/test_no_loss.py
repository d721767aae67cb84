"""Each way in which a job once lost, doubled or stalled on rows."""

import collections
import threading

import pytest
from pyspark.ml.feature import SQLTransformer
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.jobs.claim import JobError
from sparkvlm.spark.writing.scratch import SparkScratch
from sparkvlm.spark.writing.sinks import FileSink
from tests.spark.helpers import assembler, expected, fitted, generated, images, read, stage, table, texts
from tests.support import document, kill_client, serving

FILE = images(1)[0]


def photos(spark, ids):
    return ids.select("id", F.lit(FILE).alias("content"))


def quick(df):
    return fitted(df, assembler(), stage(maxOutputLength=1))


@pytest.mark.only_on(4)
def test_an_input_that_differs_when_read_again(spark, tmp_path):
    shuffled = spark.range(1000).orderBy(F.udf(lambda: __import__("random").random(), "double")())
    df = photos(spark, shuffled.limit(40))
    stats = sparkvlm.write(quick(df), df, tmp_path / "out", key="id", rowsPerStep=25)
    assert (stats.rows, len(rows := read(spark, tmp_path / "out")), len({row.id for row in rows})) == (40, 40, 40)
    stats = sparkvlm.write(quick(df), df, tmp_path / "out", key="id", prune=True, maxPrune=1)
    assert (stats.rows + stats.skipped, len({row.id for row in read(spark, tmp_path / "out")})) == (40, 40)


@pytest.mark.only_on(3)
@pytest.mark.parametrize("later", [range(6), [0, 1, 3, 9]], ids=["appended", "changed"])
def test_a_table_that_changes_between_its_keys_and_its_rows(spark, tmp_path, monkeypatch, later):
    """The job answers the table as it stood at one moment."""
    listing, keep = tmp_path / "ids.csv", SparkScratch.keep

    def lay_out(ids):
        listing.write_text("".join(f"{number}\n" for number in ids).ljust(99, "\n"))

    def changing(scratch, name, df, **more):
        kept = keep(scratch, name, df, **more)
        if name.endswith("_keys"):
            lay_out(later)
        return kept

    lay_out(range(2))
    df = photos(spark, spark.read.schema("id int").csv(str(listing)))
    sparkvlm.write(quick(df), df, tmp_path / "out", key="id")
    lay_out(range(4))
    monkeypatch.setattr(SparkScratch, "keep", changing)
    sparkvlm.write(quick(df), df, tmp_path / "out", key="id", resume=True)
    assert [row.id for row in read(spark, tmp_path / "out")] == ([0, 1, 2, 3] if 2 in later else later)


@pytest.mark.only_on(4)
@pytest.mark.parametrize("opaque", [False, True], ids=["udf", "mapInPandas"])
def test_upstream_code_runs_once_a_row(spark, tmp_path, opaque):
    log, data = str(tmp_path / "log"), FILE

    def download(number):
        with open(log, "a") as file:
            file.write(f"{number}\n")
        return data

    def downloads(frames):
        return (frame.assign(content=frame.id.map(download)) for frame in frames)

    def night(ids):
        open(log, "w").close()
        rows = spark.range(ids)
        rows = rows.mapInPandas(downloads, "id long, content binary") if opaque else rows
        rows = rows if opaque else rows.withColumn("content", F.udf(download, "binary")("id"))
        sparkvlm.write(quick(rows), rows, tmp_path / "out", key="id", resume=True, rowsPerStep=4)
        return sorted(map(int, (tmp_path / "log").read_text().split()))

    assert night(6) == list(range(6))
    # Spark can skip a UDF for the keys that are done, but has to run mapInPandas to learn the keys.
    assert night(8) == (list(range(8)) if opaque else [6, 7])


@pytest.mark.only_on(3)
def test_a_column_named_like_the_output(spark, tmp_path):
    df = table(spark, images(2)).withColumn("Answer", F.lit("mine"))
    for name, more in ("ours", []), ("mixed", [SQLTransformer(statement="SELECT * FROM __THIS__")]):
        sparkvlm.write(fitted(df, assembler(), stage(), *more), df, tmp_path / name, key="id")
        assert texts(read(spark, tmp_path / name)) == expected(images(2))
    with pytest.raises(ValueError, match="replaces or drops 'Answer'"):
        sparkvlm.write(fitted(df, assembler(), stage()), df, tmp_path / "kept", key="id", keep="answer")


@pytest.mark.only_on(3)
def test_a_row_that_a_stage_drops_is_accounted_for(spark, tmp_path):
    df = table(spark, images(3))
    model = fitted(df, SQLTransformer(statement="SELECT * FROM __THIS__ WHERE id != 1"), assembler(), stage())
    stats = sparkvlm.write(model, df, tmp_path / "out", key="id", keep="path")
    assert [(row.path, row.error_kind) for row in read(spark, tmp_path / "out")] == [
        *(("file0", None), ("file1", "filtered_out"), ("file2", None))
    ]
    assert (stats.rows, stats.errors) == (3, 0)


@pytest.mark.only_on(4)
def test_a_write_that_goes_missing_is_no_success(spark, tmp_path, monkeypatch):
    append, df = FileSink.append, photos(spark, spark.range(5))
    monkeypatch.setattr(FileSink, "append", lambda sink, rows, *more: append(sink, rows.where("id != 3"), *more))
    with pytest.raises(JobError, match="5 keys: 1 are missing"):
        sparkvlm.write(quick(df), df, tmp_path / "out", key="id")


@pytest.mark.only_on(3)
@pytest.mark.parametrize("same_machine", [True, False])
def test_two_jobs_on_one_output(spark, tmp_path, monkeypatch, same_machine):
    df, second = photos(spark, spark.range(6)), []

    def start_another(_):
        def run():
            try:
                second.append(sparkvlm.write(quick(df), df, f"file:{tmp_path}/./out/", key="id", resume=True).rows)
            except JobError as error:
                second.append(str(error))

        if not second:
            if not same_machine:  # which has other locks
                monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
                monkeypatch.setattr("socket.gethostname", lambda: "another")
            (thread := threading.Thread(target=run)).start()
            thread.join()

    if same_machine:
        sparkvlm.write(quick(df), df, tmp_path / "out", key="id", rowsPerStep=3, progress=start_another)
        assert "Another job on this machine is writing" in second[0]
    else:
        with pytest.raises(JobError, match="Another job has taken over"):
            sparkvlm.write(quick(df), df, tmp_path / "out", key="id", rowsPerStep=3, progress=start_another)
        assert second == [3]
    assert [row.id for row in read(spark, tmp_path / "out")] == list(range(6))


@pytest.mark.only_on(4)
def test_a_row_that_kills_its_worker(spark, tmp_path):
    files = images(4)

    def respond(request):
        return kill_client(request) if request.path == "/2" else (200, {}, files[int(request.path[1:])])

    with serving(respond) as (url, _):
        df = spark.createDataFrame([(at, f"{url}/{at}") for at in range(4)], "id int, content string")
        model = fitted(df, assembler(allowedHosts="127.0.0.1"), stage(prompt="What?"))
        stats = sparkvlm.write(model, df, tmp_path / "out", key="id", keep="content")
    rows, right = read(spark, tmp_path / "out"), expected(files)
    assert texts(rows) == [*right[:2], "", right[3]]
    assert (rows[2].content, rows[2].error_kind, rows[2].answer[0].metadata["error_kind"], stats.errors_by_kind) == (
        *(f"{url}/2", "worker_died", "worker_died", {"worker_died": 1}),
    )


@pytest.mark.only_on(4)
def test_a_worker_that_dies_on_any_row_blames_none(spark, tmp_path):
    df, die = table(spark, images(2)), F.udf(lambda _: __import__("os")._exit(1))

    def answer(rows):
        return rows.withColumns({"said": generated(), "boom": die("id")})

    with pytest.raises(Exception, match="exited unexpectedly"):
        sparkvlm.write(answer, df, tmp_path / "out", key="id")
    assert not (tmp_path / "out").exists() or read(spark, tmp_path / "out") == []


@pytest.mark.only_on(4)
def test_a_long_documents_pages_are_spread(spark, tmp_path):
    df = table(spark, [document(319, "TIFF"), *[document(1, "TIFF")] * 21])
    where = SQLTransformer(statement="SELECT *, spark_partition_id() AS task FROM __THIS__")
    model = fitted(df, assembler(pages="each"), stage(maxOutputLength=1), where)
    sparkvlm.write(model, df, tmp_path / "out", key="id")
    rows = read(spark, tmp_path / "out")
    assert len({(row.id, row.page) for row in rows}) == len(rows) == 340
    assert max(collections.Counter(row.task for row in rows).values()) < 0.6 * 340
