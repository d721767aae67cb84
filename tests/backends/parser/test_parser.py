"""Each page's route, and what is made of a model's DocTags. A script stands in for the model."""

import dataclasses
import io
import json
import re

import numpy as np
import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo
from pypdf.annotations import FreeText
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    FloatObject,
    NameObject,
    NumberObject,
    RectangleObject,
)

from sparkvlm import Request, Result
from sparkvlm.backends.parser import regions
from sparkvlm.backends.parser.backend import ParserBackend
from sparkvlm.backends.parser.model import PageModel, model_task
from sparkvlm.backends.parser.text_layer import is_garbled
from sparkvlm.backends.parser.words import read_words
from sparkvlm.images.page_text import Box
from sparkvlm.images.reader import Reader
from sparkvlm.layout.blocks import Block
from sparkvlm.questions.loops import is_looping
from sparkvlm.tasks.parse import Parse, ParsedPage
from tests.pdfs import DUES, PROSE, line, needs_docling, pdf, prose, table, with_scan
from tests.support import DATA, encoded, printed_page

pytestmark = needs_docling
SCAN = encoded(printed_page((400, 500)))
SMALL_SCAN = printed_page((400, 500)).crop((0, 0, 100, 60))
REPORTED = json.loads((DATA / "layouts" / "expected.json").read_text(encoding="utf-8"))
PARAGRAPH = " ".join(PROSE)


def at(*sides):
    return "".join(f"<loc_{side}>" for side in sides or (50, 50, 450, 100))


class Script:
    def __init__(self, *texts, finish_reason="stop", logprobs=()):
        self.texts, self.logprobs, self.finish_reason, self.asked = list(texts), list(logprobs), finish_reason, []

    def answer(self, requests, options):
        for request in requests:
            self.asked.append(request)
            text, logprob = self.texts.pop(0) if self.texts else "", self.logprobs.pop(0) if self.logprobs else 0.0
            tokens = [(token, logprob) for token in re.split("(<[^<>]*>)", text) if token]
            yield [
                Result(text=text, finish_reason=self.finish_reason, confidence=0.99, prompt_tokens=5, payload=tokens)
            ]


def parse(source, script=None, ocr=None, **settings):
    script = script or Script(f"<doctag><text>{at()}Read by the model</text></doctag>")
    ((result,),) = ParserBackend(lambda: script, ocr).answer([Request(None, [source])], Parse(**settings))
    return result


def rendered(data):
    """As the assembler hands a page on."""
    return Reader().document(data).encoded(1)


def test_a_page_with_sound_text_needs_no_model():
    content = line("Harbour dues", y=740, size=18, font="bold") + prose()
    content += prose(["• Yachts pay by the night, and ferries and fishing boats pay by the har-", "bour year"], y=630)
    content += line("• Tugs", y=600) + prose(["if a < b:", "    pay()"], y=560, font="code")
    content += line("Up to 10", y=500) + line("3", 118.2, 505, size=8) + line("tonnes", 127, 500)
    for source in (pdf(content), rendered(pdf(content)), Reader().document(pdf(content)).page(1)):
        result = parse(source, script := Script())
        assert result.text.split("\n\n") == [
            "## Harbour dues",
            PARAGRAPH,
            "- Yachts pay by the night, and ferries and fishing boats pay by the harbour year\n- Tugs",
            "```\nif a < b:\n    pay()\n```",
            "Up to 10^3 tonnes",
        ]
        assert (result.payload.route, result.finish_reason, script.asked) == ("text_layer", "stop", [])
    heading = result.payload.elements[0]
    assert (heading["kind"], heading["text"]) == ("section_header", "Harbour dues")
    assert (heading["left"], heading["bottom"]) == pytest.approx((72 / 612, 1 - 736 / 792), abs=0.006)


@pytest.mark.parametrize(
    ("content", "markdown"),
    [
        (line("Up to 10") + line("-3", 118.2, 705, size=8) + line("tonnes", 130), "Up to 10^-3 tonnes"),
        (line("It is 101") + line("2", 113.5, 697, size=8) + line("in binary", 122), "It is 101\\_2 in binary"),
        (prose([f"{PROSE[0]} anne-", "marie@example.org"]), f"{PROSE[0]} anne-marie@example.org"),
        (prose([f"{PROSE[0]} 4417-", "2210"]), f"{PROSE[0]} 4417-2210"),
        (line("- 250.00 euros"), "\\- 250.00 euros"),
        (line("It is 2*3*4 metres"), "It is 2\\*3\\*4 metres"),
        (prose([f"1. {PROSE[0]}", f"2. {PROSE[0]}"]), f"1. {PROSE[0]}\n2. {PROSE[0]}"),
        (prose(["Unit 12", "34 High Street"]), "Unit 12\n\n34 High Street"),
        ("62 702 4 4 re f " + line("Yachts"), "- Yachts"),
        (line("Drawn first", y=400) + prose(), f"{PARAGRAPH}\n\nDrawn first"),
        ("0 .5 0 rg 0 0 612 792 re f " + prose(before="1 0 0 rg"), PARAGRAPH),
    ],
    ids=range(11),
)
def test_the_text_layer_changes_no_value(content, markdown):
    assert parse(pdf(content)).text == markdown


def test_two_columns_of_prose_are_no_table():
    column = ["the boats pay dues by their length", "and by the season of the year, and", "so on."] * 4
    result = parse(pdf(prose(column) + prose([text.upper() for text in column[1:]], x=330)))
    assert result.payload.route == "text_layer"
    assert result.text.split() == " ".join([*column, *map(str.upper, column[1:])]).split()


def test_a_rotated_and_cropped_page():
    def change(writer):
        writer.pages[0].rotate(90).cropbox = RectangleObject([20, 30, 600, 700])

    result = parse(pdf(f"0 1 -1 0 792 0 cm {prose()}", change=change))
    assert (result.payload.route, result.text) == ("text_layer", PARAGRAPH)
    assert result.payload.elements[0]["left"] == pytest.approx((72 - 30) / 670, abs=0.004)


def add_note(writer):
    note, look = FreeText(text="Paid", rect=(72, 400, 200, 430)), DecodedStreamObject()
    look.set_data(line("Paid", 10, 10).encode())
    look.update({NameObject("/BBox"): RectangleObject([0, 0, 128, 30])})
    look.update({NameObject("/Resources"): writer.pages[0]["/Resources"]})
    note[NameObject("/AP")] = DictionaryObject({NameObject("/N"): writer._add_object(look)})
    writer.add_annotation(0, note)


def on_picture(content, over=False):
    """With a picture of the whole page under the content, or over it."""
    picture = Image.linear_gradient("L").resize((612, 792)).point(lambda grey: 200 + grey // 8)
    if over:
        picture = Reader().document(pdf(content)).picture(1).rgb().resize((612, 792))
    page = pypdf.PdfReader(io.BytesIO(encoded(picture, "PDF"))).pages[0]
    return pdf(content, change=lambda writer: writer.pages[0].merge_page(page, over=over))


LAID_OUT = {
    "a slide with a background": on_picture(prose()),
    "a table": pdf(prose() + table()),
    "a box to tick": pdf(prose() + "72 599 9 9 re S " + line("I accept the terms", 86, 600)),
    "a word drawn twice, for a bold face": pdf(prose() + line("Total 900", y=600) + line("Total 900", 72.4, 600)),
    "lying on its side": pdf(f"0 1 -1 0 612 0 cm {prose(y=400)}"),
}
NOT_ALL_IN_THE_LAYER = {
    "a figure printed over another": pdf(prose() + line("Total 900", y=600) + line("Total 100", 74, 601)),
    "a bar over part of a number": pdf(prose() + line("4111111111111234", y=600) + "70 594 80 20 re f"),
    "shifted letters": pdf(prose(["".join(c if c == " " else chr(ord(c) + 3) for c in text) for text in PROSE])),
    "a scan with a hidden reading": with_scan(prose(before="3 Tr")),
    "a scan over its reading": on_picture(prose(), over=True),
    "a scan with a stamp": with_scan(line("Received", y=20)),
    "a pasted picture of print": with_scan(prose(y=300), share=0.3),
    "a note": pdf(prose(), change=add_note),
}


@pytest.mark.parametrize("name", LAID_OUT)
def test_these_pages_need_no_model(name):
    result = parse(rendered(LAID_OUT[name]), script := Script())
    assert (result.payload.route, result.confidence, script.asked) == ("text_layer", 1, [])
    assert result.text.startswith(PARAGRAPH) and result.text.count("900") <= 1


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_layout_comes_through_the_whole_parser(name):
    result = parse(rendered((DATA / "layouts" / name).read_bytes()), script := Script())
    assert (result.payload.route, script.asked) == ("text_layer", [])
    assert [text for text in REPORTED[name]["contains"] if text not in result.text] == []


def test_a_sideways_pages_boxes_are_on_the_page_as_given():
    (element,) = parse(LAID_OUT["lying on its side"]).payload.elements
    # The first line's baseline is 400 points from the right edge, and it starts 72 above the bottom.
    assert (element["left"], element["bottom"]) == pytest.approx(((612 - 400 - 11) / 612, 1 - 72 / 792), abs=0.006)


@pytest.mark.parametrize("name", NOT_ALL_IN_THE_LAYER)
def test_without_ocr_these_pages_go_to_the_model_unless_told_not_to(name):
    page = rendered(NOT_ALL_IN_THE_LAYER[name])
    assert "4111" not in parse(page, script := Script()).text and script.asked
    forced = parse(page, script := Script(), text_layer="always")
    assert (forced.payload.route, forced.confidence, script.asked) == ("text_layer", 0, [])


@pytest.mark.parametrize(
    "reading",
    [
        "",
        f"<text>{at(55, 50, 450, 95)}Not what the layer says</text>",
        f"<text>{at(55, 400, 450, 420)}Invented on blank paper</text>",
    ],
)
def test_the_model_adds_to_a_pages_own_text_and_never_replaces_it(reading):
    page = pdf(prose(), change=add_note)
    assert parse(page, Script(f"{reading}<text>{at(58, 228, 164, 248)}Paid</text>")).text == f"{PARAGRAPH}\n\nPaid"


def test_a_page_that_the_model_reads_badly_is_read_again_upside_down():
    result = parse(SCAN, script := Script(f"<text>{at()}Two words</text>", f"<text>{at(0, 5, 499, 499)}All</text>"))
    first, second = (request.images[0] for request in script.asked)
    assert np.array_equal(np.asarray(first)[::-1, ::-1], second)
    assert (result.text, result.confidence, result.payload.elements[0]["bottom"]) == ("All", 0.99, 0.99)


FORMULA = pdf(prose() + line("a", 270, 600) + line("2", 277, 605, size=8) + line("+ 8 = 12", 286, 600) + prose(y=560))


def test_the_model_is_shown_a_formula_alone():
    result = parse(FORMULA, script := Script(f"<formula>{at(0, 0, 499, 499)}a^{{2}}+8=12</formula>"))
    assert (result.text.split("\n\n"), result.confidence) == ([PARAGRAPH, "$$a^{2}+8=12$$", PARAGRAPH], 0.99)
    ((shown,),) = (request.images for request in script.asked)
    assert shown.width < 200 and shown.height < 60
    failed = parse(FORMULA, Script("<picture></picture>"))
    assert (failed.text.split("\n\n")[1], failed.confidence) == ("a^2 + 8 = 12", 0)


def test_never_and_a_scan_under_always():
    assert parse(pdf(prose()), text_layer="never").text == parse(SCAN, text_layer="always").text == "Read by the model"


@pytest.mark.parametrize(
    ("text", "garbled"),
    [
        ("Příliš žluťoučký kůň úpěl ďábelské ódy a potom šel domů", False),
        ("Größere Schiffe zahlen während des Frühjahrs höchstens die Hälfte", False),
        ("Лодки короче девяти метров зимой платят половину", False),
        ("九メートル未満の船は冬に半額です。", False),
        ("Лодки короче девяти метров".encode("cp1251").decode("latin-1"), True),
        ("Le café est fermé pendant tout le mois de janvier".encode().decode("latin-1"), True),
        ("The o\ufffdce is closed in winter", True),
        ("\ue012\ue045\ue003 \ue012\ue003", True),
        ("!\"# $%&' ()*+ ,-./ 0123", True),
    ],
)
def test_garbled_text(text, garbled):
    assert is_garbled(text.split()) == garbled


def test_text_that_a_viewer_does_not_show_is_left_out():
    hidden = line("white", y=600, before="1 g") + line("redacted", y=560) + "66 552 70 24 re f " + line("off", x=900)
    page = rendered(pdf(prose() + hidden))
    assert parse(page).text == PARAGRAPH and b"redacted" not in page


HATCH = "q 0 G " + "".join(f"{x} 594 m {x + 4} 614 l S " for x in range(66, 200, 6)) + "Q "


@pytest.mark.parametrize(
    "hidden",
    [
        line("Jonathan", y=600) + "q .5 g 66 594 140 20 re f Q " + HATCH,
        HATCH + line("Jonathan", y=600, before="3 Tr"),
        line("Jonathan", y=600) + "q .5 g 90 594 140 20 re f Q " + HATCH,
    ],
    ids=["under a hatched bar", "invisible on a drawing", "half under a hatched bar"],
)
def test_text_that_is_hidden_by_a_pattern_is_left_out(hidden):
    page = rendered(pdf(prose() + hidden))
    assert b"Jonathan" not in page and parse(page, text_layer="always").text.startswith(PARAGRAPH)


def test_a_font_of_drawn_glyphs_is_seen():
    def as_type_3(writer):
        (glyph := DecodedStreamObject()).set_data(b"600 0 0 0 500 700 d1 0 0 500 700 re f")
        numbers = {"FontBBox": [0, 0, 600, 700], "FontMatrix": [0.001, 0, 0, 0.001, 0, 0], "Widths": [600]}
        font = writer.pages[0]["/Resources"]["/Font"]["/plain"]
        font.update({NameObject(f"/{key}"): ArrayObject(map(FloatObject, values)) for key, values in numbers.items()})
        font.update({NameObject(key): NumberObject(97) for key in ("/FirstChar", "/LastChar")})
        font[NameObject("/Subtype")] = NameObject("/Type3")
        font[NameObject("/CharProcs")] = DictionaryObject({NameObject("/a"): writer._add_object(glyph)})
        (mapping := DecodedStreamObject()).set_data(b"1 beginbfchar <61> <0061> endbfchar")
        font[NameObject("/ToUnicode")] = writer._add_object(mapping)
        differences = ArrayObject([NumberObject(97), NameObject("/a")])
        font[NameObject("/Encoding")] = DictionaryObject({NameObject("/Differences"): differences})

    assert parse(pdf(line("aaa"), change=as_type_3)).text == "aaa"


def test_what_a_page_prints_stays_text():
    printed = ["# 5 <script>a</script>", "![x](http://a.test/b) </text><otsl>"]
    result = parse(pdf(line(printed[0]) + line(printed[1], y=600)), text_layer="always")
    assert [element["text"] for element in result.payload.elements] == printed
    assert result.text == "\\# 5 &lt;script&gt;a&lt;/script&gt;\n\n![x]\\(http://a.test/b) &lt;/text&gt;&lt;otsl&gt;"


def blank_scan(mark=None):
    random = np.random.default_rng(0)
    grey = np.linspace(200, 240, 850) + random.normal(0, 4, (1100, 850))
    grey[random.integers(0, 1100, 30), random.integers(0, 850, 30)] = 0
    page = Image.fromarray(grey.clip(0, 255).astype(np.uint8))
    ImageDraw.Draw(page).text((420, 1000), mark or "", 0, ImageFont.load_default(14))
    return encoded(page, "JPEG")


@pytest.mark.parametrize("text_layer", ["auto", "never"])
def test_a_blank_page_is_empty(text_layer):
    for source in (pdf(""), blank_scan(), Image.new("RGB", (1, 1))):
        result = parse(source, Script(), text_layer=text_layer)
        assert (result.payload, result.error) == (ParsedPage("", "blank", [], []), None)


def test_on_a_nearly_blank_page_only_what_lies_on_ink_is_kept():
    script = Script(f"<text>{at()}Made up</text><page_footer>{at(246, 455, 253, 463)}7</page_footer>")
    result = parse(blank_scan("7"), script)
    assert (result.text, result.confidence) == ("7", 0)
    assert parse(blank_scan("7"), Script(f"<text>{at(20, 400, 480, 490)}7</text>")).confidence == 0.99


def test_a_faint_page_is_not_blank():
    assert parse(printed_page((600, 800), 16).point(lambda value: 225 + value * 20 // 255)).payload.route == "model"


def test_a_reading_that_leaves_print_out_has_no_confidence():
    assert parse(SCAN, Script("<doctag></doctag>")).confidence == parse(SCAN).confidence == 0
    assert parse(SCAN, Script(f"<text>{at(0, 0, 499, 499)}All of it</text>")).confidence == 0.99


@pytest.mark.parametrize(
    ("written", "markdown"),
    [
        (f"<text>{at()}One</text><text>{at(1, 2, 3, 4)}Two and a ha", "One\n\nTwo and a ha"),
        (f"<text>{at()}One</text><text><loc_5><loc_", "One"),
        (f"<unordered_list><list_item>{at()}One</list_item><list_item>{at(1, 2, 3, 4)}Tw", "- One\n- Tw"),
        (f"<otsl>{at()}<ched>a<ched>b<nl><fcel>1<fcel>2<nl><fcel>3", "| a | b |\n| - | - |\n| 1 | 2 |\n| 3 |  |"),
    ],
)
def test_a_page_that_is_cut_off_keeps_what_was_read(written, markdown):
    result = parse(SCAN, Script(f"<doctag>{written}", finish_reason="length"))
    assert (result.text, result.finish_reason, result.confidence) == (markdown, "length", 0)


@pytest.mark.parametrize(
    "loop",
    [
        f"<text>{at(1, 2, 3, 4)}" + "Pay at the harbour office. " * 6,
        f"<text>{at(1, 2, 3, 4)}Pay at the harbour office.</text>" * 3,
    ],
)
def test_a_loop_is_noticed_and_kept_once(loop):
    written = f"<doctag><text>{at()}One</text>{loop}"
    assert is_looping(written)
    result = parse(SCAN, Script(written, finish_reason="loop"))
    assert (result.text, result.finish_reason) == ("One\n\nPay at the harbour office.", "loop")


def test_an_empty_form_or_the_same_line_in_many_boxes_is_no_loop():
    assert not is_looping(f"<otsl>{at()}" + ("<ecel>" * 6 + "<nl>") * 20)
    assert not is_looping(
        "".join(f"<text>{at(1, 7 * n, 3, 7 * n + 5)}Sign here and add the date</text>" for n in range(30))
    )
    assert not is_looping(f"<otsl>{at()}" + "<fcel>X" * 31)


@pytest.mark.parametrize(
    "written",
    [
        f"<paragraph>{at()}alpha</paragraph><references>beta</references>",
        f"<key_value_region>{at()}<key_1>{at()}alpha<link_2></key_1><value_2>{at()}beta</value_2></key_value_region>",
        f"<list_item>{at()}alpha</list_item>beta",
        f"<text>{at()}alpha<text>{at()}beta</caption>",
        f"<picture>{at(400, 300, 100, 300)}<logo>alpha<caption>{at()}beta</caption></picture>",
        f"<code>{at()}<_C++_>list<alpha> beta;</code>",
        f"<otsl>{at()}<fcel>alpha <0.05<fcel>beta > 1<nl></otsl>",
        f"<otsl>{at()}alpha<fcel><ecel>beta<nl></otsl>",
        f"<document_index>{at()}<fcel>alpha<fcel>beta<nl></document_index>",
        f"<chart>{at()}<bar_chart><fcel>alpha<fcel>beta<nl></chart>",
        f"<picture>{at()}<other><caption>{at()}alpha</caption><caption>{at()}beta</caption></picture>",
        f"<page_header>{at()}alpha</page_header><footnote>{at()}beta</footnote>",
    ],
)
def test_no_word_is_dropped(written):
    assert re.findall("alpha|beta|cel|[Oo]ther", parse(SCAN, Script(f"<doctag>{written}</doctag>")).text) == [
        "alpha",
        "beta",
    ]


NAMES = ["otsl", "text", "picture", "chart", "caption", "footnote", "list_item", "ordered_list", "code", "formula"]
TOKENS = [f"<{end}{name}>" for name in NAMES for end in ("", "/")] + ["<fcel>", "<lcel>", "<ucel>", "<xcel>", "<nl>"]


@given(st.lists(st.sampled_from([*TOKENS, "<loc_900>", at(), at(9, 9, 0, 0), "<ched>", "<ecel>", "word", "<", ">"])))
def test_any_tags_give_a_row(tokens):
    result = parse(SMALL_SCAN, Script("".join(tokens), logprobs=[-1.0]))
    assert result.error is None and "\ufdd0" not in result.text


def otsl(rows, box=(55, 108, 345, 168), caption=""):
    cells = "".join("".join(f"<{'fcel' if n else 'ched'}>{c}" for c in row) + "<nl>" for n, row in enumerate(rows))
    return f"<doctag><otsl>{at(*box)}{cells}{caption}</otsl></doctag>"


WRONG = [*DUES[:3], ["Cork", "7.7", "64.90"]]


def unsure_table(script):
    """What becomes of a table of DUES that the layout could only give as one cell."""
    picture = Reader().document(pdf(table())).picture(1)
    words = read_words(picture, "auto", None)
    box = Box.around([word.box for word in words.words])
    block = Block("table", "", box, words.words, rows=[["as laid out"]], confidence=0.5)
    (found,) = regions.read_by(PageModel(lambda: script, model_task(Parse()), picture, words.frame), [block])
    return found.rows, found.confidence


def test_the_model_gives_the_rows_and_columns_of_a_table_that_is_not_plain():
    assert unsure_table(Script(otsl(DUES))) == (DUES, 1)


@pytest.mark.parametrize(
    "rows",
    [
        WRONG,
        DUES[:3],
        [*DUES, DUES[3]],
        [*DUES[:3], ["Cork", "-7.2", "64.90"]],
        [*DUES[:2], ["Dover", *DUES[3][1:]], ["Cork", *DUES[2][1:]]],
    ],
)
def test_the_models_table_is_refused_if_a_figure_is_wrong_missing_or_in_the_wrong_row(rows):
    assert unsure_table(Script(otsl(rows))) == ([["as laid out"]], 0.5)


def test_a_table_that_is_cut_off_keeps_its_regular_rows():
    written = f"<otsl>{at()}" + "".join(f"<fcel>{number}<fcel>10.00<nl>" for number in range(70))
    assert len(parse(SCAN, Script(written, finish_reason="length")).payload.tables[0]["rows"]) == 70


def test_on_a_scan_a_doubtful_table_is_the_reading_that_the_others_bear_out():
    readings = list(map(otsl, (WRONG, DUES[:3], DUES, [row[:2] for row in DUES])))
    (sure,) = parse(SCAN, Script(*readings, logprobs=[-0.01])).payload.tables
    assert (sure["rows"], sure["confidence"]) == (WRONG, pytest.approx(np.exp(-0.01)))
    (found,) = parse(SCAN, Script(*readings, logprobs=[-0.1])).payload.tables
    assert (found["rows"], found["confidence"]) == (DUES, pytest.approx((11 / 13 + 9 / 12 + 8 / 12) / 3))


def test_a_damaged_chunk_is_read_like_a_scan():
    with Image.open(io.BytesIO(rendered(pdf(prose())))) as image:
        for content in (b"[1, [[1]], [], 0]", b"[9, [], [], 0]", b"\xff", b'[1, [["", [0, 0, 1, 1], ""]], [], 0]'):
            (info := PngInfo()).add(b"spTX", content)
            assert parse(encoded(image, pnginfo=info)).payload.route == "model"


@pytest.mark.parametrize(("source", "decodes"), [(pdf(prose()), 1), (SCAN, 2)], ids=["own text", "for the model"])
def test_a_page_is_decoded_again_only_if_it_waited_for_the_model(source, decodes, monkeypatch):
    picture, sizes = Reader().one_page([source]), []
    counted = dataclasses.replace(picture, _decode=lambda size: sizes.append(size) or picture.rgb(size))
    monkeypatch.setattr(Reader, "one_page", lambda *_: counted)
    assert parse(source).text
    assert len(list(filter(None, sizes))) == decodes  # the model's own copy is decoded whole, with no size
