"""Tables from words. What is expected is what each page was made to show, or what the shared PDFs print."""

import pytest

import sparkvlm
from sparkvlm.images.reader import Reader
from sparkvlm.layout.blocks import SURE
from tests.layout.helpers import blocks_of, checked, outline, words_at
from tests.ocr_models import wheel_folder
from tests.pdfs import DUES, PROSE, line, pdf, prose, table
from tests.support import shared

TIGHT = [[f"{4 * row + column}00" for column in range(4)] for row in range(3)]
LEDGER = [["Debit", "Credit", "Balance"], ["", "120.40", "900.00"], ["15.00", "", "885.00"]]
OPTIONS = [["Option", "Type", "Note"], ["depth", "number", "in metres"], ["name", "text", ""], ["tug", "flag", "rare"]]
COASTS = [["Coast", "Port", "Master"], ["East", "Leith", "Ann"], ["", "Hull", "Bob"], ["South", "Dover", "Cy"]]
TERMS = [[term, text[:50].strip()] for term, text in zip(("dues", "berth", "tide"), PROSE, strict=True)]
WEEK = [["Time", "Mon", "Tue", "Wed"], ["09:00", "", "", ""], ["10:00", "", "Tides", ""], ["11:00", "", "", ""]]
QUESTIONS = [["Question", "Yes", "No"], ["Is it a tug?"], ["Is it laden?"]]
PAPER = """6 6 OTSL 0.965 0.934 0.955 0.88 2.73
6 6 HTML 0.969 0.927 0.955 0.857 5.39
4 4 OTSL 0.938 0.904 0.927 0.853 1.97
4 4 HTML 0.952 0.909 0.938 0.843 3.77
2 4 OTSL 0.923 0.897 0.915 0.859 1.91
2 4 HTML 0.945 0.901 0.931 0.834 3.81
4 2 OTSL 0.952 0.92 0.942 0.857 1.22
4 2 HTML 0.944 0.903 0.931 0.824 2"""


def grids(blocks):
    return [(block.rows, block.confidence >= SURE) for block in blocks if block.kind == "table"]


def rules(*heights):
    return "".join(f"72 {y} m 540 {y} l S\n" for y in heights)


def cells(rows, lefts, y=600, step=22):
    places = ((cell, x, y - step * at) for at, row in enumerate(rows) for cell, x in zip(row, lefts, strict=False))
    return "".join(line(*place) for place in places if place[0])


def uprights(*places, top=616, bottom=528):
    return "".join(f"{x} {top} m {x} {bottom} l S\n" for x in places)


def box(x, y, ticked=False):
    cross = f"{x + 2} {y + 1} m {x + 8} {y + 7} l {x + 2} {y + 7} m {x + 8} {y + 1} l S\n"
    return f"{x} {y - 1} 10 10 re S\n" + ticked * cross


def tick(x, y):
    return f"{x} {y + 4} m {x + 3} {y} l {x + 9} {y + 9} l S\n"


def by_ocr(data):
    page = Reader().document(data).picture(1).rgb()
    (result,) = sparkvlm.load(wheel_folder()).generate([sparkvlm.Request(None, [page])])
    return checked(result.payload, page)


TABLES = {
    "plain": (table(), DUES),
    "ruled": (table(ruled=True), DUES),
    "two columns": (table([row[:2] for row in DUES]), [row[:2] for row in DUES]),
    "typewritten": (table().replace("/plain", "/code"), DUES),
    "empty cells": (table(LEDGER), LEDGER),
    "one row": (table(LEDGER[:2]), LEDGER[:2]),
    "tight cells": (
        "".join(line(f"{n}00", 72 + 26 * (n % 4) + 7 * (n == 11), 600 - n // 4 * 14) for n in range(12)),
        TIGHT,
    ),
    "a wrapped cell": (
        table(DUES[:2]) + line("and Granton", 80, 565) + table(DUES[2:], y=543),
        [DUES[0], ["Leith and Granton", *DUES[1][1:]], *DUES[2:]],
    ),
    "a cell that spans two rows": (
        table([["Port", "Metres", "Dues"], ["", "9.5", "120.40"], ["", "12.0", "188.15"]]) + line("Leith", 80, 567),
        [DUES[0], DUES[1], ["Leith", *DUES[2][1:]]],
    ),
    "a heading over two columns": (
        line("Summer season in the harbour", 205, 614) + table() + rules(628, 594, 526),
        [["Port", *(f"Summer season in the harbour {name}" for name in DUES[0][1:])], *DUES[1:]],
    ),
    "centred headings between vertical rules": (
        cells(DUES[:1], (135, 285, 445)) + cells(DUES[1:], (76, 232, 388), 578) + uprights(72, 228, 384, 540),
        DUES,
    ),
    "centred headings": (cells(DUES[:1], (135, 285, 445)) + cells(DUES[1:], (76, 232, 388), 578), DUES),
    "headings at the left of figures, but none over the first column": (
        cells([DUES[0][1:]], (200, 360)) + cells(DUES[1:], (76, 300, 460), 578),
        [["", *DUES[0][1:]], *DUES[1:]],
    ),
    "mostly empty, but ruled": (
        cells(WEEK, (80, 200, 320, 440)) + rules(616, 594, 572, 550, 528) + uprights(72, 192, 312, 432, 540),
        WEEK,
    ),
    "lower-case rows": (cells(OPTIONS, (80, 200, 320)), OPTIONS),
    "a first cell that is printed once": (
        cells(COASTS, (80, 200, 320), step=17),
        COASTS,
    ),
    "cells centred beside two lines": (
        cells([["Day", "Item", "Dues"], ["Mon", "Berth", "9.50"]], (80, 200, 400), step=19)
        + cells([["", "Towing from the bar"], ["Tue", "", "12.00"], ["", "Ref 4417"]], (80, 200, 400), 562, 7)
        + cells([["Wed", "Water", "3.10"]], (80, 200, 400), 529),
        [
            ["Day", "Item", "Dues"],
            ["Mon", "Berth", "9.50"],
            ["Tue", "Towing from the bar Ref 4417", "12.00"],
            ["Wed", "Water", "3.10"],
        ],
    ),
    "a ruled cell that spans three rows": (
        table([DUES[0], *(["", *row[1:]] for row in DUES[1:])])
        + line("Leith", 80, 578)
        + rules(616, 594, 528)
        + "192 572 m 540 572 l 192 550 m 540 550 l S\n"
        + uprights(72, 192, 312, 540),
        [DUES[0], *(["Leith", *row[1:]] for row in DUES[1:])],
    ),
    "checkboxes": (
        table(QUESTIONS) + box(200, 578) + box(320, 578, True) + box(200, 556, True) + box(320, 556),
        [QUESTIONS[0], ["Is it a tug?", "☐", "☑"], ["Is it laden?", "☑", "☐"]],
    ),
    "a close grid of checkboxes": (
        cells([["Berth", "Mon", "Tue", "Wed"], *([name] for name in "ABCD")], (80, 150, 186, 222), step=18)
        + "".join(box(150 + 36 * x, 582 - 18 * y, x == y) for x in range(3) for y in range(4)),
        [["Berth", "Mon", "Tue", "Wed"], *([name, *("☐☑"[x == y] for x in range(3))] for y, name in enumerate("ABCD"))],
    ),
    "long cells under bold headings": (
        line("Term", 80, 600, font="bold") + line("Meaning", 200, 600, font="bold") + cells(TERMS, (80, 200), 578),
        [["Term", "Meaning"], *TERMS],
    ),
    "drawn ticks": (
        table(QUESTIONS) + tick(320, 578) + tick(200, 556),
        [QUESTIONS[0], ["Is it a tug?", "", "✓"], ["Is it laden?", "✓", ""]],
    ),
    "long cells between rules": (
        "".join(
            prose([text[:36], "and so on, as the harbour master says"], y=y, x=x)
            for y, text in zip((600, 560, 520), PROSE, strict=True)
            for x in (80, 320)
        )
        + rules(616, 576, 536, 496),
        [[f"{text[:36].strip()} and so on, as the harbour master says"] * 2 for text in PROSE],
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_plain_table(name):
    content, rows = TABLES[name]
    blocks = blocks_of(prose() + content + prose(y=440))
    assert grids(blocks) == [(rows, True)] and [block.kind for block in blocks] == ["text", "table", "text"]


def test_a_table_inside_a_column_of_prose():
    column = ["the boats pay dues by their length", "and by the season of the year, and"] * 6
    inset = "".join(line(c, 330 + 70 * x, 640 - 15 * y) for y, row in enumerate(DUES) for x, c in enumerate(row))
    blocks = blocks_of(prose(column) + prose(column[:3], x=330) + inset + prose(column[:3], x=330, y=565))
    assert [block.kind for block in blocks] == ["text", "text", "table", "text"] and grids(blocks) == [(DUES, True)]


def test_blocks_side_by_side_between_rules_are_no_row():
    fields, address = (
        ["Ship: Aurora", "Port: Leith", "Berth: 4", "Day: Monday"],
        ["Ann Lee", "Unit 12", "Quay Road"] * 2,
    )
    content = "".join(line(text, y=600 - 23 * at) for at, text in enumerate(fields)) + prose(address, x=300, y=600)
    assert [block.text for block in blocks_of(content + rules(616, 515, 400))] == [*fields, *address]


def test_a_figure_between_two_rows_is_not_repeated():
    content = table([DUES[0], ["Leith", "9.5"], ["Dover", "12.0"], DUES[3]]) + line("120.40", 320, 567)
    ((rows, _),) = grids(blocks_of(content))
    assert [row[2] for row in rows].count("120.40") == 1


def test_a_heading_that_may_belong_to_either_of_two_columns_makes_a_table_unsure():
    content = cells([["Port", "Metres"]], (80, 300)) + cells(DUES[1:], (80, 220, 400), 578)
    assert [is_sure for _, is_sure in grids(blocks_of(content))] == [False]


def test_an_unread_mark_keeps_its_row_and_makes_the_table_unsure():
    triangles = "".join(f"{x} {y} m {x + 9} {y} l {x + 4} {y + 9} l f\n" for x, y in ((200, 578), (320, 556)))
    rows = [QUESTIONS[0], *([*row, "", ""] for row in QUESTIONS[1:])]
    assert grids(blocks_of(table(QUESTIONS) + triangles)) == [(rows, False)]


def test_an_unread_sign_beside_a_figure_only_lowers_the_confidence():
    (block,) = blocks_of(table() + "308 578 m 316 578 l 312 587 l f\n")
    assert (block.rows, block.confidence) == (DUES, SURE)


def test_each_checkbox_on_a_line_stays_with_its_words():
    content = box(72, 600, True) + line("Towing", 88, 600) + box(135, 600) + line("Water", 151, 600)
    assert outline(blocks_of(prose() + content))[1:] == [("text", "☑ Towing ☐ Water")]


def test_a_level_watermark_is_no_part_of_the_table_under_it():
    blocks = blocks_of(line("COPY", 120, 550, size=70, before="0.85 g") + table())
    assert outline(blocks)[0] == ("page_header", "COPY") and grids(blocks) == [(DUES, True)]


def test_rows_whose_boxes_from_ocr_overlap_stay_apart():
    rows = [["Ann Lee", "Invoice no 4417"], ["Quay Road", "Customer 88120"], ["Leith", "Date 4 May"]]
    places = ((cell, 0.1 + 0.6 * x, 0.3 + 0.0125 * y) for y, row in enumerate(rows) for x, cell in enumerate(row))
    assert grids(checked([word for place in places for word in words_at(*place)])) == [(rows, True)]


def test_turned_headings_make_a_table_unsure():
    heading = "q 0 1 -1 0 792 0 cm " + line("Length", 615, 582) + "Q "
    ((rows, is_sure),) = grids(blocks_of(heading + table(DUES[1:])))
    assert (rows[1:], is_sure) == (DUES[1:], False)


@pytest.mark.parametrize(
    "content",
    [
        prose(["x = 1      # metres", "dues = 20  # euros", "y = 300    # tonnes"], font="code"),
        prose([f"{name} {'. ' * 30}" for name in ("Dues", "Berths", "Tides")]) + prose(["3", "7", "12"], x=400),
        prose(["1.", "2.", "3."]) + prose(["Boats", "Ships", "Tugs"], x=100),
        prose(["Dues", "Berth", "Tide"]) + prose([text[:60] for text in PROSE], x=150),
        table([[text[:50]] for text in PROSE], ruled=True),
    ],
    ids=["code with comments", "contents", "a numbered list", "definitions", "ruled lines"],
)
def test_what_only_lines_up_is_no_table(content):
    assert grids(blocks_of(content)) == []


@pytest.mark.slow
def test_a_scan_is_laid_out_as_its_pdf_is():
    content = line("Harbour dues", y=740, size=18, font="bold") + prose() + table(ruled=True) + line("7", 300, 40)
    blocks = by_ocr(pdf(content))
    assert outline(blocks[:2]) == [("section_header", "Harbour dues"), ("text", " ".join(PROSE))]
    assert grids(blocks) == [(DUES, True)]


@pytest.mark.parametrize("read", [blocks_of, pytest.param(by_ocr, marks=pytest.mark.slow)])
def test_the_papers_table(read):
    ((rows, is_sure),) = grids(read((shared("documents") / "2305.03393v1-pg9.pdf").read_bytes()))
    assert is_sure and rows[1:] == [row.split() for row in PAPER.splitlines()]
    assert rows[0][2:6] == ["Language", "TEDs simple", "TEDs complex", "TEDs all"]


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("AzureInterior", ["[FURN_7777] Office Chair", "1.00 Units", "70.00", "0.00", "15.00%", "$ 70.00"]),
        ("coolblue1", ["Artikel", "Aantal", "Prijs per stuk", "BTW", "Prijs incl. BTW"]),
        ("coolblue1", ["Nintendo AC-adapter", "1", "€ 14,99", "21%", "€ 14,99"]),
        ("NetpresseInvoice", ["Justificatif PDF", "1", "0,75 €", "0,75 €"]),
    ],
)
def test_an_invoices_items(name, row):
    found = grids(blocks_of((shared("quality") / "invoices" / f"{name}.pdf").read_bytes()))
    assert any(row in rows for rows, is_sure in found if is_sure)
