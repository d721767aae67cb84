"""A page is the same to a model whether it stays in one process or crosses into Spark as a PNG."""

import pickle

import pytest

from sparkvlm.core import hardware
from sparkvlm.images import documents, memory, pages
from sparkvlm.images.documents import Page, Paging
from sparkvlm.images.limits import Limits
from sparkvlm.images.reader import Reader
from tests.images.test_pictures import kind_of
from tests.pdfs import PROSE, line, pdf, prose, with_scan
from tests.support import DATA, document, encoded, picture

EACH = Reader(paging=Paging("each"))
DOCUMENTS = {
    "text": pdf(prose(), line("Hidden", before="1 1 1 rg") + line("Shown", y=600, font="bold"), ""),
    "scan": with_scan(prose()),
    "tiff": encoded(picture(size=(97, 256)), "TIFF", save_all=True, append_images=[picture(1, (300, 1))]),
}


def rendered(data, reader=EACH, as_png=False):
    (located,) = pages.locate(reader, [[data]])
    return list(pages.render(reader, located, as_png))


def as_the_model_gets_it(source):
    (found,) = Reader().pictures(source)
    image = found.rgb()
    return found.size, image.mode, image.tobytes(), found.own_text(image), found.digest


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_page_has_the_pixels_words_and_digest_of_its_png(name):
    typed, stored = rendered(DOCUMENTS[name]), rendered(DOCUMENTS[name], as_png=True)
    assert [record.source.number for record in typed] == [record.number for record in stored]
    for record, png in zip(typed, stored, strict=True):
        assert (type(record.source), record.data, png.page) == (Page, None, None)
        assert as_the_model_gets_it(record.source) == as_the_model_gets_it(png.source)


def test_no_png_is_written_to_read_a_page(monkeypatch):
    monkeypatch.delattr(documents, "_png")
    (found,) = Reader().pictures(rendered(DOCUMENTS["text"])[1].source)
    assert [(word.text, word.style) for word in found.own_text(found.rgb()).words] == [("Shown", "bold")]


def test_a_page_that_an_earlier_release_stored_keeps_its_words():
    (found,) = Reader().pictures((DATA / "page_1.png").read_bytes())
    words = found.own_text(found.rgb()).words
    assert " ".join(word.text for word in words) == " ".join(["Harbour dues", *PROSE])
    assert (words[0].style, words[0].box.left) == ("bold", pytest.approx(72 / 612, abs=0.002))


def test_a_stored_page_of_version_2_keeps_its_angles_and_sizes():
    (found,) = Reader().pictures((DATA / "page_2.png").read_bytes())
    words = [(word.text, word.angle, round(word.size * 792)) for word in found.own_text(found.rgb()).words]
    assert sorted(words) == [("Copy", 270, 12), ("Harbour", 0, 18), ("dues", 0, 18)]


def test_a_queued_page_is_small_even_after_it_was_read():
    page = rendered(pdf(prose()))[0].source
    as_the_model_gets_it(page)
    assert len(pickle.dumps(page)) < 100_000  # decoded, it takes 8 MB


def test_a_photo_stays_the_file_that_it_was():
    photo = encoded(picture(), "JPEG")
    assert [record.source for as_png in (False, True) for record in rendered(photo, as_png=as_png)] == [photo] * 2


def test_limits_apply_when_a_page_is_rendered_and_again_when_it_is_read(monkeypatch):
    (refused,) = rendered(document(1), Reader(limits=Limits(pixels=100)))
    assert (refused.number, refused.page, kind_of(refused.source)) == (1, None, "too_many_pixels")
    page = rendered(document(1))[0].source
    assert kind_of(page, limits=Limits(pixels=100)) == "too_many_pixels"
    monkeypatch.setattr(memory, "_LARGE", 100)
    monkeypatch.setattr(hardware, "worker_memory", lambda: 0)
    assert kind_of(page) == "too_many_pixels"
