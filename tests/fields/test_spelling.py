from dataclasses import replace

import pytest

from sparkvlm.fields.candidates import Candidate
from sparkvlm.fields.document import Document, Span
from sparkvlm.fields.spelling import respelt
from tests.fields.helpers import typed

KNOWN = "Block A, 140 Dock Street"


@pytest.mark.parametrize(
    ("read", "confidence", "is_corrected"),
    [
        ("Block A, 14O Dock Streef", 0.6, True),
        ("Block A, 140 Dock Streef", 0.99, False),
        ("Block A, 148 Dock Street", 0.6, False),
        ("Block B, 140 Dock Street", 0.6, False),
        ("Block A, 140 Mill Street", 0.6, False),
    ],
)
def test_only_a_few_letters_that_ocr_doubted_are_corrected(read, confidence, is_corrected):
    (page,) = typed(read)
    (cell,) = Document([replace(page, words=[word._replace(confidence=confidence) for word in page.words])]).cells
    assert respelt(Candidate(Span((cell.part(),)), read), [KNOWN]).value == (KNOWN if is_corrected else read)
