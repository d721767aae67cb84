"""OCR on real weights. Expected words and boxes come from the PDFs' own text."""

import hashlib
import io
import json
import re
import shutil
from collections import Counter
from urllib.parse import urlsplit

import numpy as np
import pypdfium2
import pytest
from PIL import Image
from pyspark.ml import PipelineModel

import sparkvlm
from sparkvlm import Request
from sparkvlm.annotator import ImageToText
from sparkvlm.base import ImageAssembler
from sparkvlm.jobs.local.worker import Worker
from sparkvlm.layout.order import rows_in_order
from tests.cli.helpers import command, invoke, lines
from tests.ocr_models import publishers_layout, wheel_folder
from tests.pdfs import DUES, PROSE, line, pdf, prose, table
from tests.support import encoded, serving, shared

pytestmark = pytest.mark.slow
LETTER = pdf(prose(y=250) + table(y=180), height=300)
PRINTED = "\n".join([*PROSE, *map(" ".join, DUES)])
needs_tesseract = pytest.mark.skipif(not shutil.which("tesseract"), reason="needs the program tesseract")


def scan(source, number=0):
    return pypdfium2.PdfDocument(source)[number].render(150 / 72).to_pil().convert("RGB")


def read(image, model=None, **loading):
    return next(sparkvlm.load(model or wheel_folder(), **loading).generate([Request(None, [image])]))


def box_in_pdf(word):
    text = (page := pypdfium2.PdfDocument(LETTER)[0]).get_textpage()
    start, (width, height) = text.get_text_range().index(word), page.get_size()
    left, bottom, right, top = np.array([text.get_charbox(start + at) for at in range(len(word))]).T
    return left.min() / width, 1 - top.max() / height, right.max() / width, 1 - bottom.min() / height


@pytest.mark.parametrize("loading", [{}, {"engine": "onnx"}, {"engine": "openvino", "precision": "fp32"}])
def test_prose_is_read_down_and_a_table_across(loading):
    result = read(scan(LETTER), **loading)
    assert (result.text, result.finish_reason) == (PRINTED, "stop") and result.confidence > 0.95


@pytest.mark.parametrize("degrees", [0, 90, 180, 270, 10, -7, 184])
def test_a_turned_page_gives_the_same_text_and_boxes_on_the_image_as_given(degrees):
    page = scan(LETTER)
    mask = Image.new("L", page.size)
    mask.paste(255, np.round(np.array(box_in_pdf("lifeboats")) * [*page.size, *page.size]).astype(int).tolist())
    page, mask = page.rotate(degrees, Image.BICUBIC, True, fillcolor="white"), mask.rotate(degrees, expand=True)
    result = read(page)
    (word,) = (word for word in result.payload if word.text == "lifeboats")
    assert result.text == PRINTED
    # Half of the print's size, since a detector's box has a margin.
    assert np.array(word.box) * [*page.size, *page.size] == pytest.approx(mask.getbbox(), abs=12.5)


@pytest.mark.parametrize(
    ("size", "place", "colour"),
    [
        ((4000, 5000), (2500, 300), "#281e14"),
        ((5000, 5000), (1500, 3000), "#5a3c28"),
        ((3000, 4000), (900, 1500), "white"),
    ],
)
def test_small_print_on_a_desk_or_a_large_sheet(size, place, colour):
    desk = Image.new("RGB", size, colour)
    desk.paste(scan(LETTER), place)
    assert read(desk).text == PRINTED


def test_columns_of_prose_are_read_one_after_the_other():
    title, footer = [0, 0, 600, 10], [0, 100, 600, 110]
    columns = [[left, top, left + 280, top + 10] for top in (20, 32, 44, 56) for left in (0, 320)]
    order = rows_in_order(np.array([footer, *columns, title], float))
    assert order == [[9], [1], [3], [5], [7], [2], [4], [6], [8], [0]]


def test_blank_and_bad_rows():
    images = [Image.new("RGB", size, "white") for size in ((800, 1000), (1, 1), (40_000, 3))]
    requests = [*(Request(None, [image]) for image in [*images, b"no image", None]), Request("Read it", images[:1])]
    results = sparkvlm.load(wheel_folder()).generate([*requests, Request(None, images[:2])])
    assert [(item.text, item.error_kind) for item in results] == [
        ("", kind) for kind in (None, None, None, "not_an_image", "missing_image", "bad_prompt", "several_pages")
    ]


def test_a_script_that_the_model_lacks_is_an_error():
    assert read(scan(shared("documents") / "right_to_left_01.pdf")).error_kind == "unreadable_text"


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("skewed_letter.jpg", "Permit me to introduce you to the facility of facsimile\ntransmission."),
        ("upside_down.pdf", "Docling bundles PDF document conversion to\nJSON and Markdown"),
        ("receipt_on_a_full_page.jpg", "SUBTOTAL RM20.40"),
    ],
)
def test_hard_scans(name, printed):
    assert printed in read(shared("pages") / name).text


def test_a_paper_at_a_slant():
    def words(text):
        return Counter(re.findall(r"\w+", text.lower()))

    source = shared("documents") / "2305.03393v1-pg9.pdf"
    printed = words(pypdfium2.PdfDocument(source)[0].get_textpage().get_text_range().replace("\ufffe", " "))
    found = words(read(scan(source).rotate(96, Image.BICUBIC, True, fillcolor="white")).text)
    assert (found & printed).total() >= 0.97 * max(found.total(), printed.total())


@needs_tesseract
@pytest.mark.parametrize("degrees", [180, 8, 83])
def test_tesseract_reads_a_turned_page_on_a_desk(degrees):
    page = scan(pdf(prose(PROSE * 3, y=250), height=300)).convert("RGBA").rotate(degrees, Image.BICUBIC, True)
    (desk := Image.new("RGB", (2500, 2500), "#5a3c28")).paste(page, (700, 300), page)
    assert read(desk, "tesseract").text == "\n".join(PROSE * 3)


@needs_tesseract
def test_tesseract():
    (word,) = (word for word in read(scan(LETTER), "tesseract").payload if word.text == "lifeboats")
    assert word.box == pytest.approx(box_in_pdf("lifeboats"), abs=0.01)
    with pytest.raises(ValueError, match="has no data for 'xyz'"):
        sparkvlm.load("tesseract:eng+xyz")


def test_what_is_refused(tmp_path):
    for flags, reason in [
        (["--ocr", "none"], "nothing to read"),
        (["--ocr", "tesseract", "--engine", "onnx"], "Tesseract takes no engine"),
        (["--ocr", wheel_folder(), "--precision", "int8"], "auto or fp32"),
        (["--ocr", tmp_path], "has 0 *det* networks"),
    ]:
        assert reason in invoke("ocr", tmp_path, "-o", tmp_path.with_name("out.csv"), *flags, ok=False)
    for name in "det.onnx", "rec.onnx":
        (tmp_path / name).write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(sparkvlm.CheckpointError, match="no whole ONNX model"):
        sparkvlm.load(tmp_path)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.pdf").write_bytes(pdf(line("Harbour dues", y=250), "", height=300))
    (folder / "b.png").write_bytes(encoded(scan(LETTER)))
    (folder / "c.png").write_bytes(b"no image")
    return folder


def test_the_command_with_a_resume_a_report_and_labels(folder, tmp_path, mode):
    out = tmp_path / "out.jsonl"
    flags = ["ocr", folder, "-o", out, "--ocr", wheel_folder()]
    assert "a.pdf: Harbour dues" in invoke(*flags, *mode)
    rows = lines(out)
    assert [(row["page"], row["text"]) for row in rows] == [(1, "Harbour dues"), (2, ""), (1, PRINTED), (None, None)]
    assert [row["words"] and [word["text"] for word in row["words"]] for row in rows] == [
        *(["Harbour", "dues"], [], PRINTED.split(), None)
    ]
    assert "0 row(s) in" in invoke(*flags, "--no-spark", "--resume")
    assert "their model" in invoke(*flags, "--no-spark", "--resume", "--ocr", "tesseract", ok=False)
    assert sparkvlm.evaluate(out, [{"path": "b.png", "text": PRINTED}]).accuracy == 1
    invoke("report", out)
    assert (tmp_path / "out.html").read_text(encoding="utf-8").count(PROSE[0]) >= 1


def test_the_command_reads_no_text_layer(folder, tmp_path, monkeypatch):
    readers, of = [], Worker.of
    monkeypatch.setattr(Worker, "of", lambda plan: readers.append(plan.reader) or of(plan))
    invoke("ocr", folder / "a.pdf", "-o", tmp_path / "out.jsonl", "--ocr", wheel_folder(), "--no-spark")
    monkeypatch.delattr("sparkvlm.images.pdf.Pdf.text")
    assert readers[-1].document(folder / "a.pdf").page(1).text is None


def test_the_default_model_comes_from_the_hub(folder, tmp_path):
    hub, commit = publishers_layout(tmp_path / "hub" / "PaddlePaddle").parent, "a" * 40

    def respond(request):
        path = urlsplit(request.path).path
        if found := re.fullmatch(r"/api/models/(\w+/[\w-]+)/(revision|tree)/\w+", path):
            files = list((hub / found[1]).iterdir())
            about = {"id": found[1], "sha": commit, "siblings": [{"rfilename": file.name} for file in files]}
            tree = [{"type": "file", "path": file.name, "size": file.stat().st_size, "oid": commit} for file in files]
            return 200, {}, json.dumps(about if found[2] == "revision" else tree).encode()
        if not (file := hub / re.sub(r"/resolve/\w+", "", path).lstrip("/")).is_file():
            return 404, {}, b""
        data = file.read_bytes()
        return 200, {"ETag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Repo-Commit": commit}, data

    flags = ["ocr", folder / "b.png", "-o", tmp_path / "out.jsonl", "--no-spark", "--overwrite"]
    with serving(respond) as (url, _):
        places = {"HF_ENDPOINT": url, "HF_HOME": tmp_path / "hf", "SPARKVLM_CACHE": tmp_path / "cache"}
        places.update(HF_HUB_CACHE=tmp_path / "hf" / "hub")
        command(*flags, **places)
    assert "PaddlePaddle/PP-OCRv6_small" in command(*flags, **places)  # the hub is gone by now
    assert [row["text"] for row in lines(tmp_path / "out.jsonl")] == [PRINTED]


def test_the_stage_is_saved_with_its_model_and_shipped(spark, tmp_path):
    model = publishers_layout(tmp_path / "model")
    stage = ImageToText(inputCols="image", outputCol="page", ocr=str(model), modelShipping="always")
    PipelineModel([ImageAssembler(inputCol="content", outputCol="image"), stage]).save(str(tmp_path / "saved"))
    shutil.rmtree(model)
    scan(LETTER).save(file := io.BytesIO(), "JPEG", quality=90)
    df = spark.createDataFrame([(0, file.getvalue()), (1, b"")], "id int, content binary")
    sparkvlm.write(PipelineModel.load(str(tmp_path / "saved")), df, tmp_path / "out", "id")
    good, bad = spark.read.parquet(str(tmp_path / "out")).orderBy("id").collect()
    assert (good.page[0].result, good.page_text, bad.error_kind) == (PRINTED, PRINTED, "empty_image")
    assert [word.text for word in good.page_words] == PRINTED.split()
    assert sparkvlm.evaluate(tmp_path / "out", [{"id": 0, "label": PRINTED}], key="id").accuracy == 1
