import base64
import io
import json

import numpy as np
import pytest
from PIL import Image
from pyspark.sql import functions as F

from sparkvlm.base import DocumentAssembler, Finisher, ImageAssembler, LightPipeline
from tests.spark.helpers import assembler, documents, fitted, images, run, stage, table, texts
from tests.support import document, encoded, picture, serving


def described(field):
    """Names and nullability, with the collection types' own flags."""
    return [
        (item.name, json.dumps(item.dataType.jsonValue(), sort_keys=True), item.nullable)
        for item in field.dataType.elementType
    ]


def test_the_schemas_are_spark_nlps(spark):
    df = table(spark, images(1))
    schema = fitted(df, documents(outputCol="doc"), assembler(), stage()).transform(df).schema
    text, number = '"string"', '"integer"'
    entries = '{"keyType": "string", "type": "map", "valueContainsNull": true, "valueType": "string"}'
    floats = '{"containsNull": false, "elementType": "float", "type": "array"}'
    assert (
        described(schema["doc"])
        == described(schema["answer"])
        == [
            *[("annotatorType", text, True), ("begin", number, False), ("end", number, False)],
            *[("result", text, True), ("metadata", entries, True), ("embeddings", floats, True)],
        ]
    )
    assert described(schema["input"]) == [
        *[("annotatorType", text, True), ("origin", text, True)],
        *[(name, number, False) for name in ("height", "width", "nChannels", "mode")],
        *[("result", '"binary"', True), ("metadata", entries, True), ("text", text, True)],
    ]
    for name, kind in ("doc", "document"), ("input", "image"), ("answer", "document"):
        assert (schema[name].metadata, schema[name].nullable, schema[name].dataType.containsNull) == (
            {"annotatorType": kind},
            True,
            True,
        )


def test_documents(spark):
    df = spark.createDataFrame(
        [(0, "a🙂", {"k": "v", "id": "x"}), (1, None, None)], "id int, text string, extra map<string,string>"
    )
    assert [tuple(row.input[0]) for row in run(df, documents(idCol="id", metadataCol="extra"))] == [
        ("document", 0, 2, "a🙂", {"k": "v", "id": "0", "sentence": "0"}, []),
        ("document", 0, -1, "", {"id": "1", "sentence": "0"}, []),
    ]


def test_cleanup_modes_in_a_job_and_on_the_driver(spark):
    text = " a \n\tb\\r\\n\\nc\u00a0\n"
    expected = {
        "disabled": text,
        "inplace": " a   b\\r\\n\\nc\u00a0 ",
        "inplace_full": " a   b  c\u00a0 ",
        "shrink": "a b\\r\\n\\nc\u00a0",
        "shrink_full": "a b c\u00a0",
        "each": " a \tb\\r\\n\\nc\u00a0\n",
        "each_full": " a \tb\\r\\n\\nc\u00a0\n",
        "delete_full": "a \n\tbc\u00a0",
    }
    df, stages = (
        table(spark, [None], [text]),
        [documents(outputCol=mode, cleanupMode=mode.upper()) for mode in expected],
    )
    (row,) = run(df, *stages)
    assert {mode: row[mode][0].result for mode in expected} == expected
    assert [LightPipeline(fitted(df, item)).annotate(text) for item in stages] == [
        {mode: [found]} for mode, found in expected.items()
    ]


def test_finisher(spark):
    df = spark.createDataFrame([(0, ["a", "b"]), (1, None)], "id int, text array<string>")
    df = DocumentAssembler(inputCol="text").transform(df).withColumn("document", F.expr("if(id = 0, document, null)"))
    keep = {"inputCols": "document", "cleanAnnotations": False}
    rows = run(
        df,
        Finisher(outputCols="joined", outputAsArray=False, **keep),
        Finisher(outputCols="full", outputAsArray=False, includeMetadata=True, annotationSplitSymbol="|", **keep),
        Finisher(inputCols="document", includeMetadata=True),
    )
    names = ("joined", "full", "finished_document", "finished_document_metadata")
    assert [row.asDict() for row in rows] == [
        {
            "id": 0,
            "text": ["a", "b"],
            **dict(
                zip(
                    names,
                    ["a@b", "sentence->0#result->a|sentence->1#result->b", ["a", "b"], {"sentence": "1"}],
                    strict=True,
                )
            ),
        },
        {"id": 1, "text": None, **dict(zip(names, ["", "", [], {}], strict=True))},
    ]


def test_sparks_decoded_images_give_the_files_answers(spark, tmp_path):
    clear = picture(2).convert("RGBA")
    clear.putalpha(picture(3).convert("L"))
    for at, image in enumerate([picture(), picture(1).convert("L"), clear]):
        image.save(tmp_path / f"{at}.png")
    (tmp_path / "3.png").write_text("junk")
    decoded = spark.read.format("image").load(str(tmp_path)).withColumn("id", F.col("image.origin"))
    files = ImageAssembler.loadImagesAsBytes(spark, str(tmp_path)).withColumn("id", F.col("path"))
    first, second = (run(df, assembler(inputCol="image"), stage()) for df in (decoded, files))
    assert [row.input[0].nChannels for row in first] == [3, 1, 4, -1]
    assert [row.answer[0].metadata.get("logprob") for row in first] == [
        row.answer[0].metadata.get("logprob") for row in second
    ]
    assert first[3].answer[0].metadata["error_kind"] == "empty_image"


def test_every_kind_of_source(spark, tmp_path):
    (data,) = images(1)
    (tmp_path / "a.png").write_bytes(data)
    with serving(lambda request: (200, {}, data) if "a.png" in request.path else (404, {}, b"")) as (url, seen):
        sources = [
            "a.png",
            f"{url}/a.png?key=secret",
            base64.b64encode(data).decode(),
            f"{url}/gone",
            "absent.png",
            None,
        ]
        df = spark.createDataFrame(list(enumerate(sources)), "id int, content string")
        closed = run(df, assembler(), stage())
        assert not seen
        rows = run(df, assembler(allowedRoots=str(tmp_path), allowedHosts="127.0.0.1"), stage())
    kinds = [[row.answer[0].metadata.get("error_kind") for row in found] for found in (closed, rows)]
    assert kinds[0] == ["not_allowed", "not_allowed", None, "not_allowed", "not_allowed", "missing_image"]
    assert kinds[1] == [None, None, None, "http_not_found", "file_not_found", "missing_image"]
    assert texts(rows[:3]) == texts(closed[2:3]) * 3
    assert (rows[1].input[0].origin, len(seen)) == (f"{url}/a.png", 2)


@pytest.mark.parametrize("format", ["PDF", "TIFF"])
def test_pages(spark, format):
    df = table(spark, [document(4, format), encoded(picture()), b"junk", document(2, format)])
    each = assembler(pages="each", pageRange="2-").transform(df).collect()
    assert [(row.id, row.page) for row in each] == [(0, 2), (0, 3), (0, 4), (1, 1), (2, None), (3, 2)]
    assert [round(np.asarray(Image.open(io.BytesIO(row.input[0].result))).mean() / 4) for row in each[:3]] == [2, 3, 4]
    together, single = (run(df, assembler(pages=mode), stage()) for mode in ("together", None))
    assert [len(row.input) for row in together] == [4, 1, 1, 2]
    assert [row.answer[0].metadata.get("error_kind") for row in together] == [None, None, "not_an_image", None]
    assert single[0].answer[0].metadata["error_kind"] == "several_pages"


@pytest.mark.only_on(3)
def test_a_500_page_pdf(spark):
    pages = assembler(pages="each").transform(table(spark, [document(500)]))
    assert tuple(pages.agg(F.count_distinct("page"), F.count(F.col("input")[0]["result"])).first()) == (500, 500)
