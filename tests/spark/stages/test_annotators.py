import datetime
import decimal
import io
import json
import pickle
import shutil
import warnings

import pandas as pd
import pytest
from PIL import Image
from pyspark.ml import PipelineModel
from pyspark.sql import functions as F

import sparkvlm
from sparkvlm import Request, functions
from sparkvlm.annotator import GPT2Transformer, Qwen2VLTransformer, SmolVLMTransformer
from sparkvlm.base import Finisher, LightPipeline
from sparkvlm.spark.udf.function import _cells
from tests.models.test_generation_config import CASES, PROMPT
from tests.questions.test_constraints import Receipt
from tests.spark.helpers import assembler, documents, fitted, images, run, stage, table, texts
from tests.support import (
    DATA,
    ENGINES,
    TINY,
    bad_files,
    case,
    cases,
    checkpoint,
    edited_checkpoint,
    encoded,
    one,
    picture,
    tiny,
)


def direct(files, prompt="What?", **options):
    return list(
        tiny("qwen2vl").generate([Request(prompt, [data]) for data in files], **{"max_new_tokens": 6, **options})
    )


@pytest.mark.parametrize(("family", "engine"), list(zip(TINY, ENGINES * 4, strict=False)))
@pytest.mark.only_on(4)
def test_each_family_through_a_saved_pipeline(spark, family, engine, tmp_path, monkeypatch):
    given, model = cases(family)[0], tiny(family)
    df = table(spark, [encoded(given.pictures[0]) if given.pictures else None], [given["prompt"]])
    expected = model._backend.loaded.family.tokenizer.decode(given["greedy_ids"])
    annotator = stage(family, engine=engine, promptFormat="raw", maxOutputLength=24)
    if family == "tiny_gpt2":
        first, expected = documents(), given["prompt"] + expected
        annotator.setMaxOutputLength(24 + given.arrays["input_ids"].size)
    else:
        first, annotator = assembler(), annotator.setImageDetail("reference")
    fitted(df, first, annotator).write().overwrite().save(str(tmp_path / "saved"))
    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path / "empty"))
    ((answer,),) = (row.answer for row in PipelineModel.load(str(tmp_path / "saved")).transform(df).collect())
    assert answer.result == expected
    assert (answer.annotatorType, answer.begin, answer.end) == (
        "document",
        0,
        len(expected.encode("utf-16-le")) // 2 - 1,
    )
    wanted = {
        "model": "checkpoint",
        "engine": engine,
        "precision": "fp32",
        "finish_reason": "length",
        "output_tokens": "24",
    }
    assert answer.metadata.items() >= {**wanted, "prompt_tokens": str(given.arrays["input_ids"].size)}.items()


def test_a_stage_saved_in_format_1_still_loads(spark):
    loaded = GPT2Transformer.load(str(DATA / "format_1" / "stage"))
    given = case("tiny_gpt2", "greedy")
    (answer,) = texts(run(table(spark, [None], [given["prompt"]]), documents(), loaded))
    count = 20 - given.arrays["input_ids"].size
    assert answer == given["prompt"] + tiny("tiny_gpt2")._backend.loaded.family.tokenizer.decode(
        given["greedy_ids"][:count]
    )
    with pytest.raises(ValueError, match="not sparkvlm's SmolVLMTransformer"):
        SmolVLMTransformer.load(str(DATA / "format_1" / "stage"))


def test_a_saved_stage_is_not_written_over_and_a_missing_part_is_named(spark, tmp_path, monkeypatch):
    stage().save(path := str(tmp_path / "a b"))
    with pytest.raises(Exception, match="already exists"):
        stage().save(path)
    shutil.rmtree(tmp_path / "a b" / "bundle" / "part=0")
    monkeypatch.setenv("SPARKVLM_CACHE", str(tmp_path / "empty"))
    with pytest.raises(sparkvlm.CheckpointError, match="ends in the middle"):
        Qwen2VLTransformer.load(path)


def test_one_row_in_three_bad(spark):
    bad = {**bad_files(), "missing_image": None, "too_many_bytes": bytes(50_001)}
    files = [data for pair in zip(bad.values(), images(9), images(9), strict=True) for data in pair]
    df = table(spark, files)
    rows = run(df, assembler(maxImageBytes=50_000), stage(batchSize=4))
    assert [(row.answer[0].metadata["error_kind"], row.answer[0].result) for row in rows[::3]] == [
        (kind, "") for kind in bad
    ]
    assert texts(rows[1::3]) == texts(rows[2::3]) == [result.text for result in direct(images(9))]
    with pytest.raises(Exception, match="file3: This is not an image"):
        run(df.where("id > 0 and id < 5"), assembler(), stage(onError="fail"))


@pytest.mark.only_on(4)
def test_a_params_default_gives_way_to_the_checkpoints(spark, tmp_path):
    folder = edited_checkpoint("tiny_gpt2", tmp_path, "generation_config.json", **CASES["penalty"]["config"])
    df, decode = table(spark, [None], [PROMPT]), tiny("tiny_gpt2")._backend.loaded.family.tokenizer.decode
    length = one(tiny("tiny_gpt2"), PROMPT, max_new_tokens=1).prompt_tokens + 24
    for name, penalty in ("penalty", None), ("penalty_turned_off", 1):
        params = {"inputCols": "input", "outputCol": "answer", "maxOutputLength": length, "repetitionPenalty": penalty}
        annotator = GPT2Transformer.pretrained(folder).setParams(**params)
        assert texts(run(df, documents(), annotator)) == [PROMPT + decode(CASES[name]["ids"])]


def test_generation_params_reach_the_loop_whatever_the_partitions(spark):
    params = {"doSample": True, "randomSeed": 3, "temperature": 0.8, "topK": 9, "topP": 0.9, "repetitionPenalty": 1.2}
    options = {"do_sample": True, "seed": 3, "temperature": 0.8, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.2}
    df, expected = table(spark, images(5), [""] * 5), [result.text for result in direct(images(5), "Mine", **options)]
    for partitions in (1, 3):
        assert texts(run(df, assembler(), stage(prompt="Mine", numPartitions=partitions, **params))) == expected


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: [stage()], "Put ImageAssembler before it"),
        (lambda: [documents(), stage()], "Wrong or missing inputCols"),
        (lambda: [assembler(inputCol="absent")], "has only: id"),
        (lambda: [assembler(inputCol="id")], "which is int"),
        (lambda: [assembler(textCol="absent")], "'absent'"),
        (lambda: [assembler(), Qwen2VLTransformer(inputCols="input", outputCol="x")], "has no model"),
        (lambda: [assembler(), stage(prompt="A {colour}?")], "'colour'"),
        (lambda: [assembler(), stage(topP=2)], "top_p"),
        (lambda: [assembler(), stage(outputSchema="a BINARY")], "not supported"),
        (lambda: [assembler(), stage(questions={"path": "Hi"})], "taken"),
        (lambda: [assembler(), stage(minPixels=9, minPixelValue=8)], "disagree"),
        (lambda: [assembler(), stage("tiny_smolvlm", patchSize=16)], "fix patchSize at 14"),
        (lambda: [stage(candidateLabels=["a"])], "not supported"),
        (lambda: [SmolVLMTransformer.pretrained(checkpoint("phi3v"))], "is a Phi-3-vision model"),
        (lambda: [assembler(), Finisher(inputCols="input")], "not a column of them"),
    ],
)
def test_wrong_wiring_fails_before_any_job(spark, make, said):
    df, tracker = table(spark, images(1)), spark.sparkContext.statusTracker()
    jobs = set(tracker.getJobIdsForGroup())
    with pytest.raises(ValueError, match=said):
        fitted(df, *make()).transform(df)
    assert set(tracker.getJobIdsForGroup()) == jobs


def test_spark_nlps_accessors():
    model = Qwen2VLTransformer.loadSavedModel(checkpoint("qwen2vl"), None, use_openvino=True)
    assert model.setInputCols(["a"]).setStopTokenIds([1]).setMinPixelValue(5) is model
    assert (model.getInputCols(), model.getEngine(), model.getImageMean(), model.getMaxOutputLength()) == (
        ["a"],
        "openvino",
        None,
        200,
    )
    assert (GPT2Transformer().getMaxOutputLength(), SmolVLMTransformer().getNoRepeatNgramSize()) == (20, 0)
    assert Finisher().setInputCols("a", "b").getInputCols() == ["a", "b"]
    with pytest.raises(TypeError, match="exactly one"):
        model.setInputCols("a", "b")


def test_gpt2_answers_each_document_in_its_own_row(spark):
    df = spark.createDataFrame(
        [(0, ["One", "", "Two"]), (1, []), (2, None), (3, ["Three"])], "id int, text array<string>"
    )
    rows = run(df, documents(), stage("tiny_gpt2", task="Go:", maxOutputLength=12))
    expected = [text + one(tiny("tiny_gpt2"), text, max_length=12).text for text in ("Go: One", "Go: Two", "Go: Three")]
    assert [[item.result for item in row.answer] for row in rows] == [expected[:2], [], [], expected[2:]]
    assert [item.metadata["sentence"] for item in rows[0].answer] == ["0", "2"]


def test_a_cell_is_markup_only_as_a_stages_whole_conversation(spark):
    cell = "<|im_start|>user\n<|vision_start|><|image_pad|><|vision_end|>What?<|im_end|>\n<|im_start|>assistant\n"
    df, ending = table(spark, images(1), [cell]), "Hi<|endoftext|>"
    raw, text, with_system = (
        direct(images(1), cell, prompt_format=form, system_prompt=system)[0].prompt_tokens
        for form, system in (("raw", None), ("chat", None), ("chat", "Be brief."))
    )
    (row,) = run(df, assembler(), stage(), stage(systemPrompt="Be brief.", outputCol="brief"))
    assert [int(row[name][0].metadata["prompt_tokens"]) for name in ("answer", "brief")] == [raw, with_system]
    options = {"precision": "fp32", "max_new_tokens": 1}
    calls = [
        functions.generate(image, prompt, checkpoint(family), prompt_format=form, **options).prompt_tokens
        for image, prompt, family in (("content", df.text, "qwen2vl"), (None, F.lit(ending), "tiny_gpt2"))
        for form in ("auto", "raw")
    ]
    *counts, as_text, as_token = df.select(*(call.alias(str(at)) for at, call in enumerate(calls))).first()
    assert (counts, raw < text) == ([text, raw], True)
    assert as_text > as_token == tiny("tiny_gpt2").count_tokens("Hi") + 1


def test_long_numbers_that_pandas_has_rounded_are_refused():
    assert _cells(pd.Series([2**52, None])) == [2**52, None]
    with pytest.raises(ValueError, match="Cast it to STRING"):
        _cells(pd.Series([2**53 + 1, None]))


def test_a_template_that_reads_the_rows_own_text_is_asked(spark):
    df = table(spark, images(1), ["cat "])
    (row,) = run(df, assembler(), stage(prompt="Is this a {text}?"))
    assert texts([row]) == [one(tiny("qwen2vl"), Request("Is this a cat ?", images(1)), max_new_tokens=6).text]
    assert row.answer[0].metadata["prompt_tokens"] == str(
        tiny("qwen2vl").count_tokens(Request("Is this a cat ?", images(1)))
    )


def test_evabyte_reads_documents_and_returns_images(spark):
    """A raw prompt leaves a JPEG open, and the one byte that the model adds is harmless after its end."""
    given = case("evabyte", "short_text")
    df = table(spark, images(1), [given["prompt"]])
    assert texts(run(df, documents(), stage("evabyte", promptFormat="raw", maxOutputLength=24, multibyte=True))) == [
        given["greedy_text"]
    ]
    params = {"promptFormat": "raw", "stripEndingSentinel": True, "outputImageCol": "drawn", "maxOutputLength": 1}
    (row,) = run(table(spark, images(1), ["<image_placeholder>"]), assembler(), stage("evabyte", **params))
    assert Image.open(io.BytesIO(row.drawn[0].result)).size == (56, 56)


@pytest.mark.only_on(3)
def test_typed_columns(spark, tmp_path):
    schema = "n DECIMAL(38,18), day DATE, flags STRUCT<a: BOOLEAN>"
    questions = {
        "free": "A {path}?",
        "kind": {"prompt": "Which?", "choices": ["a", "b"]},
        "bill": {"prompt": "Bill", "schema": schema},
    }
    df = table(spark, [*images(2), b""]).withColumn("mine", F.array("path", F.lit("other")))
    stage(questions=questions, maxOutputLength=120).save(str(tmp_path / "stage"))
    choosing = stage(choicesCol="mine", outputCol="pick")
    cut = stage(outputSchema=Receipt, outputCol="cut")
    *rows, failed = run(df, assembler(), Qwen2VLTransformer.load(str(tmp_path / "stage")), choosing, cut)
    for row, data in zip(rows, images(2), strict=True):
        answers = one(
            tiny("qwen2vl"), Request(None, [data], values={"path": row.path}), questions=questions, max_new_tokens=120
        ).answers
        assert (row.free, row.kind, row.kind_scores) == (
            answers["free"].text.strip(),
            answers["kind"].text,
            pytest.approx(answers["kind"].scores),
        )
        value = answers["bill"].value
        assert row.bill == (
            json.loads(answers["bill"].text, parse_float=decimal.Decimal)["n"],
            value["day"] and datetime.date.fromisoformat(value["day"]),
            (value["flags"]["a"],),
        )
        assert (row.bill_field_reason, row.bill_field_text) == (
            answers["bill"].field_reason,
            answers["bill"].field_text,
        )
        assert row.free_confidence == pytest.approx(answers["free"].confidence, rel=1e-3)
        assert [item.metadata["question"] for item in row.answer] == list(questions)
        assert (row.cut_parsed, row.cut[0].metadata["error_kind"]) == (None, "cut_off")
    assert (failed.free, failed.kind_scores, failed.bill) == (None, None, None)
    (row,) = run(df.limit(1), assembler(), choosing.setMaxOutputLength(20))
    assert (row.pick_scores.keys(), row.pick_confidence) == ({"file0", "other"}, row.pick_scores[row.pick[0].result])


def test_the_column_function_and_sql(spark, tmp_path):
    (tmp_path / "a.png").write_bytes(images(1)[0])
    df = table(spark, [*images(2), None]).withColumn("file", F.lit(str(tmp_path / "a.png")))
    options = {"model": checkpoint("qwen2vl"), "precision": "fp32", "max_new_tokens": 80}
    expected = [result.text.strip() for result in direct(images(2), max_new_tokens=80)]
    moment = {
        "properties": {"at": {"type": "string", "format": "date-time", "pattern": "^2020-01-02T03:04:05[+]01:00$"}},
        "required": ["at"],
    }
    rows = df.select(
        functions.generate("content", F.col("text"), **options).alias("a"),
        functions.generate("file", "What?", **options).alias("refused"),
        functions.generate("file", "{text}", allowed_roots=[str(tmp_path)], **options).alias("read"),
        functions.generate(F.array("content"), "What?", choices=F.array("path", "text"), **options).alias("pick"),
        functions.generate(None, "When?", output_schema=moment, **options).parsed.at.cast("string").alias("at"),
    ).collect()
    assert [(row.a.answer, row.a.error_kind) for row in rows] == [
        (expected[0], None),
        (expected[1], None),
        (None, "missing_image"),
    ]
    assert (rows[0].refused.error_kind, rows[0].read.answer, rows[0].at) == (
        "not_allowed",
        expected[0],
        "2020-01-02 02:04:05",
    )
    assert rows[0].pick.scores.keys() == {"file0", "What?"}
    functions.register(spark, "ask", **options)
    df.createOrReplaceTempView("photos")
    assert [
        row[0] for row in spark.sql("SELECT ask(content, 'What?').answer FROM photos WHERE id < 2").collect()
    ] == expected


def test_the_optimiser_runs_each_row_once(spark, tmp_path):
    table(spark, images(1) * 4000).coalesce(1).write.parquet(str(tmp_path / "table"))
    df, counted = spark.read.parquet(str(tmp_path / "table")), stage(maxOutputLength=1)
    counted._tally_file = str(tally := tmp_path / "tally")

    def calls(action, source=df):
        tally.write_bytes(b"")
        action(counted.transform(assembler().transform(source)))
        return tally.stat().st_size

    few, later = df.where("id < 8"), stage("tiny_gpt2", inputCols="answer", outputCol="more")
    assert calls(lambda out: out.where("answer[0].metadata.finish_reason = 'length'").collect(), few) == 8
    assert calls(lambda out: out.select(F.explode("answer"), "answer.result", "answer.metadata").collect(), few) == 8
    assert (
        calls(
            lambda out: (
                Finisher(inputCols=["answer", "more"], includeMetadata=True).transform(later.transform(out)).collect()
            ),
            few,
        )
        == 8
    )
    # The two costs that the docs warn of.
    assert calls(lambda out: out.where("id < 2").collect(), few) == 8
    assert calls(lambda out: (out.collect(), out.collect()), few) == 16
    # Last, since the worker runs on until Spark ends it; and slowed, since a real model is not this fast.
    counted.setParams(batchSize=1, minOutputLength=200, maxOutputLength=200)
    assert calls(lambda out: out.limit(5).collect()) < 100
    counted._tally_file = str(tally := tmp_path / "another")
    assert calls(lambda out: out.select("answer.result").show(5)) < 100


def test_warnings_of_idle_cores_and_large_batches(spark):
    df = assembler().transform(table(spark, images(2)).coalesce(1))
    with pytest.warns(UserWarning, match=r"setNumPartitions\(2\)"):
        stage().transform(df)
    key = "spark.sql.execution.arrow.maxRecordsPerBatch"
    usual = spark.conf.get(key)
    spark.conf.set(key, 10_000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        stage(numPartitions=2).transform(df)
    spark.conf.set(key, usual)
    assert [key in str(item.message) for item in caught if item.category is UserWarning] == [
        True
    ] * spark.version.startswith("3.")


def test_light_pipeline_agrees_with_a_job(spark, tmp_path):
    (tmp_path / "a.png").write_bytes(images(1)[0])
    df = table(spark, images(1), ["  Hi  🙂"])
    text = fitted(df, documents(cleanupMode="shrink"), stage("tiny_gpt2", maxOutputLength=12))
    (row,) = text.transform(df).collect()
    (found,) = LightPipeline(text).fullAnnotate("  Hi  🙂")
    assert [tuple(vars(item).values()) for item in found["input"] + found["answer"]] == [
        tuple(item) for item in row.input + row.answer
    ]
    assert LightPipeline(text).annotate([7], ["Hi 🙂"]) == [{"doc_id": [7], "input": ["Hi 🙂"], "answer": texts([row])}]
    light = LightPipeline(fitted(df, assembler(), stage(), Finisher(inputCols="answer")))
    (found,) = light.fullAnnotate(str(tmp_path / "a.png"), "What?")
    assert (list(found), found["answer"][0].result) == (["answer"], direct(images(1))[0].text)
    assert light.fullAnnotateImage([tmp_path / "absent.png"])[0]["answer"][0].metadata["error_kind"] == "file_not_found"
    with pytest.raises(TypeError, match="Wrong or missing"):
        LightPipeline(fitted(df, documents(), stage())).annotate("Hi")


def test_streaming_from_a_growing_folder(spark, tmp_path):
    (tmp_path / "in").mkdir()
    schema = "path string, modificationTime timestamp, length long, content binary"
    files = spark.readStream.format("binaryFile").schema(schema).load(str(tmp_path / "in"))
    answers = fitted(files, assembler(), stage(prompt="What?")).transform(files).select("path", "answer")
    for at, data in enumerate(images(2)):
        (tmp_path / "in" / f"{at}.png").write_bytes(data)
        writer = answers.writeStream.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "state"))
        writer.start(str(tmp_path / "out")).awaitTermination()
    assert texts(sorted(spark.read.parquet(str(tmp_path / "out")).collect())) == [
        result.text for result in direct(images(2))
    ]


def test_mlflow_logs_and_loads_a_pipeline(spark, tmp_path, monkeypatch):
    import mlflow.spark

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.chdir(tmp_path)
    df, folder = table(spark, images(1)), shutil.copytree(checkpoint("qwen2vl"), tmp_path / "model")
    annotator = Qwen2VLTransformer.pretrained(folder).setParams(
        inputCols="input", outputCol="answer", precision="fp32", maxOutputLength=6
    )
    mlflow.set_tracking_uri((tmp_path / "runs").as_uri())
    with mlflow.start_run():
        logged = mlflow.spark.log_model(fitted(df, assembler(), annotator), "captions", pip_requirements=["sparkvlm"])
    shutil.rmtree(folder)
    assert texts(mlflow.spark.load_model(logged.model_uri).transform(df).collect()) == [direct(images(1))[0].text]


def test_display_shows_pictures_and_escapes_answers(spark):
    df = table(spark, [encoded(picture()), b"<html>"])
    html = str(
        sparkvlm.display(fitted(df, assembler(), stage(outputRegex="<b>hi</b>", maxOutputLength=20)).transform(df))
    )
    assert (html.count("data:image/webp"), html.count("&lt;b&gt;hi"), "<b>" in html) == (1, 1, False)
    assert "This is an HTML page" in html


def test_a_task_carries_no_path_object_which_a_windows_driver_would_break(spark):
    call = stage()._call(assembler().transform(table(spark, images(1))))
    assert b"pathlib" not in pickle.dumps(call.inference)
