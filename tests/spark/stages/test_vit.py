"""ViTForImageClassification through Spark, on tiny checkpoints."""

import json

import pytest
from pyspark.ml import PipelineModel

import sparkvlm
from sparkvlm import Request, Result, functions
from sparkvlm.annotator import Cascade, EndpointTransformer, ImageClassifier, ViTForImageClassification
from tests.backends.test_vit import LABELS, expected, softmax
from tests.mock_server import MODEL, chat_server, is_warm, tinted
from tests.spark.helpers import assembler, fitted, read, table, texts
from tests.support import checkpoint, edited_checkpoint, encoded, one, tiny


def vit(folder=None, **params):
    made = ViTForImageClassification.loadSavedModel(folder or checkpoint("tiny_vit"))
    return made.setParams(**{"inputCols": "input", "outputCol": "class", "precision": "fp32", **params})


def test_a_saved_pipeline_writes_spark_nlps_annotation_and_the_function_agrees(spark, tmp_path):
    images, logits = expected()
    df = table(spark, [*(encoded(item.images[0]) for item in images), b"broken"]).drop("text")
    made = fitted(df, assembler(), vit(batchSize=2))
    made.save(str(tmp_path / "saved"))
    model, right = PipelineModel.load(str(tmp_path / "saved")), [LABELS[at] for at in logits.argmax(1)]
    assert model.stages[1].getClasses() == LABELS
    sparkvlm.write(model, df, tmp_path / "out", "id")
    assert sparkvlm.write(made, df, tmp_path / "out", "id", resume=True).skipped == len(images) + 1
    *rows, broken = read(spark, tmp_path / "out")
    assert (texts(rows, "class"), broken.error_kind) == (right, "not_an_image")
    (first,) = rows[0]["class"]
    assert (first.annotatorType, first.begin, first.end) == ("category", 0, len(right[0]) - 1)
    assert {"image", "origin", "height", "width", "nChannels", "mode"} <= first.metadata.keys()
    assert [float(first.metadata[name]) for name in LABELS] == pytest.approx(softmax(logits)[0], abs=1e-5)
    said = functions.generate("content", model=checkpoint("tiny_vit"), precision="fp32")
    assert [row[0] for row in df.orderBy("id").select(said["answer"]).collect()] == [*right, None]


@pytest.mark.only_on(4)
def test_sql_a_filter_and_a_regression(spark, tmp_path):
    files = tinted(2)
    scores = [one(tiny("tiny_vit_filter"), Request(None, [data])) for data in files]
    numbers = edited_checkpoint("tiny_vit", tmp_path, problem_type="regression")
    functions.register(spark, "unsafe", checkpoint("tiny_vit_filter"), precision="fp32")
    df = table(spark, files).drop("text").selectExpr("*", "unsafe(content).labels AS in_sql")
    rows = (
        fitted(df, assembler(), vit(checkpoint("tiny_vit_filter")), vit(numbers, outputCol="n")).transform(df).collect()
    )
    assert [row.class_labels for row in rows] == [row.in_sql for row in rows] == [item.value for item in scores]
    alone = one(sparkvlm.load(numbers, precision="fp32"), Request(None, files[:1]))
    assert rows[0].n_parsed.asDict() == pytest.approx(alone.value, abs=1e-5)


@pytest.mark.only_on(4)
def test_a_cascade_trains_a_head_on_its_vectors(spark, tmp_path):
    model = edited_checkpoint("tiny_vit", tmp_path, id2label=dict(enumerate(["a", "b", "yes", "no"])))
    df = assembler().transform(table(spark, tinted(60)).drop("text"))
    with chat_server(is_warm) as mock:
        second = EndpointTransformer(url=mock.url, model=MODEL, inputCols="input", choices=["yes", "no"])
        made = Cascade(first=vit(model), second=second, outputCol="warm", targetAgreement=0.8).fit(df)
        rows = made.transform(df.where("id < 6")).orderBy("id").collect()
    assert made.summary.uses_head
    assert texts(rows, "warm") == ["yes", "no"] * 3 and {row.warm_answered_by for row in rows} == {"first"}


def test_the_metadata_has_the_ten_best_of_many_labels():
    stage, scores = vit(), {f"kind {at}": at / 190 for at in range(20)}
    config = stage._config().deployed(sparkvlm.backends.cluster.THIS_MACHINE)
    (answer,) = stage._answer_format().answers(config, [""], [Result(text="kind 19", scores=scores)])
    best, metadata = [f"kind {at}" for at in range(19, 9, -1)], dict(zip(answer["keys"], answer["values"], strict=True))
    assert [key for key in metadata if key in scores] == list(json.loads(metadata["scores"])) == best


def test_each_param_is_honoured_or_refused():
    task = vit(imageMean=[0, 0, 0], resample=3, size=32, doNormalize=False)._config().task
    assert task.preprocessor == {"image_mean": [0, 0, 0], "resample": 3, "size": 32, "do_normalize": False}
    for params in {"size": 48}, {"featureExtractorType": "ViTFeatureExtractor"}, {"configProtoBytes": [1]}:
        with pytest.raises(ValueError, match="Remove the"):
            vit(**params)._config()
    with pytest.raises(ValueError, match="not one for ViTForImageClassification"):
        vit(checkpoint("tiny_dinov2"))


@pytest.mark.only_on(4)
def test_a_classifier_is_not_learnt_on_top_of_it(spark):
    learner = ImageClassifier(embedder=str(checkpoint("tiny_vit")), inputCols="input", outputCol="a", choices=["cat"])
    with pytest.raises(ValueError, match="gives no vectors"):
        learner.fit(assembler().transform(table(spark, tinted(2)).withColumnRenamed("text", "label")))
