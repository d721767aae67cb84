"""The mishaps of a nightly job, for every kind of output."""

import pytest
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import functions
from sparkvlm.spark.files import literal
from sparkvlm.spark.session import is_connect
from sparkvlm.spark.writing.calls import ColumnAnswering
from tests.cli.served import FILES, number_of
from tests.mock_server import MODEL, chat_server, completion, error


def check_mishaps(spark, target, format):
    down = set()

    def reply(seen):
        return error(500) if (number := number_of(seen)) in down else completion(str(number), finish="length")

    def night(pictures, **settings):
        df = spark.createDataFrame(
            [(key, FILES[at], at) for key, at in pictures.items()], "id int, content binary, v int"
        )
        asked = functions.generate("content", "Which?", MODEL, url=mock.url, request_retries=0)
        return sparkvlm.write(asked, df, target, key="id", format=format, **{"version": "v", **settings})

    def rows():
        table = spark.read.format(format or "parquet").load(literal(target)) if "/" in target else spark.table(target)
        return sorted((row.id, row.answer, row.sparkvlm_version, row.sparkvlm_state) for row in table.collect())

    with chat_server(reply) as mock:
        pictures = {key: key for key in range(22)}
        down.update([20, 21])
        night(pictures, version=None)

        # Of the two keys that wait for a retry, one gets its answer. The others get their first versions.
        down.remove(20)
        stats = night(pictures, resume=True)
        right = [*((key, str(key), str(key), "done") for key in range(21)), (21, None, "21", "retry")]
        assert (stats.rows, stats.versioned, rows()) == (2, 20, right)

        # So a change is noticed now. One changed row fails, and stays as it was.
        down.add(31)
        stats = night(pictures := {**pictures, 0: 30, 1: 31}, resume=True)
        right[0] = (0, "30", "30", "done")
        assert (stats.rows, stats.errors, stats.kept, rows()) == (3, 2, 1, right)

        down.update(range(40))
        for given, settings, raised, said in [
            (pictures, {"redo": "cut_off"}, sparkvlm.TooManyErrors, "21 of 21 rows failed"),
            ({0: 0}, {"overwrite": True}, sparkvlm.TooManyErrors, "not overwritten"),
            ({}, {"prune": True, "maxPrune": 1}, ValueError, "The input is empty"),
            ({0: 0, 50: 50}, {"prune": True}, ValueError, r"21 of the 22 keys .* such as \d+, \d+, \d+\."),
        ]:
            with pytest.raises(raised, match=said):
                night(given, **settings)
        assert rows() == right


def check_fingerprints(spark):
    df, n = spark.createDataFrame([], "n int, q string, tags array<string>, content binary"), F.col("n")
    prompts = [
        *(lambda test=test: F.when(test, "A?").otherwise("B?") for test in (n > 1, n < 1, n >= 1, n == 1, n > -1)),
        *(lambda text=text: F.lit(text) for text in ("q", "Q", "q?", "shelf #12", "shelf #13")),
        lambda: F.col("q"),
        lambda: df.q.substr(1, 2),
        lambda: F.udf(lambda text: text)("q"),
        lambda: F.udf(lambda text: text)(df.n + 1),
    ]
    if not (is_connect(spark) and spark.version.startswith("3.")):  # which cannot print these
        prompts += [lambda text=text: F.expr(text) for text in ("if(n > 1, 'A', 'B')", "if(n < 1, 'A', 'B')")]
        prompts.append(lambda: F.transform("tags", lambda tag: F.upper(tag))[0])

    def fingerprint(prompt, **options):
        column = functions.generate("content", prompt, MODEL, url="http://127.0.0.1:9/v1", **options)
        return ColumnAnswering([column], df, ["n"]).fingerprint(["n"])

    texts = [str(fingerprint(make())) for make in prompts]
    for at, make in enumerate(prompts):
        again = fingerprint(make(), max_new_tokens=200, stop_strings=[])
        assert [place for place, text in enumerate(texts) if again.matches(text, "out")] == [at]
