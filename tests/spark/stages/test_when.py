"""`whenCol`: rows that are not asked cost nothing."""

import pytest
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.annotator import EndpointTransformer
from sparkvlm.base import LightPipeline
from tests.mock_server import MODEL, chat_server
from tests.spark.helpers import (
    assembler,
    classifier,
    documents,
    embeddings,
    expected,
    fitted,
    images,
    read,
    run,
    stage,
    table,
)


def flagged(spark, files):
    return table(spark, files).withColumn("ask", F.expr("CASE id % 3 WHEN 0 THEN true WHEN 1 THEN false END"))


def test_every_kind_of_annotator(spark):
    good = images(2)
    df = flagged(spark, [good[0], b"broken", None, good[1]])
    with chat_server() as mock:
        served = EndpointTransformer(url=mock.url, model=MODEL, inputCols="input", outputCol="far")
        stages = [stage(), classifier(candidateLabels=["a", "b"]), embeddings(), served]
        rows = run(df, assembler(), *(item.setWhenCol("ASK") for item in stages))
    assert [row.answer[0].result for row in (rows[0], rows[3])] == expected(good) and len(mock.seen) == 2
    for name in "answer", "label", "vec", "far":
        assert [len(row[name]) for row in rows] == [1, 0, 0, 1]
    assert {(row.answer_confidence, row.label_scores, row.vec_embedding) for row in rows[1:3]} == {(None,) * 3}


@pytest.mark.only_on(4)
def test_a_job_writes_the_rows_that_it_did_not_ask(spark, tmp_path):
    df = flagged(spark, images(3))
    stats = sparkvlm.write(fitted(df, assembler(), stage(whenCol="ask")), df, tmp_path / "out", "id")
    assert (stats.rows, stats.errors) == (3, 0)
    assert [(len(row.answer), row.sparkvlm_state) for row in read(spark, tmp_path / "out")[1:]] == [(0, "done")] * 2


def test_light_and_a_column_that_is_no_boolean(spark):
    df = flagged(spark, images(1))
    model = fitted(df, documents(), stage("tiny_gpt2", whenCol="ask"))
    found = LightPipeline(model).annotate(["a", "b", "c"], metadata={"ask": [True, False, None]})
    assert [len(row["answer"]) for row in found] == [1, 0, 0]
    with pytest.raises(ValueError, match="whenCol must be a boolean column, and 'id' is int"):
        run(df, assembler(), stage(whenCol="id"))
