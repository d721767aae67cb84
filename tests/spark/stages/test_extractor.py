from decimal import Decimal

import pytest
from pyspark.ml import Pipeline, PipelineModel

import sparkvlm
from sparkvlm.annotator import Cascade, EndpointTransformer, FieldExtractor, FieldExtractorModel
from sparkvlm.base import ImageAssembler, LightPipeline
from tests.invoices import SCHEMA, TUNED, invoice
from tests.mock_server import MODEL, chat_server
from tests.support import ROOT

ASSEMBLER = {"inputCol": "content", "outputCol": "image"}
WIRING = {"inputCols": "image", "outputCol": "read", "ocr": "none"}


def table(spark, count, lines=None):
    made = [invoice(TUNED["harbour"], seed, lines) for seed in range(count)]
    rows = [(f"{at}.pdf", data, Decimal(fields["total"])) for at, (data, fields) in enumerate(made)]
    return spark.createDataFrame(rows, "path string, content binary, total decimal(12,2)")


def test_with_no_labels_a_document_is_written_as_one_row(spark, tmp_path):
    files = table(spark, 2, lines=45).withColumnRenamed("total", "wanted")
    stages = [
        ImageAssembler(**ASSEMBLER, pages="together", pageRange="1,3"),
        FieldExtractor(**WIRING, outputSchema=SCHEMA),
    ]
    model = Pipeline(stages=stages).fit(files)
    assert model.stages[1].summary is None
    assert sparkvlm.write(model, files, str(tmp_path / "out"), key="path", keep="wanted").rows == 2
    for row in spark.read.parquet(str(tmp_path / "out")).collect():
        assert (row.read_parsed.total, len(row.read_parsed["items"]), row.read_accepted) == (row.wanted, 25, False)
        assert row.read_field_source["total"].page == 3 and row.read_failed_checks == []


def test_a_fit_is_saved_with_its_fallback_and_accepts_rows(spark, tmp_path):
    pytest.importorskip("sklearn")
    files = table(spark, 30)
    with chat_server() as mock:
        fallback = EndpointTransformer(url=mock.url, model=MODEL)
        extractor = FieldExtractor(**WIRING, outputSchema="total DECIMAL(12,2)", targetAccuracy=0.5, fallback=fallback)
        Pipeline(stages=[ImageAssembler(**ASSEMBLER), extractor]).fit(files).save(str(tmp_path / "model"))
        model = PipelineModel.load(str(tmp_path / "model"))
        rows = model.transform(files.limit(3)).collect()
    assert model.stages[1].summary.test_rows == 5 and model.stages[1].getFallback().getModel() == MODEL
    assert all(row.read_accepted and row.read_parsed.total == row.total for row in rows) and not mock.seen


@pytest.mark.only_on(3)
def test_it_is_a_cascades_first_model(spark):
    data, wanted = invoice(TUNED["harbour"])
    files = ImageAssembler(**ASSEMBLER).transform(spark.createDataFrame([(data,)] * 6, "content binary"))
    with chat_server(lambda _: {"total": wanted["total"]}) as mock:
        second = EndpointTransformer(url=mock.url, model=MODEL, outputSchema="total DECIMAL(12,2)")
        first = FieldExtractorModel(ocr="none")
        cascade = Cascade(first=first, second=second, inputCols="image", outputCol="read", targetAgreement=0.5)
        rows = cascade.fit(files).transform(files).collect()
    assert [(row.read_answered_by, str(row.read_parsed.total)) for row in rows] == [("first", wanted["total"])] * 6
    assert len(mock.seen) == 6


def test_it_takes_the_commands_folder_and_runs_in_a_light_pipeline(spark):
    stage = FieldExtractorModel.pretrained(ROOT / "tests/data/extractor_1").setParams(**WIRING)
    light = LightPipeline(PipelineModel([ImageAssembler(**ASSEMBLER, pages="together"), stage]))
    (row,) = light.fullAnnotateImage(str(ROOT / "examples/invoices/harbour_01.pdf"))
    assert '"total": 9200.17' in row["read"][0].result
