"""`sparkvlm parse` and `DocumentParser`, mostly on a tiny model whose own writing is noise."""

import csv
import importlib.util
import json
import re
import shutil

import pytest
from PIL import Image

import sparkvlm
from sparkvlm.annotator import DocumentParser
from sparkvlm.backends.ocr import descriptor
from sparkvlm.base import LightPipeline
from tests.backends.ocr.test_ocr import scan
from tests.backends.parser.test_parser import FORMULA
from tests.cli.helpers import invoke, lines
from tests.ocr_models import wheel_folder
from tests.pdfs import DUES, PROSE, doctags_checkpoint, line, needs_docling, pdf, prose, table
from tests.spark.helpers import assembler, fitted
from tests.support import GRANITE, checkpoint, encoded, printed_page

THREE_PAGES = pdf(prose(), "", prose() + table())


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return doctags_checkpoint(tmp_path_factory.mktemp("parser") / "model")


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name, data in {"a.pdf": THREE_PAGES, "b.png": encoded(printed_page((300, 400))), "c.pdf": b"%PDF-1.4"}.items():
        (folder / name).write_bytes(data)
    return folder


@needs_docling
def test_a_row_for_each_page_then_a_resume_and_a_report(folder, model, tmp_path, mode):
    flags = ["parse", folder, "-m", model, "-o", tmp_path / "out.jsonl", "--max-new-tokens", 5, "--ocr", "none"]
    assert "text_layer: 2" in invoke(*flags, *mode)
    rows = lines(tmp_path / "out.jsonl")
    assert [(row["page"], row["route"], row["finish_reason"]) for row in rows] == [
        *((1, "text_layer", "stop"), (2, "blank", "stop"), (3, "text_layer", "stop")),
        *((1, "model", "length"), (None, None, "error")),
    ]
    assert [row["markdown"] for row in (*rows[:2], rows[4])] == [" ".join(PROSE), "", None]
    assert [element["text"] for element in rows[0]["elements"]] == [" ".join(PROSE)]
    assert rows[2]["tables"][0]["rows"] == DUES and rows[3]["output_tokens"] == 2 * 5  # it was tried both ways up
    assert "0 row(s)" in invoke(*flags, "--no-spark", "--resume")
    assert "settings" in invoke(*flags, "--no-spark", "--resume", "--text-layer", "never", ok=False)
    invoke("report", tmp_path / "out.jsonl")
    entry = next(part for part in (tmp_path / "out.html").read_text().split('class="entry') if PROSE[0] in part)
    assert entry.startswith(" page") and len(re.search('base64,([^"]*)', entry)[1]) > 5000


@needs_docling
def test_csv_and_what_is_refused(folder, model, tmp_path):
    (folder / "a.pdf").write_bytes(pdf(line("=SUM(A1) is the total")))
    flags = ["parse", folder / "a.pdf", "-o", tmp_path / "out.csv", "--no-spark", "--overwrite"]
    invoke(*flags, "-m", model)
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines())
    assert row["markdown"] == "'=SUM(A1) is the total" and json.loads(row["elements"])[0]["kind"] == "text"
    assert "does not write DocTags" in invoke(*flags, "-m", checkpoint("tiny_smolvlm"), ok=False)
    assert "a row for each page" in invoke(*flags, "-m", model, "--pages", "together", ok=False)


def test_without_docling_core_the_command_says_what_to_install(folder, tmp_path, monkeypatch):
    found = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "docling_core" else found(name))
    assert 'pip install "sparkvlm[documents]"' in invoke("parse", folder, "-o", tmp_path / "out.csv", ok=False)


@needs_docling
def test_the_stage_saved_and_loaded(spark, model, tmp_path):
    parser = DocumentParser.pretrained(model).setParams(inputCols="input", outputCol="said", textLayer="always")
    parser.save(str(tmp_path / "saved"))
    parser = DocumentParser.load(str(tmp_path / "saved"))
    df = spark.createDataFrame([("a.pdf", THREE_PAGES, "by sea")], "path string, content binary, route string")
    rows = fitted(df, assembler(pages="each"), parser).transform(df).orderBy("page").collect()
    assert [(row.route, row.sparkvlm_route) for row in rows[1:]] == [("by sea", "blank"), ("by sea", "text_layer")]
    (said,) = rows[0].said
    assert (said.annotatorType, said.result, rows[0].markdown) == ("document", *[" ".join(PROSE)] * 2)
    assert said.metadata.items() >= {"page": "1", "origin": "a.pdf", "route": "text_layer"}.items()
    for whole in (assembler(), assembler(pages="together")):
        (row,) = fitted(df, whole, parser).transform(df).collect()
        assert (row.markdown, row.said[0].metadata["error_kind"]) == (None, "several_pages")
    (page := tmp_path / "one.pdf").write_bytes(pdf(prose()))
    (light,) = LightPipeline(fitted(df, assembler(), parser)).fullAnnotateImage(str(page))
    assert light["said"][0].result == " ".join(PROSE)


@pytest.fixture
def scans(tmp_path):
    (folder := tmp_path / "scans").mkdir()
    scan(pdf(prose(y=200), height=300)).save(folder / "a.png")
    return folder


@pytest.fixture
def hub_has_ocr(monkeypatch):
    """Call it to say whether the default OCR model can be had from now on."""

    def settle(has):
        monkeypatch.setattr(descriptor, "DEFAULT_OCR", str(wheel_folder()) if has else "absent")
        descriptor._has_default.cache_clear()

    yield settle
    descriptor._has_default.cache_clear()


@needs_docling
@pytest.mark.slow
def test_auto_is_settled_once_for_an_output(scans, model, tmp_path, hub_has_ocr):
    def run(output, *more, ok=True):
        return invoke("parse", scans, "-m", model, "-o", tmp_path / output, "--max-new-tokens", 5, *more, ok=ok)

    hub_has_ocr(False)
    assert run("old.jsonl", "--no-spark").count("to a folder with PP-OCR's networks, or to tesseract") == 1
    hub_has_ocr(True)
    shutil.copy(scans / "a.png", scans / "b.png")
    assert "made without OCR" in run("old.jsonl", "--no-spark", "--resume")
    assert [row["route"] for row in lines(tmp_path / "old.jsonl")] == ["model"] * 2
    assert "their model" in run("old.jsonl", "--no-spark", "--resume", "--ocr", wheel_folder(), ok=False)
    run("new.jsonl", "--no-spark")
    assert [(row["route"], row["markdown"]) for row in lines(tmp_path / "new.jsonl")] == [("ocr", " ".join(PROSE))] * 2
    hub_has_ocr(False)
    assert "their model" in run("new.jsonl", "--no-spark", "--resume", ok=False)


@needs_docling
def test_the_stage_is_saved_with_its_ocr_and_resumes_an_output_without(spark, scans, model, tmp_path, hub_has_ocr):
    def written(stage, output, keys):
        df = spark.createDataFrame([(key, (scans / "a.png").read_bytes()) for key in keys], "id int, content binary")
        sparkvlm.write(fitted(df, assembler(), stage), df, tmp_path / output, "id", resume=True)
        return [row.route for row in spark.read.parquet(str(tmp_path / output)).collect()]

    parser = DocumentParser.pretrained(model).setParams(inputCols="input", outputCol="said", maxOutputLength=5)
    assert written(parser.copy().setOcr("none"), "old", [1]) == ["model"]
    hub_has_ocr(True)
    parser.save(str(tmp_path / "saved"))
    hub_has_ocr(False)
    parser = DocumentParser.load(str(tmp_path / "saved"))
    assert written(parser, "old", [1, 2]) == ["model"] * 2
    assert written(parser.setModelShipping("always"), "new", [1]) == ["ocr"]


@needs_docling
@pytest.mark.real_weights(GRANITE)
def test_the_real_model_reads_a_formula_and_a_skewed_scan(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.pdf").write_bytes(FORMULA)
    scan(pdf(prose(y=250), height=300)).rotate(7, Image.BICUBIC, True, fillcolor="white").save(folder / "b.png")
    invoke("parse", folder, "-o", tmp_path / "out.jsonl", "--no-spark", "--ocr", "none")
    formula, skewed = lines(tmp_path / "out.jsonl")
    assert formula["route"] == "text_layer" and "$$a^{2}+8=12$$" in formula["markdown"].replace(" ", "")
    assert (skewed["route"], skewed["markdown"]) == ("model", " ".join(PROSE))
