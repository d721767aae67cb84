"""Parsing by OCR, on its real weights. A script stands in for the document model."""

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pypdf.generic import DecodedStreamObject, NameObject

from sparkvlm.backends.cluster import THIS_MACHINE, WorkerContext
from sparkvlm.backends.ocr.descriptor import ocr_model
from sparkvlm.core.options import Loading
from tests.backends.ocr.test_ocr import scan
from tests.backends.parser.test_parser import PARAGRAPH, Script, add_note, at, parse
from tests.ocr_models import wheel_folder
from tests.pdfs import DUES, line, needs_docling, pdf, prose, table
from tests.support import encoded, shared

pytestmark = [pytest.mark.slow, needs_docling]


def ocr():
    return ocr_model(str(wheel_folder()), Loading()).deployed(THIS_MACHINE).open(WorkerContext())


@pytest.mark.parametrize("degrees", [0, 8, 90, 173])
def test_a_turned_scan_gives_its_paragraph_and_table_without_the_model(degrees):
    def turned(content):
        return scan(pdf(content, height=400)).rotate(degrees, Image.BICUBIC, True, fillcolor="white")

    result = parse(page := turned(prose(y=330) + table(y=240)), script := Script(), ocr)
    (found,) = result.payload.tables
    assert (result.payload.route, script.asked, found["rows"]) == ("ocr", [], DUES)
    assert result.text.startswith(PARAGRAPH) and result.confidence > 0.95
    box = np.array([found[side] for side in ("left", "top", "right", "bottom")]) * [*page.size, *page.size]
    assert box == pytest.approx(turned(table(y=240)).convert("L").point(lambda grey: grey < 128).getbbox(), abs=20)


def test_what_a_pdf_shows_beyond_its_own_text_is_read_by_ocr():
    page = pdf(prose() + line("4111111111111234", y=600) + "70 594 82 20 re f", change=add_note)
    result = parse(page, script := Script(), ocr)
    assert (result.payload.route, script.asked) == ("text_layer", [])
    assert result.text.startswith(PARAGRAPH) and "Paid" in result.text and "4111" not in result.text


def test_print_in_a_script_that_ocr_lacks_goes_to_the_model_alone():
    page, arabic = scan(pdf(prose() + prose(y=640) + prose(y=200))), scan(shared("documents") / "right_to_left_01.pdf")
    page.paste(arabic.crop((0, 200, arabic.width, 270)), (0, 700))
    result = parse(page, script := Script(f"<text>{at(20, 100, 480, 400)}سطر</text>"), ocr)
    assert result.payload.route == "ocr" and result.text.split("\n\n") == [PARAGRAPH, PARAGRAPH, "سطر", PARAGRAPH]
    assert [request.images[0].height < 200 for request in script.asked] == [True]
    assert parse(arabic, Script(f"<text>{at(0, 0, 499, 499)}صفحة</text>"), ocr).text == "صفحة"


def test_print_that_the_model_takes_for_a_picture_is_kept():
    result = parse(
        shared("pages").joinpath("buildingnotes.pdf").read_bytes(),
        Script(f"<picture>{at(0, 0, 499, 499)}</picture>"),
        ocr,
    )
    assert "Master" in result.text and result.confidence < 0.75


def test_ocr_tells_a_garbled_text_layer_from_an_odd_one():
    codes = ["GBP CHF HKD NZD SGD", "DKK PLN CZK MXN BRL", "KRW THB TWD CNY JPY"]
    assert parse(pdf(prose(codes)), Script(), ocr).payload.route == "text_layer"

    def shift_letters(writer):
        mapping = DecodedStreamObject()
        mapping.set_data(
            b"1 begincodespacerange <00> <ff> endcodespacerange 1 beginbfrange <41> <7a> <0044> endbfrange"
        )
        writer.pages[0]["/Resources"]["/Font"]["/plain"][NameObject("/ToUnicode")] = writer._add_object(mapping)

    result = parse(pdf(prose(), change=shift_letters), Script(), ocr)
    assert (result.payload.route, result.text) == ("ocr", PARAGRAPH)


def drawn(image, x, y):
    """Its dark pixels as rectangles, which is how a PDF holds text that was turned into outlines."""
    rows, columns = np.nonzero(np.asarray(image.convert("L")) < 128)
    return (
        "".join(f"{x + a * 0.48:.2f} {y - b * 0.48:.2f} .48 .48 re " for a, b in zip(columns, rows, strict=True)) + "f "
    )


@pytest.mark.parametrize("degrees", [0, 90, 180])
def test_a_few_words_that_are_drawn_as_outlines_are_read(degrees):
    outlines = scan(pdf(line("Amount due: 4,417.50 in a week", y=20), height=50)).crop((100, 0, 600, 100))
    outlines = outlines.rotate(degrees, expand=True)
    page = pdf(prose() + drawn(outlines, 200, 500))
    assert "Amount due: 4,417.50 in a week" in parse(page, Script(), ocr).text
    assert parse(page, Script()).confidence == 0.5


def test_outlined_letters_in_the_top_margin_are_a_header():
    logo = scan(pdf(line("Harbour Office", y=12, size=22, font="bold"), height=40))
    elements = parse(pdf(prose() + drawn(logo, 0, 780)), Script(), ocr).payload.elements
    assert [item["kind"] for item in elements if item["text"] == "Harbour Office"] == ["page_header"]


def test_a_lone_number_is_no_picture():
    assert parse(scan(pdf(line("42", 200, 100, size=160), height=300)), Script(), ocr).text.strip("# ") == "42"


def test_a_drawing_is_a_picture():
    ImageDraw.Draw(page := Image.new("RGB", (800, 600), "white")).polygon([(99, 99), (700, 150), (300, 500)], "teal")
    assert parse(encoded(page), script := Script(), ocr).text == "<!-- image -->" and not script.asked
