"""A cascade through Spark: tiny local models first, and a mock or another of them second."""

import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.annotator import Cascade, CascadeModel, EndpointTransformer
from sparkvlm.base import LightPipeline
from tests.mock_server import MODEL, chat_server, completion, is_warm, tinted, token
from tests.spark.helpers import assembler, classifier, documents, embeddings, images, read, stage, table, texts
from tests.support import DATA


def served(mock, **params):
    asked = {"inputCols": "input", "prompt": "Is it warm?", "choices": ["yes", "no"]}
    return EndpointTransformer(url=mock.url, model=MODEL, **{**asked, **params})


@pytest.mark.only_on(4)
def test_a_head_learns_the_question_and_the_model_saves_and_writes(spark, tmp_path):
    fresh = table(spark, [*tinted(20, 1000), b"broken"]).drop("text")
    with chat_server(is_warm) as mock:
        cascade = Cascade(first=embeddings(), second=served(mock), outputCol="warm", targetAgreement=0.8, sampleSize=60)
        Pipeline(stages=[assembler(), cascade]).save(str(tmp_path / "unfitted"))
        made = Pipeline.load(str(tmp_path / "unfitted")).fit(table(spark, tinted(90)).drop("text"))
        made.save(str(tmp_path / "saved"))
        model = PipelineModel.load(str(tmp_path / "saved"))
        summary = model.stages[1].summary
        assert summary == made.stages[1].summary and summary.uses_head and summary.agreement_bound >= 0.8
        assert summary.sample_rows == summary.served_requests == len(mock.seen) == 60
        stats = sparkvlm.write(model, fresh, tmp_path / "out", "id")
        assert sparkvlm.write(made, fresh, tmp_path / "out", "id", resume=True).skipped == 21
    *rows, broken = read(spark, tmp_path / "out")
    assert texts(rows, "warm") == ["yes", "no"] * 10 and stats.served_requests == len(mock.seen) - 60 == 0
    assert {row.warm_answered_by for row in rows} == {"first"} and rows[0].warm[0].metadata["engine"] == "onnx"
    assert (broken.warm_answered_by, broken.error_kind) == ("second", "not_an_image")


@pytest.mark.only_on(4)
def test_the_unsure_and_the_failed_go_up_on_one_read_of_the_input(spark):
    """The first is right from row 20 on, grows surer with each row, and refuses row 39."""

    def weak(seen):
        at = int(seen.text.partition("\n")[0])
        if at == 39:
            return completion(None, refusal="No.")
        value = str(at if at >= 20 else -1)
        return completion(f'{{"n": {value}}}', [token('{"n": '), token(value, (at + 1) / 41), token("}")])

    reads = spark.sparkContext.accumulator(0)
    text = F.udf(lambda at: reads.add(1) or str(at))
    df = spark.range(40, numPartitions=2).withColumn("text", F.lit("")).withColumn("note", text("id"))
    with chat_server(weak) as cheap, chat_server(lambda seen: {"n": int(seen.text.split()[1])}) as strong:
        first = EndpointTransformer(url=cheap.url, model=MODEL, prompt="{note}")
        second = served(strong, choices=None, prompt="Row {id}", outputSchema="n INT")
        cascade = Cascade(first=first, second=second, outputCol="out", targetAgreement=0.8)
        model = Pipeline(stages=[documents(), cascade]).fit(df)
        reads.value, before = 0, len(strong.seen)
        rows = model.transform(df).collect()
        light = LightPipeline(model).annotate(["", ""], metadata={"note": [3, 30], "id": [3, 30]})
    # Of 40 rows at a target of 0.8, 3 may disagree.
    assert [row.out_answered_by for row in rows] == ["second"] * 17 + ["first"] * 22 + ["second"]
    assert [row.out_parsed.n for row in rows] == [*range(17), -1, -1, -1, *range(20, 40)]
    assert (reads.value, len(strong.seen) - before, model.stages[1].summary.share_sent_up) == (40, 18 + 1, 0.45)
    assert [row["out"] for row in light] == [['{"n": 3}'], ['{"n": 30}']]


@pytest.mark.only_on(4)
def test_the_sample_is_drawn_from_the_whole_table_where_it_is_wanted(spark):
    df = spark.range(3000, numPartitions=3).select(
        F.col("id").cast("string").alias("text"), F.expr("id % 2 = 0 AS ask")
    )
    with chat_server(lambda _: {"answer": "yes"}) as cheap, chat_server(lambda _: {"answer": "yes"}) as strong:
        cascade = Cascade(first=served(cheap), second=served(strong), outputCol="out", sampleSize=120, whenCol="ask")
        cascade.fit(documents().transform(df))
    picked = {int(seen.text.split()[0]) for seen in strong.seen}
    assert len(picked) == len(strong.seen) == 120 and not any(at % 2 for at in picked)
    assert all(15 <= sum(start <= at < start + 750 for at in picked) <= 45 for start in range(0, 3000, 750))


@pytest.mark.only_on(3)
def test_two_local_models_and_a_table_too_small_to_show_anything(spark):
    df = assembler().transform(table(spark, images(4)))
    second = stage(questions={"pet": {"prompt": "Which?", "choices": ["cat", "dog"]}})
    alone = [row.pet for row in second.transform(df).collect()]
    for target, reason in (0.95, "The sample has 4 rows"), (0.01, None):
        first = classifier(modelShipping="always")  # so that each must find its own broadcasts
        model = Cascade(first=first, second=second, outputCol="out", targetAgreement=target).fit(df)
        rows = model.transform(df).collect()
        assert all(row.pet == text for row, text in zip(rows, alone, strict=True) if row.out_answered_by == "second")
        assert reason is None or (reason in str(model.summary) and {row.out_answered_by for row in rows} == {"second"})
    assert "first" in {row.out_answered_by for row in rows}


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (classifier, {}, "answers that can be compared"),
        (classifier, {"outputSchema": "n INT"}, "takes no output_schema"),
        (lambda: stage(choices=["a", "b"]), {"choices": ["a", "c"]}, "differ in their"),
        (lambda: stage(inputCols="other"), {"choices": ["a", "c"]}, "differ in inputCols"),
    ],
)
def test_a_pair_that_cannot_be_compared_is_refused(spark, first, second, words):
    with pytest.raises(ValueError, match=words):
        Cascade(first=first(), second=stage(**second), outputCol="out").fit(assembler().transform(table(spark, [b""])))


def test_the_stored_sample_opens(spark):
    model = CascadeModel.load(str(DATA / "cascade_1"))
    assert (model.summary.cutoff, model.summary.sample_rows, model.second.getChoices()) == (0, 30, ["yes", "no"])
    with chat_server(lambda _: {"answer": "no"}) as mock:
        for inner in model.first, model.second:
            inner.setUrl(mock.url)
        (row,) = model.transform(documents().transform(spark.sql("SELECT 'Ice' AS text"))).collect()
    assert (row.out[0].result, row.out_answered_by) == ("no", "first")
