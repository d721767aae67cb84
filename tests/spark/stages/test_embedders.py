import json

import numpy as np
import pytest
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import Request, functions
from sparkvlm.annotator import CLIPForZeroShotClassification, ImageEmbeddings, SmolVLMTransformer, TextEmbeddings
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.base import LightPipeline
from tests.cli.helpers import invoke, lines, written
from tests.spark.helpers import assembler, classifier, documents, embedded, embeddings, fitted, images, read, run, table
from tests.support import checkpoint, document, one, tiny

MODEL = {"model": checkpoint("tiny_clip"), "precision": "fp32"}
FLAGS = ["--model", checkpoint("tiny_clip"), "--precision", "fp32"]


def labelled(data, choices, **options):
    return one(tiny("tiny_clip"), Request(None, [data]), choices=choices, **options)


@pytest.mark.only_on(4)
def test_categories_and_vectors_from_a_saved_pipeline(spark, tmp_path):
    files, labels = [*images(2), b"junk"], ["cat", "error", "height", "label_height"]
    df = table(spark, files)
    fitted(df, assembler(), classifier(candidateLabels=labels, labelTemplate="a {}"), embeddings()).save(
        str(tmp_path / "m")
    )
    model = PipelineModel.load(str(tmp_path / "m"))
    result = model.transform(df)
    *good, bad = result.orderBy("id").collect()
    assert result.schema["label"].metadata == {"annotatorType": "category"}
    assert result.schema["vec"].metadata == {
        "annotatorType": "sentence_embeddings",
        "dimension": 24,
        "ref": "checkpoint",
    }
    assert dict(result.dtypes)["vec_embedding"] == "array<float>"
    for row, data in zip(good, files, strict=False):
        right, (label,), (vec,) = labelled(data, labels, label_template="a {}"), row.label, row.vec
        assert label[:4] == ("category", 0, len(right.text) - 1, right.text)
        assert row.label_scores == json.loads(label.metadata["scores"]) == pytest.approx(right.scores, abs=1e-5)
        keys = ["cat", "label_error", "label_label_height", "label_height"]
        assert [float(label.metadata[key]) for key in keys] == pytest.approx(list(right.scores.values()), abs=1e-5)
        assert [label.metadata.get(key) for key in ("image", "origin", "height", "error")] == [
            "0",
            row.path,
            "-1",
            None,
        ]
        assert (vec.annotatorType, vec.result) == ("sentence_embeddings", row.path)
        assert vec.embeddings == row.vec_embedding == embedded(data)
    assert {item[0].metadata["error_kind"] for item in (bad.label, bad.vec)} == {"not_an_image"}
    assert (bad.label_scores, bad.vec_embedding, bad.vec[0].embeddings) == (None, None, [])

    (path := tmp_path / "0.png").write_bytes(files[0])
    (light,) = LightPipeline(model).fullAnnotateImage(str(path))
    assert (light["label"][0].result, light["vec"][0].embeddings) == (good[0].label[0].result, embedded(files[0]))
    assert light["label"][0].metadata.keys() == {"page", *good[0].label[0].metadata}


def test_each_image_of_a_row_gets_its_own_labels(spark):
    files = images(2)
    rows = [(0, files, ["a", "b"]), (1, files[:1], None), (2, [], None)]
    df = spark.createDataFrame(rows, "id int, content array<binary>, own array<string>")
    both, fixed, none = run(df, assembler(), classifier(choices=["c", "d"], choicesCol="own", multiLabel=True))
    assert [(item.metadata["image"], item.result) for item in both.label] == [
        (str(at), labelled(data, ["a", "b"], multi_label=True).text) for at, data in enumerate(files)
    ]
    assert fixed.label_labels == labelled(files[0], ["c", "d"], multi_label=True).value
    assert none.label[0].metadata["error_kind"] == "missing_image"


@pytest.mark.only_on(4)
def test_texts_by_the_stage_the_function_and_sql(spark):
    files, texts = images(3), ["a cat", "dog " * 99, ""]
    df = table(spark, files, texts)
    functions.register(spark, "vector", **MODEL)
    functions.register(spark, "kind", **MODEL, choices=["a", "b"])
    calls = {
        "of_text": functions.embed(text="text", **MODEL),
        "of_image": functions.embed("content", **MODEL),
        "picked": functions.generate("content", choices=["a", "b"], **MODEL),
        **{
            f"sql{at}": F.expr(call)
            for at, call in enumerate(["vector(NULL, text)", "vector(content)", "kind(content)"])
        },
    }
    rows = run(df.withColumns(calls), documents(), embeddings())
    for row, text in zip(rows[:2], texts, strict=False):
        assert row.vec_embedding == row.of_text.embedding == row.sql0.embedding == embedded(text)
        assert row.vec[0].result == text
    assert [row.vec[0].metadata["finish_reason"] for row in rows] == ["stop", "length", "error"]
    assert rows[2].of_text.error_kind == "empty_prompt"
    for row, data in zip(rows, files, strict=True):
        assert row.of_image.embedding == row.sql1.embedding == embedded(data)
        assert row.picked.answer == row.sql2.answer == labelled(data, ["a", "b"]).text
    light = LightPipeline(PipelineModel([documents(), embeddings()]), parse_embeddings=True).annotate("a cat")
    assert list(map(float, light["vec"][0].split())) == embedded("a cat")


@pytest.mark.only_on(4)
def test_a_text_embedder_by_a_saved_stage_the_function_and_sql(spark, tmp_path):
    texts, bert = ["a cat", "dog " * 99, ""], {"model": checkpoint("tiny_bert"), "embed_as": "query"}
    df = table(spark, images(3), texts)
    stage = TextEmbeddings.pretrained(bert["model"]).setParams(inputCols="input", outputCol="vec", embedAs="query")
    fitted(df, documents(), stage).save(str(tmp_path / "m"))
    model = PipelineModel.load(str(tmp_path / "m"))
    functions.register(spark, "sentence", **bert)
    calls = {"called": functions.embed(text="text", **bert), "sql": F.expr("sentence(text)")}
    result = model.transform(df.withColumns({**calls, "image": F.expr("sentence(content)")}))
    rows = sorted(result.collect(), key=lambda row: row.id)
    for row, right in zip(rows, tiny("tiny_bert").embed(texts, embed_as="query"), strict=True):
        assert row.vec_embedding == row.called.embedding == row.sql.embedding == right.embedding
        assert (row.vec[0].result, row.vec[0].metadata["finish_reason"]) == (row.text, right.finish_reason)
        assert "embeds only texts" in row.image.error
    assert result.schema["vec"].metadata["dimension"] == 32

    sparkvlm.write(model, df.limit(1), tmp_path / "out", key="id")
    model.stages[1].setEmbedAs("document")
    with pytest.raises(ValueError, match="differ from this run in their settings"):
        sparkvlm.write(model, df, tmp_path / "out", key="id", resume=True)
    with pytest.raises(ValueError, match="reads no images"):
        functions.embed("content", **bert)


@pytest.mark.only_on(3)
def test_pages_are_written_resumed_and_evaluated(spark, tmp_path):
    files, out = [document(2), *images(1), b""], tmp_path / "out"
    df = table(spark, files)
    model = fitted(df, assembler(pages="each"), classifier(candidateLabels=["error", "b"]), embeddings())
    sparkvlm.write(model, df.where("id = 0"), out, key="id")
    stats = sparkvlm.write(model, df, out, key="id", resume=True)
    assert (stats.skipped, stats.rows, stats.errors_by_kind) == (1, 2, {"empty_image": 1})
    rows, right = read(spark, out), labelled(files[1], ["error", "b"])
    assert [row.error_kind for row in rows] == [None, None, None, "empty_image"]
    assert rows[0].vec_embedding != rows[1].vec_embedding and rows[2].vec_embedding == embedded(files[1])
    score = sparkvlm.evaluate(out, [{"id": at, "label": right.text} for at in (1, 2)]).scores["label"]
    assert (score.rows, score.right, score.curve[0].confidence) == (2, 1, pytest.approx(right.confidence, abs=1e-5))


@pytest.mark.only_on(3)
def test_the_commands(tmp_path, mode):
    files = [*images(2), b"junk"]
    for at, data in enumerate(files):
        (tmp_path / f"{at}.png").write_bytes(data)
    (listed := tmp_path / "list.csv").write_text(
        "file,prompt,embedding\n" + "".join(f"{at}.png,mine,x\n" for at in range(3))
    )
    invoke("embed", listed, *FLAGS, *mode, "-o", tmp_path / "vectors")
    rows = written(tmp_path / "vectors")
    assert [row["sparkvlm_embedding"].tolist() for row in rows[:2]] == list(map(embedded, files[:2]))
    assert (rows[0]["sparkvlm_embedding"].dtype, rows[0]["embedding"], rows[2]["error_kind"]) == (
        np.float32,
        "x",
        "not_an_image",
    )

    asked, forms = ["run", listed, *FLAGS, *mode, "--choices", "a,b"], ["x {}", "y {}"]
    assert "differ from this run" in invoke(*asked, "-o", tmp_path / "vectors", "--resume", ok=False)
    invoke(*asked, *(f"--label-template={form}" for form in forms), "-o", out := tmp_path / "labels.jsonl")
    right = labelled(files[0], ["a", "b"], label_template=forms)
    assert (lines(out)[0]["answer"], lines(out)[0]["scores"]) == (right.text, pytest.approx(right.scores, abs=1e-5))
    for output in out, tmp_path / "vectors":
        invoke("report", output)
        assert output.with_suffix(".html").read_text().count("data:image/webp") >= 2


@pytest.mark.only_on(4)
@pytest.mark.parametrize("route", ["stage", "function"])
def test_labels_of_the_earlier_multi_label_rule_are_not_resumed(spark, tmp_path, monkeypatch, route):
    df, model, output = table(spark, images(1)), checkpoint("tiny_siglip"), tmp_path / "out"

    def write():
        if route == "function":
            asked = functions.generate("content", model=model, questions={"q": {"choices": ["a"], "multiLabel": True}})
            sparkvlm.write(asked, df, output, key="id", resume=True)
        else:
            stage = CLIPForZeroShotClassification.pretrained(model).setInputCols("input").setOutputCol("label")
            stage.setParams(choices=["a", "b"], multiLabel=True)
            sparkvlm.write(PipelineModel([assembler(), stage]), df, output, key="id", resume=True)

    with monkeypatch.context() as patch:  # which gives the fingerprint that earlier releases wrote
        patch.delattr(LocalModel, "task_settings")
        write()
    with pytest.raises(ValueError, match="differ from this run in their settings"):
        write()


def test_refusals_come_before_any_job(spark, tmp_path):
    df = assembler().transform(table(spark, images(1)))
    refused = {
        "writes no text": lambda: classifier().transform(df),
        "disagree": lambda: classifier(choices=["a"], candidateLabels=["b"]).transform(df),
        "fix size at 48": lambda: embeddings(size=224).transform(df),
        "Use its own annotator": lambda: SmolVLMTransformer.pretrained(checkpoint("tiny_clip")),
        "not one for ImageEmbeddings": lambda: ImageEmbeddings.pretrained(checkpoint("qwen2vl")),
        "entailment": lambda: CLIPForZeroShotClassification(entailmentIdParam=1),
        "and no prompt": lambda: functions.generate("content", F.col("text"), choices=["a"], **MODEL),
        "Pass either": lambda: functions.embed("content", "text", **MODEL),
        "gives no vectors": lambda: functions.embed("content", model=checkpoint("qwen2vl")),
    }
    for words, call in refused.items():
        with pytest.raises(ValueError, match=words):
            call()
    (tmp_path / "0.png").write_bytes(images(1)[0])
    assert "SmolVLM" in invoke("run", tmp_path, *FLAGS, "--schema", "a INT", "-o", tmp_path / "out", ok=False)
