import pytest
from pyspark.ml import Pipeline
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm.annotator import AnswerEvaluator
from tests.spark.helpers import assembler, fitted, generated, images, read, stage, table


def test_tuning_picks_the_choices_that_have_the_label(spark, tmp_path):
    df, model = table(spark, images(2) * 4).withColumn("label", F.lit("Cat")), stage()
    grid = ParamGridBuilder().addGrid(model.choices, [["dog", "fish"], {"cat": "a pet"}]).build()
    AnswerEvaluator(labelCol="label").save(path := str(tmp_path / "evaluator"))
    pipeline = Pipeline(stages=[assembler(), model])
    search = TrainValidationSplit(
        estimator=pipeline, estimatorParamMaps=grid, evaluator=AnswerEvaluator.load(path), trainRatio=0.1, seed=1
    )
    assert search.fit(df).validationMetrics == [0, 1]


def test_a_field_is_compared_by_its_type(spark):
    rows = [((1.5,), "$1.50"), ((2.0,), "2.5"), (None, "3"), ((4.0,), None)]
    df = spark.createDataFrame(rows, "bill struct<total: double>, right string")
    assert AnswerEvaluator(predictionCol="bill", labelCol="right", field="total").evaluate(df) == 1 / 3


def test_text_may_be_compared_loosely(spark):
    df = spark.createDataFrame([("Tea & Co.", "tea co")], "answer string, label string")
    assert [AnswerEvaluator(looseText=loose).evaluate(df) for loose in (False, True)] == [0, 1]


@pytest.mark.only_on(4)
def test_written_answers_name_their_question_yield_to_the_user_and_are_evaluated(spark, tmp_path):
    df = table(spark, images(1)).withColumns(dict.fromkeys(["confidence", "kind_confidence"], F.lit(0.25)))
    questions = {"kind": "Say", "bill": {"prompt": "Bill", "schema": "a_long_name INT, another INT"}}
    model = fitted(df, assembler(), stage(questions=questions))
    sparkvlm.write(model, df, tmp_path / "stage", "id", keep="kind_confidence")
    (row,) = read(spark, tmp_path / "stage")
    assert row.error.startswith("The question 'bill': The length limit")
    sure = float(row.answer[0].metadata["confidence"])
    assert (row.kind_confidence, round(row.sparkvlm_kind_confidence, 6)) == (0.25, sure)
    for output in tmp_path / "stage", spark.read.parquet(str(tmp_path / "stage")):
        scores = sparkvlm.evaluate(output, [{"id": 0, "kind": row.kind}]).scores
        assert scores["kind"].curve == [(row.sparkvlm_kind_confidence, 1, 1)]
    sparkvlm.write(generated(), df, tmp_path / "function", "id", keep="confidence")
    (row,) = read(spark, tmp_path / "function")
    assert row.confidence == 0.25 != row.sparkvlm_confidence
