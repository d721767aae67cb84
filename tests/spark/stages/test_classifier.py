"""ImageClassifier through Spark, on tiny embedders."""

import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import functions
from sparkvlm.annotator import ImageClassifier, ImageClassifierModel
from sparkvlm.base import LightPipeline
from tests.cli.helpers import invoke
from tests.cli.test_learn import embedder, labelled
from tests.mock_server import tinted
from tests.spark.helpers import assembler, read, run, table, texts
from tests.support import checkpoint


def estimator(family, **params):
    own = {"embedder": str(checkpoint(family)), "precision": "fp32", "inputCols": "input", "outputCol": "warm"}
    return ImageClassifier(**own, **{"choices": ["yes", "no"], **params})


def photos(spark, label):
    return table(spark, [*tinted(32), b"broken"]).drop("text").withColumn("label", F.expr(label))


def test_it_fits_saves_writes_and_resumes(spark, tmp_path):
    rows = photos(spark, "CASE WHEN id BETWEEN 24 AND 31 THEN NULL WHEN id % 2 = 0 THEN 'yes' ELSE 'no' END")
    Pipeline(stages=[assembler(), estimator("tiny_dinov2", unlabelledRows=5)]).save(str(tmp_path / "unfitted"))
    made = Pipeline.load(str(tmp_path / "unfitted")).fit(rows)
    made.save(str(tmp_path / "saved"))
    model, fresh = PipelineModel.load(str(tmp_path / "saved")), table(spark, tinted(6, 1000)).drop("text")
    summary = model.stages[1].summary
    assert (summary.after.right, summary.unlabelled_rows, len(summary.left_out), summary.before) == (24, 5, 1, None)
    sparkvlm.write(model, fresh, tmp_path / "out", "id")
    assert texts(read(spark, tmp_path / "out"), "warm") == ["yes", "no"] * 3
    assert sparkvlm.write(made, fresh, tmp_path / "out", "id", resume=True).skipped == 6
    with pytest.raises(ValueError, match="learnt with multi_label"):
        made.stages[1].setMultiLabel(True).transform(assembler().transform(fresh))


@pytest.mark.only_on(4)
def test_several_labels_from_an_array_column_and_a_label_that_is_no_choice(spark):
    rows = photos(spark, "IF(id % 2 = 0, array('yes'), array())")
    found = run(rows, assembler(), estimator("tiny_dinov2", choices=["yes"], multiLabel=True))
    assert [row.warm_labels for row in found] == [["yes"], []] * 16 + [None]
    with pytest.raises(ValueError, match="'maybe' of the column 'label' is not one of the choices"):
        run(photos(spark, "'maybe'"), assembler(), estimator("tiny_clip"))


@pytest.mark.only_on(4)
def test_the_commands_folder_is_a_stage_and_a_column_function(spark, tmp_path):
    invoke(*labelled(tmp_path), "--choices", "yes,no", *embedder())
    stage = ImageClassifierModel.pretrained(tmp_path / "learnt").setParams(inputCols="input", outputCol="warm")
    fresh = table(spark, tinted(2, 1000)).withColumn("said", functions.generate("content", model=tmp_path / "learnt"))
    found = run(fresh, assembler(), stage)
    assert texts(found, "warm") == [row.said.answer for row in found] == ["yes", "no"]
    (light,) = LightPipeline(PipelineModel([assembler(), stage])).fullAnnotateImage(str(tmp_path / "photos/01.png"))
    assert light["warm"][0].result == "no"
