"""Tables from words. What is expected is what each page was made to show, or what the shared PDFs print."""

import pytest

import sparkvlm
from sparkvlm.images.reader import Reader
from sparkvlm.layout.blocks import SURE
from tests.layout.helpers import blocks_of, checked, outline
from tests.ocr_models import wheel_folder
from tests.pdfs import DUES, PROSE, line, pdf, prose, table
from tests.support import shared

TIGHT = [[f"{4 * row + column}00" for column in range(4)] for row in range(3)]
LEDGER = [["Debit", "Credit", "Balance"], ["", "120.40", "900.00"], ["15.00", "", "885.00"]]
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
    cells = "".join(line(c, 330 + 70 * x, 640 - 15 * y) for y, row in enumerate(DUES) for x, c in enumerate(row))
    blocks = blocks_of(prose(column) + prose(column[:3], x=330) + cells + prose(column[:3], x=330, y=565))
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
