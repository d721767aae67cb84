import random

from PIL import Image

from sparkvlm.backends.parser.markdown import columns_of
from sparkvlm.images.page_text import Box, Word
from sparkvlm.images.reader import Reader
from sparkvlm.layout.page import lay_out
from tests.pdfs import pdf

SHEET = Image.new("RGB", (1000, 1000), "white")


def blocks_of(source, number=1):
    """From a PDF, or from one page's content stream."""
    picture = Reader().document(pdf(source) if isinstance(source, str) else source).picture(number)
    text = picture.own_text(page := picture.rgb())
    return checked(text.words, page, text.pictures)


def checked(words, page=SHEET, pictures=()):
    """Every test also checks that no word is lost or repeated, and that the order of the words does not matter."""
    blocks = lay_out(words, page, pictures)
    assert sorted(word for block in blocks for word in block.words) == sorted(words)
    assert lay_out(random.Random(0).sample(words, len(words)), page, pictures[::-1]) == blocks
    return blocks


def markdown_of(source):
    return columns_of(blocks_of(source))["markdown"]


def outline(blocks):
    return [(block.kind, block.text) for block in blocks]


def words_at(text, left, top, size=0.015):
    """From the left, as OCR gives them."""
    for word in text.split():
        yield Word(word, Box(left, top, left + size * len(word) / 2, top + 1.2 * size))
        left += size * (len(word) / 2 + 0.3)
