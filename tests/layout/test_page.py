"""Reading order and the kinds of block. What is expected is what each page was made to show."""

import json
import time

import numpy as np
import pypdf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkvlm.backends.parser.markdown import columns_of
from sparkvlm.images.page_text import Box, Word
from sparkvlm.layout.blocks import SURE
from sparkvlm.layout.order import rows_in_order
from sparkvlm.layout.page import lay_out
from tests.layout.helpers import SHEET, blocks_of, checked, markdown_of, outline, words_at
from tests.pdfs import PROSE, line, pdf, prose
from tests.support import DATA, shared

PARAGRAPH = " ".join(PROSE)
REPORTED = json.loads((DATA / "layouts/expected.json").read_text(encoding="utf-8"))
COLUMN = ["the boats pay dues by their length", "and by the season of the year, and", "so on."] * 4


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_layout(name):
    blocks = blocks_of((DATA / "layouts" / name).read_bytes())
    text = columns_of(blocks)["markdown"]
    places = [text.index(part) for part in REPORTED[name]["contains"]]
    assert places == sorted(places) and not any(part in text for part in REPORTED[name]["lacks"])
    assert all(block.confidence >= SURE and block.kind not in ("table", "formula") for block in blocks)


def test_a_heading_a_paragraph_a_list_and_code():
    content = line("Harbour dues", y=740, size=18, font="bold") + prose()
    content += prose(["• Yachts pay by the night, and ferries and fishing boats pay by the har-", "bour year"], y=630)
    content += line("• Tugs", y=600) + prose(["if a < b:", "    pay()"], y=560, font="code")
    assert markdown_of(content).split("\n\n") == [
        "## Harbour dues",
        PARAGRAPH,
        "- Yachts pay by the night, and ferries and fishing boats pay by the harbour year\n- Tugs",
        "```\nif a < b:\n    pay()\n```",
    ]
    box = blocks_of(content)[0].box
    assert (box.left, box.bottom) == pytest.approx((72 / 612, 1 - 736 / 792), abs=0.006)


@pytest.mark.parametrize(
    ("content", "markdown"),
    [
        (line("Up to 10") + line("3", 118.2, 705, size=8) + line("tonnes", 127), "Up to 10^3 tonnes"),
        (line("3", 118.2, 705, size=8) + line("tonnes", 127) + line("Up to 10"), "Up to 10^3 tonnes"),
        (line("Up to 10") + line("-3", 118.2, 705, size=8) + line("tonnes", 130), "Up to 10^-3 tonnes"),
        (line("It is 101") + line("2", 113.5, 697, size=8) + line("in binary", 122), "It is 101\\_2 in binary"),
        (prose([f"{PROSE[0]} anne-", "marie@example.org"]), f"{PROSE[0]} anne-marie@example.org"),
        (prose([f"{PROSE[0]} 4417-", "2210"]), f"{PROSE[0]} 4417-2210"),
        (prose([f"{PROSE[0]} sea-", "going and sea-going"]), f"{PROSE[0]} sea-going and sea-going"),
        (prose([f"{PROSE[0]} self-", "ish"]), f"{PROSE[0]} selfish"),
        (line("- 250.00 euros"), "\\- 250.00 euros"),
        (line("It is 2*3*4 metres | more"), "It is 2\\*3\\*4 metres | more"),
        (prose([f"1. {PROSE[0]}", f"2. {PROSE[0]}"]), f"1. {PROSE[0]}\n2. {PROSE[0]}"),
        (line("1. Boats") + line("a) Tugs", 90, 685) + line("2. Ships", y=670), "1. Boats\n    - a) Tugs\n2. Ships"),
        (prose(["Unit 12", "34 High Street"]), "Unit 12\n\n34 High Street"),
        (prose(["Ann Lee", "34 High Street"], font="bold") + prose(y=600), f"Ann Lee\n\n34 High Street\n\n{PARAGRAPH}"),
        ("62 702 4 4 re f " + line("Yachts"), "- Yachts"),
        ("72 699 9 9 re S " + line("I accept", 86), "- [ ] I accept"),
        ("72 699 9 9 re 72 699 m 81 708 l 72 708 m 81 699 l S " + line("I accept", 86), "- [x] I accept"),
        (line("if a:", font="code") + line("b()", y=672, font="code"), "```\nif a:\n\nb()\n```"),
        (line("Drawn first", y=400) + prose(), f"{PARAGRAPH}\n\nDrawn first"),
        (line("Ships") + line("enter", 143) + prose(y=600) + line("do not", 106), f"Ships do not enter\n\n{PARAGRAPH}"),
        (line("Har") + prose(y=600) + line("bour", 91.33), f"Harbour\n\n{PARAGRAPH}"),
        (line("Shadow.") + prose(y=600) + line("Shadow.", 73, 699), f"Shadow.\n\n{PARAGRAPH}"),
        ("0 .5 0 rg 0 0 612 792 re f " + prose(before="1 0 0 rg"), PARAGRAPH),
        ("".join(line(text, y=700 - 26 * at) for at, text in enumerate(PROSE)), PARAGRAPH),
        (prose(PROSE + PROSE, font="code"), f"{PARAGRAPH}\n\n{PARAGRAPH}"),
    ],
    ids=range(25),
)
def test_no_value_is_changed(content, markdown):
    assert markdown_of(content) == markdown


def test_a_figure_that_is_printed_over_another_is_unsure():
    content = line("Total 900", y=600) + line("Total 100", 74, 601)
    assert [block.confidence >= SURE for block in blocks_of(prose() + content)] == [True, False]


def test_columns_between_a_title_and_a_closing_paragraph():
    right = [text.upper() for text in COLUMN[1:]]
    content = prose(right, x=330, y=650) + prose(y=450) + prose(COLUMN, y=650) + prose()
    assert markdown_of(content).split() == " ".join([*PROSE, *COLUMN, *right, *PROSE]).split()


def test_a_sentence_runs_on_into_the_next_column():
    left, right = [*COLUMN[:2], *COLUMN[:2], "and by the weight of all of their car-"], ["go, and", *COLUMN[:3]]
    right[0] = "go, which is weighed on the quay by"
    assert "all of their cargo, which" in markdown_of(prose(left) + prose(right, x=330))


def test_two_columns_of_short_items_are_no_table():
    items = [f"• Berth {letter}" for letter in "ABCDEFGH"]
    assert markdown_of(prose(items[:4]) + prose(items[4:], x=330)) == "\n".join(items).replace("•", "-")


def test_labels_keep_their_values():
    fields = [("Ship:", "Aurora"), ("Port of call:", "Leith"), ("Arrived:", "3 May")]
    content = prose([label for label, _ in fields]) + prose([value for _, value in fields], x=200)
    assert outline(blocks_of(content)) == [("text", " ".join(field)) for field in fields]


def test_headers_footers_footnotes_and_captions():
    content = line("Harbour handbook", y=760, size=9) + line("17", 520, 760, size=9) + prose() + prose(y=640)
    content += line("Figure 2: The outer harbour", y=400) + line("1", y=133, size=6)
    content += line("Except on Sundays.", 78, 130, size=9) + line("Printed in Leith", y=40, size=9)
    kinds = ["page_header", "text", "text", "caption", "footnote", "page_footer"]
    assert [block.kind for block in blocks_of(content)] == kinds


@pytest.mark.parametrize(
    "edge",
    [
        line("and so the last line of a paragraph ends.", y=750),
        line("2  Dues", y=750, font="bold"),
        line("Total due", y=50) + line("188.15", 400, 50),
    ],
)
def test_text_near_an_edge_is_not_always_a_header(edge):
    assert not {"page_header", "page_footer"} & {block.kind for block in blocks_of(edge + prose())}


def test_a_note_up_the_margin_and_a_watermark_are_set_aside():
    note = "q 0 1 -1 0 792 0 cm " + line("Downloaded on Monday", 300, 765) + "Q "
    assert outline(blocks_of(note + prose())) == [("page_header", "Downloaded on Monday"), ("text", PARAGRAPH)]
    assert outline(blocks_of((DATA / "layouts/diagonal-watermark.pdf").read_bytes()))[0] == ("page_header", "DRAFT")


def test_a_rotated_and_cropped_page():
    def change(writer):
        writer.pages[0].rotate(90).cropbox = pypdf.generic.RectangleObject([20, 30, 600, 700])

    (block,) = blocks_of(pdf(f"0 1 -1 0 792 0 cm {prose()}", change=change))
    assert (block.text, block.box.left) == (PARAGRAPH, pytest.approx((72 - 30) / 670, abs=0.004))


def test_a_lone_value_is_no_formula():
    assert outline(blocks_of(prose() + line("n = 1,204", 250, 620)))[1] == ("text", "n = 1,204")


def test_a_displayed_formula_but_not_one_in_a_sentence():
    fraction = line("y = a +", 250, 630) + line("b x", 295, 638) + line("2 c", 295, 622)
    inline = prose([f"{PROSE[0]} where", "y = a + b x", PROSE[1]], y=560) + line("2 x 3.00 = 6.00", 250, 480)
    blocks = blocks_of(prose() + fraction + inline)
    assert [len(block.words) for block in blocks if block.kind == "formula"] == [8]


def test_a_chart_keeps_its_labels_and_is_no_table():
    curve = "100 400 m " + " ".join(f"{100 + 20 * n} {400 + 15 * (n * 7 % 9)} l" for n in range(12)) + " S "
    labels = "".join(line(f"{n}0", 100 + 50 * n, y, size=9) for n in range(1, 5) for y in (385, 373))
    blocks = blocks_of(prose() + curve + labels + prose(y=300))
    assert [block.kind for block in blocks] == ["text", "picture", "text", "text", "text"]


def test_the_words_in_a_picture_follow_it():
    words = [*words_at("Above it", 0.1, 0.2), *words_at("Quay", 0.3, 0.4), *words_at("Below it", 0.1, 0.7)]
    page, pictures = SHEET.copy(), [Box(0.1, 0.3, 0.6, 0.6), Box(0.8, 0.92, 0.9, 0.98)]
    for box in pictures:
        page.paste("grey", [round(side * 1000) for side in box])
    blocks = checked([*words, *words_at("Acme", 0.81, 0.94)], page, pictures)
    assert [block.text for block in blocks] == ["Above it", "", "Quay", "Below it", "", "Acme"]
    assert blocks[-1].kind == "page_footer"


def test_right_to_left_with_latin_words_and_ligatures():
    printed = "\u05d4\u05d9\u05d5\u05dd 12 New York \u05d0\u05dc \u05d4\u05e4\u05dc\u05d2\u05e0\u05d5\u05ea\u05d9\u05d5"
    last, number, *city, to, first = printed.split()
    blocks = checked([*words_at(printed, 0.3, 0.3), *words_at("o\ufb03ce", 0.3, 0.5)])
    assert [block.text for block in blocks] == [" ".join([first, to, *city, number, last]), "office"]


def test_right_to_left_punctuation_follows_its_word():
    first, second = "\u05d0\u05d1", "\u05d2\u05d3"
    places = [(first, 0.6, 0.62), (")", 0.59, 0.595), (second, 0.57, 0.59), ("(", 0.565, 0.57), (".", 0.56, 0.565)]
    words = [Word(text, Box(left, 0.3, right, 0.316), size=0.015) for text, left, right in places]
    assert outline(checked(words)) == [("text", f"{first} ({second}).")]


def test_right_to_left_columns_are_read_from_the_right():
    first, second = "\u05d0\u05d1\u05d2\u05d3 " * 7, "\u05d4\u05d5\u05d6\u05d7 " * 7
    words = [
        w for n in range(5) for text, left in ((first, 0.5), (second, 0.2)) for w in words_at(text, left, 0.3 + n / 50)
    ]
    assert [block.text for block in checked(words)] == [(first * 5).strip(), (second * 5).strip()]


def test_chinese_lines_join_without_a_space():
    text = "\u6e2f\u53e3\u7684\u8239" * 8
    assert outline(checked([*words_at(text, 0.1, 0.3), *words_at(text[:9], 0.1, 0.32)])) == [("text", text + text[:9])]


def test_vertical_writing_a_character_at_a_time():
    lines = ["\u6625\u306b\u306a\u308b\u3068\u7551", "\u767d\u3044\u82b1\u304c"]
    boxes = ((c, 0.8 - 0.03 * n, 0.2 + 0.02 * at) for n, text in enumerate(lines) for at, c in enumerate(text))
    blocks = checked([Word(c, Box(x, y, x + 0.02, y + 0.02)) for c, x, y in boxes])
    assert "".join(block.text for block in blocks) == "".join(lines)


def test_three_columns_under_an_abstract_that_spans_two():
    blocks = blocks_of((shared("pages") / "multi_column_miss.pdf").read_bytes())
    text = columns_of(blocks)["markdown"]
    parts = [
        "stakeholders has",
        "and the industry",
        "hope or hype?",
        "(CSR) emerged",
        "Over the past",
        "whether a tobacco",
    ]
    assert (places := [text.index(part) for part in parts]) == sorted(places)
    assert [block.kind for block in (*blocks[:2], blocks[-1])] == ["page_header", "page_header", "page_footer"]


def test_rows_of_plain_text():
    title, footer = [0, 0, 600, 10], [0, 100, 600, 110]
    columns = [[left, top, left + 280, top + 10] for top in (20, 32, 44, 56) for left in (0, 320)]
    assert rows_in_order(np.array([footer, *columns, title], float)) == [[n] for n in (9, 1, 3, 5, 7, 2, 4, 6, 8, 0)]
    receipt = [box for top in range(0, 72, 12) for box in ([0, top, 200, top + 10], [260, top + 2, 300, top + 12])]
    assert rows_in_order(np.array(receipt, float)) == [[n, n + 1] for n in range(0, 12, 2)]
    assert rows_in_order(np.zeros((0, 4))) == []


PLACES = st.integers(0, 20).map(lambda n: n / 25)
WORDS = st.builds(
    lambda text, x, y, width, height, *more: Word(text, Box(x, y / 2, x + width, y / 2 + height), *more),
    st.sampled_from(["the", "A", "4.50", "1.", "•", "=", "x", "-", "\u6f22", "\u05d0", "Table 1.", ".....", "self-"]),
    PLACES,
    PLACES,
    *[st.sampled_from([0, 0.015, 0.015, 0.035, 0.2])] * 2,
    st.sampled_from(["", "bold", "code"]),
    st.just(1.0),
    st.sampled_from([0, 0, 0, 45, 270]),
    st.sampled_from([0, 0.014]),
)


@pytest.mark.slow
@settings(deadline=None)
@given(st.lists(WORDS, max_size=40))
def test_any_words_are_laid_out(words):
    tables = columns_of(checked(words, SHEET.resize((300, 400))))["tables"]
    assert all(len(set(map(len, table["rows"]))) == 1 for table in tables)


@pytest.mark.slow
@pytest.mark.parametrize("count", [11_000, 40_000])
def test_a_page_of_scattered_words_takes_seconds(count):
    places = np.random.default_rng(0).uniform(0, 0.99, (count, 2)).tolist()
    start = time.process_time()
    blocks = lay_out([Word("ab", Box(x, y, x + 0.004, y + 0.002)) for x, y in places], SHEET)
    assert sum(len(block.words) for block in blocks) == count and time.process_time() - start < 20
