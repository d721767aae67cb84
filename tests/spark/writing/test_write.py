import shutil

import pytest
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.base import Finisher
from tests.spark.helpers import assembler, documents, fitted, images, stage, table, texts
from tests.support import DATA, case, serving


@pytest.mark.parametrize(
    "as_table", [pytest.param(False, marks=pytest.mark.only_on(3)), pytest.param(True, marks=pytest.mark.only_on(4))]
)
def test_resume_skips_what_is_done_and_retries_what_may_pass(spark, tmp_path, as_table):
    files, down = dict(zip("abc", images(3), strict=True)), {"b"}
    target = "resumed" if as_table else str(tmp_path / "out [1]")

    def respond(request):
        name = request.path[1:]
        return (403, {}, b"") if name in down else (200, {}, files.get(name, b"junk"))

    with serving(respond) as (url, seen):
        df = spark.createDataFrame(
            [(name, f"{url}/{name}", "note") for name in "abcd"], "id string, content string, note string"
        )
        model = fitted(df, assembler(allowedHosts="127.0.0.1"), stage(), Finisher(inputCols="answer"))
        first = sparkvlm.write(model, df.where("id != 'c'"), target, key="id", keep="note")
        with pytest.raises(ValueError, match="resume=True"):
            sparkvlm.write(model, df, target, key="id", keep="note")
        down.clear()
        seen.clear()
        model.stages[1].setBatchSize(2)
        second = sparkvlm.write(model, df, target, key="id", keep="note", resume=True)
        assert sorted(request.path for request in seen) == ["/b", "/c"]
    assert (first.rows, first.errors, second.rows, second.errors, second.skipped, second.output_tokens) == (
        3,
        2,
        2,
        0,
        2,
        12,
    )
    rows = sorted((spark.table(target) if as_table else spark.read.parquet(str(tmp_path / "out*"))).collect())
    assert [(row.id, row.note, row.error_kind) for row in rows] == [
        *((name, "note", None) for name in "abc"),
        ("d", "note", "not_an_image"),
    ]
    expected = fitted(df, assembler(), stage()).transform(table(spark, images(3), [""] * 3)).collect()
    assert [row.finished_answer[0] for row in rows[:3]] == texts(expected)


@pytest.mark.only_on(4)
def test_results_are_never_mixed(spark, tmp_path):
    df = table(spark, images(1))
    sparkvlm.write(fitted(df, assembler(), stage()), df, tmp_path / "out", key="id")
    for params, said in (
        ({"prompt": "Other"}, "prompt"),
        ({"precision": "int8"}, "model"),
        ({"maxOutputLength": 7}, "settings"),
    ):
        with pytest.raises(ValueError, match=f"differ from this run in their {said},"):
            sparkvlm.write(fitted(df, assembler(), stage(**params)), df, tmp_path / "out", key="id", resume=True)
    with pytest.raises(ValueError, match="null or repeated"):
        sparkvlm.write(fitted(df, assembler(), stage()), df.union(df), tmp_path / "other", key="id")


def test_a_killed_drivers_leftovers_are_not_committed(spark, tmp_path):
    df, out = table(spark, images(2)), tmp_path / "out"
    model = fitted(df, assembler(), stage())
    sparkvlm.write(model, df.where("id = 1"), out, key="id")
    # As Hadoop leaves a task that finished in a job that did not.
    shutil.move(out / "sparkvlm_state=done", out / "_temporary/0/task_202601010000_0001_m_000000/sparkvlm_state=done")
    sparkvlm.write(model, df, out, key="id", resume=True)
    assert sorted(row.id for row in spark.read.parquet(str(out)).collect()) == [0, 1]


def test_a_mostly_failing_job_stops_after_a_sample(spark, tmp_path):
    df, steps = spark.range(2000).withColumn("content", F.lit(b"junk")), []
    with pytest.raises(sparkvlm.TooManyErrors, match="not an image"):
        sparkvlm.write(fitted(df, assembler(), stage()), df, tmp_path / "out", key="id", progress=steps.append)
    assert [100 < step.errors == step.rows < 300 for step in steps] == [True]


def test_measure(spark):
    df = table(spark, [*images(2), None])
    stats = sparkvlm.measure(
        fitted(df, assembler(), stage()).transform(df), lambda out: out.write.format("noop").mode("append").save()
    )
    assert (stats.rows, stats.errors, stats.output_tokens) == (3, 1, 12)
    assert stats.rows_per_second == 3 / stats.seconds


def test_an_output_written_in_format_1_still_resumes(spark, tmp_path):
    from sparkvlm.annotator import GPT2Transformer

    out, df = (
        shutil.copytree(DATA / "format_1" / "output", tmp_path / "out"),
        table(spark, [None] * 2, [case("tiny_gpt2", "greedy")["prompt"]] * 2),
    )
    model = fitted(df, documents(), GPT2Transformer.load(str(DATA / "format_1" / "stage")))
    stats = sparkvlm.write(model, df, out, key="id", resume=True)
    old, new = texts(sorted(spark.read.parquet(str(out)).collect()))
    assert (stats.skipped, stats.rows, old) == (1, 1, new)
