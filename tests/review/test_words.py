import pytest

from sparkvlm.images.reader import Reader
from sparkvlm.review.words import WordReader
from tests.ocr_models import publishers_layout
from tests.pdfs import line, pdf
from tests.support import encoded

PAGE = pdf(line("Issued 03/04/2025", y=700, size=18) + line("Total 1,234.50", y=600, size=18))


def values(data, ocr="none", date_order=None):
    return {word.text: word for word in WordReader(ocr, date_order, print).words_on(Reader().pictures(data)[0])}


def test_a_date_that_reads_two_ways_is_not_guessed():
    assert values(PAGE)["03/04/2025"].values["date"] == "03/04/2025"
    assert values(PAGE, date_order="dmy")["03/04/2025"].values["date"] == "2025-04-03"
    assert (values(PAGE)["1,234.50"].values, values(PAGE)["Total"].values) == ({"number": "1234.50"}, {})


@pytest.mark.slow
def test_a_scans_words_are_found_where_they_are_printed_even_upside_down(tmp_path):
    pytest.importorskip("cv2")
    scan = encoded(Reader().pictures(PAGE)[0].rgb().rotate(180))
    left, top, right, bottom = values(PAGE)["1,234.50"].box
    assert values(scan) == {}
    found = values(scan, str(publishers_layout(tmp_path)))["1,234.50"]
    assert found.box == pytest.approx([1 - right, 1 - bottom, 1 - left, 1 - top], abs=0.015)
