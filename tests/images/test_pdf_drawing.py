import io
import re

import numpy as np
import pytest
from PIL import Image

from sparkvlm import RowError
from tests.images.test_pictures import kind_of, seen
from tests.support import DATA

FILES = DATA / "files"
FORM, JAPANESE = ((FILES / name).read_bytes() for name in ("form_no_acroform.pdf", "cjk_ja.pdf"))
FIELD = re.search(rb"<</Type/Annot.*", FORM)[0]
BELOW_THE_LABEL = slice(115, None)


def replaced(data, old, new):
    """In place, so that the file's offsets hold."""
    assert old in data and len(new) <= len(old)
    return data.replace(old, new.ljust(len(old)))


def ink(pixels):
    """How much there is, and the box around it."""
    rows, columns = np.nonzero(np.asarray(pixels)[BELOW_THE_LABEL].mean(axis=2) < 128)
    return len(rows), [columns.min(), rows.min(), columns.max(), rows.max()] if len(rows) else None


def test_a_field_shows_without_its_form_as_poppler_draws_it():
    amount, box = ink(Image.open(io.BytesIO((FILES / "form_no_acroform.expected.png").read_bytes())).convert("RGB"))
    assert ink(seen(FORM)) == (pytest.approx(amount, rel=0.2), pytest.approx(box, abs=2))
    assert ink(seen(replaced(FORM, b"/AP<</N 7 0 R>>", b"")))[0] == pytest.approx(amount, rel=0.2)
    assert ink(seen(replaced(FORM, b"/F 4/P", b"/F 2/P")))[0] == 0  # hidden


@pytest.mark.parametrize("style", [b"", b"/C[0 0 1]/BS<</W 3>>", b"/C[0 0 0]/Border[0 0 2]"])
def test_ink_is_drawn_where_it_was_written(style):
    stroke = b"<</Subtype/Ink/Rect[20 50 250 90]/InkList[[25 55 99 85 240 55]]" + style + b">>"
    points = np.array([25, 150 - 85, 240, 150 - 55]) * 150 / 72 - [0, BELOW_THE_LABEL.start] * 2
    assert ink(seen(replaced(FORM, FIELD, stroke)))[1] == pytest.approx(points.tolist(), abs=8)


def test_only_a_dynamic_xfa_form_is_refused():
    data = (FILES / "xfa_dynamic.pdf").read_bytes()
    assert kind_of(data) == "xfa_form"
    assert seen(replaced(data, b"/NeedsRendering true", b"")).min() < 128


def test_letters_without_a_font_are_never_a_blank_page():
    try:
        assert seen(JAPANESE).min() < 128
    except RowError as error:
        assert error.kind == "missing_font" and "HeiseiMin-W3" in error.message
    # As under a scan, where nothing of it would show.
    assert seen(replaced(JAPANESE, b"20 70 Td <8acb6c42", b"3 Tr 20 70 Td <")).min() == 255


@pytest.mark.parametrize(
    "font",
    [
        b"/Subtype/Type1/BaseFont/Symbol",
        b"/Subtype/Type1/BaseFont/Helvetica/Encoding<</Differences[97/lslash/Scaron]>>",
        b"/Subtype/Type3/FontBBox[0 0 1 1]/FontMatrix[1 0 0 1 0 0]/FirstChar 97/LastChar 98/Widths[1 1]"
        b"/Encoding<</Differences[97/alpha/beta]>>/CharProcs<</alpha 8 0 R/beta 8 0 R>>",
    ],
    ids=["symbol", "accents", "drawn by the pdf"],
)
def test_letters_that_show_need_no_embedded_font(font):
    data = FORM.replace(b"/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding", font)
    glyph = b"8 0 obj\n<</Length 26>>\nstream\n1 0 d0 .1 .1 .6 .6 re f   \nendstream\nendobj\n"
    data = replaced(data, b"(Amount due:)", b"(abab)").replace(b"xref\n0", glyph + b"xref\n0")
    assert seen(data)[: BELOW_THE_LABEL.start - 10].min() < 128
