"""A served model through Spark, on a mock server."""

import os
import tempfile
import time
from pathlib import Path

import pytest
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import functions
from sparkvlm.annotator import EndpointTransformer
from sparkvlm.base import LightPipeline
from tests.backends.test_endpoint_reasoning import thinker
from tests.mock_server import MODEL, chat_server, completion, error
from tests.spark.helpers import assembler, documents, fitted, images, read, run, table, texts

KEY = "sk-on-no-disk-5678"


def served(mock, **params):
    return EndpointTransformer(
        **{"url": mock.url, "model": MODEL, "inputCols": "input", "outputCol": "answer", **params}
    )


def numbered(spark, count):
    return table(spark, images(1) * count, [str(at) for at in range(count)])


def test_the_stage_the_function_sql_and_light_agree(spark):
    df = spark.createDataFrame([(0, "Total 1.234,50", "x"), (1, None, "y")], "id int, text string, shop string")
    with chat_server(lambda seen: {"total": "1.234,50", "asked": seen.text.partition("\n")[0]}) as mock:
        schema, where = "total DOUBLE, asked STRING", {"url": mock.url, "model": MODEL}
        model = fitted(df, documents(), served(mock, outputSchema=schema, prompt="At {shop}?"))
        functions.register(spark, "served", output_schema=schema, **where)
        said = functions.generate(None, F.lit("Total 1.234,50"), output_schema=schema, **where)
        rows = model.transform(df).withColumn("said", said).orderBy("id").collect()
        (by_sql,) = spark.range(1).select(F.expr(f"served(X'{images(1)[0].hex()}', 'Total 1.234,50')")).first()
        light = LightPipeline(model).annotate("Total 1.234,50", metadata={"shop": "x"})
    assert rows[0].answer_parsed == rows[0].said.parsed == by_sql.parsed == (1234.5, "Total 1.234,50")
    assert light["answer"] == texts(rows[:1]) and (by_sql.served_requests, by_sql.output_tokens) == (1, 10)
    assert {"model": MODEL, "engine": "endpoint", "served_tokens": "110"}.items() <= rows[0].answer[0].metadata.items()


@pytest.mark.only_on(4)
def test_limits_hold_across_two_workers(spark):
    """The table has more partitions than there are workers, and each task must not get a share of its own."""
    df = numbered(spark, 24).repartition(6)
    with chat_server(seconds=0.3) as mock:
        assert texts(run(df, assembler(), served(mock, maxConcurrency=5))) == list(map(str, range(24)))
    assert 3 < mock.peak <= 5 and len(mock.seen) == 24
    with chat_server() as mock:
        began = time.monotonic()
        run(df, assembler(), served(mock, requestsPerMinute=600))
    times = sorted(seen.at for seen in mock.seen)
    assert times[-1] - began >= 2.3 and max(sum(at <= other < at + 1 for other in times) for at in times) <= 12


def test_a_column_refuses_a_table_that_would_break_its_limit(spark):
    with chat_server() as mock, pytest.raises(Exception, match=r"Call repartition\(1\)"):
        said = functions.generate(None, "Hi", MODEL, url=mock.url, max_concurrency=1)
        spark.range(4, numPartitions=4).select(said).collect()
    with chat_server() as mock, pytest.raises(Exception, match=r"Use it in sparkvlm\.write"):
        spark.range(1).select(functions.generate(None, "Hi", MODEL, url=mock.url, request_budget=9)).collect()
    with pytest.raises(ValueError, match="precision is for a local model"):
        functions.generate(None, "Hi", MODEL, url=mock.url, precision="fp32")
    with pytest.raises(ValueError, match="max_concurrency is for an endpoint"):
        functions.generate(None, "Hi", MODEL, max_concurrency=1)


@pytest.mark.only_on(3)
def test_every_fault_in_one_job_and_the_key_nowhere(spark, tmp_path):
    faults = {
        "1": completion(None, refusal=f"No, {KEY}."),
        "2": completion("A", finish="content_filter"),
        "3": error(400, "The maximum context length is 8 tokens."),
        "4": completion("", usage=None),
        "5": error(502, KEY),
    }
    once = {"6": error(429, Retry_After="1"), "7": error(500)}
    (secret := tmp_path / "secret").write_text(KEY)
    df, out = numbered(spark, 12), tmp_path / "out"
    with chat_server(lambda seen: faults.get(seen.text) or once.pop(seen.text, seen.text), key=KEY) as mock:
        fitted(df, assembler(), served(mock, apiKeyFile=secret, requestRetries=1)).save(str(tmp_path / "saved"))
        model = PipelineModel.load(str(tmp_path / "saved"))
        stats = sparkvlm.write(model, df, out, "id")
        kinds = ["refused", "content_filtered", "prompt_too_long", "malformed_reply", "server_error"]
        assert [row.error_kind for row in read(spark, out)] == [None, *kinds, *[None] * 6]
        assert (stats.served_requests, stats.served_tokens) == (len(mock.seen), 9 * 110) == (15, 990)
        assert KEY not in str(read(spark, out)) + model.transform(df)._jdf.queryExecution().toString()
    with chat_server(key=KEY) as moved:
        model.stages[1].setUrl(moved.url)
        assert sparkvlm.write(model, df, out, "id", resume=True).rows == 1
        with pytest.raises(ValueError, match="differ from this run in their model"):
            sparkvlm.write(fitted(df, assembler(), served(moved, model="other")), df, out, "id", resume=True)
    assert texts(read(spark, out)) == ["0", "", "", "", "", *map(str, range(5, 12))]
    scratch = Path(spark.sparkContext._temp_dir).parent, os.environ["SPARKVLM_CACHE"]
    folders = [tmp_path, *scratch, *Path(tempfile.gettempdir()).glob("blockmgr-*")]
    assert [path for folder in folders for path in Path(folder).rglob("*") if holds_key(path)] == [secret]


def test_a_stage_gives_room_for_reasoning_unless_its_limit_is_set(spark):
    df = numbered(spark, 1)
    with chat_server(thinker("Ollama")) as mock:
        unset, given = (fitted(df, assembler(), served(mock, maxOutputLength=most)) for most in (None, 200))
        assert texts(unset.transform(df).collect()) == ["A cat\nIt sits."]
        assert given.transform(df).first().answer[0].metadata["error_kind"] == "cut_off"


def test_a_transient_error_is_not_hidden_by_another_annotations(spark):
    with chat_server(lambda seen: error(503) if seen.text == "B?" else completion(None, refusal="No.")) as mock:
        df = table(spark, images(1))
        asked = fitted(df, assembler(), served(mock, questions={"a": "A?", "b": "B?"}, requestRetries=0)).transform(df)
        assert sparkvlm.measure(asked, lambda rows: rows.collect()).errors_by_kind == {"server_error": 1}


def holds_key(path):
    try:
        return path.stat().st_size < 1 << 24 and KEY.encode() in path.read_bytes()
    except OSError:  # a folder, or a file that Spark has just removed
        return False


@pytest.mark.only_on(3)
def test_a_wrong_key_or_model_stops_a_job_before_it_writes(spark, tmp_path):
    df = numbered(spark, 300)
    with chat_server(key=KEY) as mock, pytest.raises(sparkvlm.EndpointError, match="refused the key"):
        sparkvlm.write(fitted(df, assembler(), served(mock)), df, tmp_path / "out", "id")
    with chat_server(owner="a gateway") as mock, pytest.raises(sparkvlm.EndpointError, match="`mick` does not exist"):
        sparkvlm.write(fitted(df, assembler(), served(mock, model="mick")), df, tmp_path / "out", "id")
    assert len(mock.seen) <= 32 and not list(tmp_path.rglob("*.parquet"))
    with pytest.raises(ValueError, match="never the key itself"):
        served(mock, apiKeyEnv=KEY)


@pytest.mark.parametrize(
    "route", [pytest.param("stage", marks=pytest.mark.only_on(4)), pytest.param("column", marks=pytest.mark.only_on(3))]
)
def test_a_budget_stops_the_job_and_a_resume_ends_it(spark, tmp_path, route):
    df, out = numbered(spark, 20), tmp_path / "out"
    with chat_server() as mock:
        said = functions.generate("content", F.col("text"), MODEL, url=mock.url, request_budget=13)
        job = fitted(df, assembler(), served(mock, requestBudget=13)) if route == "stage" else said
        with pytest.raises(sparkvlm.BudgetSpent, match="The budget is spent") as stopped:
            sparkvlm.write(job, df, out, "id", rowsPerStep=10)
        # One worker may run out of rows before its share is spent.
        assert 10 < (spent := stopped.value.stats.served_requests) == len(mock.seen) <= 13
        assert sparkvlm.write(job, df, out, "id", resume=True).served_requests == 20 - spent
    assert sorted(int(seen.text) for seen in mock.seen) == [row.id for row in read(spark, out) if not row.error]
    assert len(read(spark, out)) == 20
