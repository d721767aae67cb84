"""The chunker's logic, on pages made by hand. A token is a word here, and a text has two more."""

import itertools
import random
import re

import pytest

from sparkvlm.backends.chunker.chunks import TokenLimit, chunk_document
from tests.parsed_pages import failed, heading, item, page, sentence
from tests.pdfs import DUES


def count(text):
    return len(text.split()) + 2


def results(*pages, most=200, key="a.pdf", count=count, **options):
    return chunk_document([key], pages, TokenLimit(count, most, **options))


def chunks(*pages, **options):
    return [result.payload for result in results(*pages, **options)]


def texts(*pages, **options):
    return [chunk.text for chunk in chunks(*pages, **options)]


def whole(*pages):
    return "\n\n".join(text for result in results(*pages, most=10_000) if (text := result.text))


def test_a_chunk_has_its_headings_pages_boxes_and_least_confidence():
    first = page(
        1, item("Rules", "title", markdown="# Rules"), heading("Dues"), heading("Winter", 2), item("Half.", top=0.5)
    )
    second = page(2, item("No more.", top=0.25), heading("Fuel"), "Diesel.", confidence=0.5)
    winter, fuel = results(second, first)
    assert winter.text == "Rules\nDues\nWinter\nHalf.\n\nNo more." and winter.payload.text == "Half.\n\nNo more."
    assert (winter.payload.headings, fuel.payload.headings) == (["Rules", "Dues", "Winter"], ["Rules", "Fuel"])
    assert (winter.payload.pages, winter.payload.tokens, winter.payload.confidence) == ([1, 2], 8, 0.5)
    assert [(box["page"], box["top"]) for box in winter.payload.boxes] == [(1, 0.5), (2, 0.25)]
    assert results(first, with_headings=False)[0].text == "Half."


def test_levels_are_not_confused_by_code_or_escapes():
    code = item("### R&D_1", "code", markdown="```\n### R&D_1\n```")
    rows = page(1, heading("A"), code, item("R&D_1", "section_header", markdown=r"## R&amp;D\_1"), "Text.")
    assert [chunk.headings for chunk in chunks(rows)] == [["A"], ["R&D_1"]]


def test_list_items_keep_their_markers_and_nesting():
    lines = {"Moor": "7. Moor", "Bow": "    - Bow", "8. Pay": "8. Pay", "Cash": "    - (a) Cash"}
    rows = page(1, *(item(text, "list_item", markdown=line) for text, line in lines.items()))
    assert texts(rows) == ["7. Moor\n    - Bow\n8. Pay\n    (a) Cash"]


def test_a_heading_with_nothing_under_it_or_too_long_for_one_is_text():
    long = sentence(1, 30)
    rows = page(1, heading("Closed"), heading("Open"), "Yes.", heading(long), "So.", heading("Total 9.50"))
    found = [(chunk.headings, chunk.text) for chunk in chunks(rows, most=40)]
    assert found == [([], "Closed"), (["Open"], f"Yes.\n\n{long}\n\nSo."), ([], "Total 9.50")]


def test_a_long_path_is_embedded_from_its_innermost_headings():
    names = [sentence(level, 6) for level in range(3)]
    (found,) = results(page(1, *(heading(name, at + 1) for at, name in enumerate(names)), "Yes."), most=30)
    assert found.text == f"{names[1]}\n{names[2]}\nYes." and found.payload.headings == names


@pytest.mark.parametrize("kinds", [("page_header", "page_footer"), ("text", "text")])
@pytest.mark.parametrize("footer", ["{}", "Page {} of 9", "Acme 2024 - {}"])
def test_running_lines_are_left_out(kinds, footer):
    pages = [
        page(n, item(f"Side {'AB'[n % 2]}", kinds[0], 0.04), sentence(n), item(footer.format(n + 2), kinds[1], 0.95))
        for n in range(1, 8)
    ]
    assert whole(*pages) == "\n\n".join(map(sentence, range(1, 8)))


def test_a_title_that_runs_on_as_a_header_is_kept_once():
    pages = [page(n, heading("Rules", top=0.05), *[heading("Dues", 2)] * (n == 1), sentence(n)) for n in (1, 2, 3)]
    assert [(chunk.headings, chunk.pages) for chunk in chunks(*pages)] == [(["Rules", "Dues"], [1, 2, 3])]


@pytest.mark.parametrize(
    "lines",
    [
        [item("4 Quay Street, Leith", "page_footer", 0.95)],
        [item("IBAN DE30 5075", top=0.95)] * 2,
        [item("1500", "page_footer", 0.95)],
        [item("Safety", "page_header", 0.05), item("Fuel", "page_header", 0.05), item("Waste", "page_header", 0.05)],
        [item(f"Total {amount}", top=0.95) for amount in ("12.50", "13.50", "14.50")],
        [item(f"Invoice {number}", top=0.05) for number in (1001, 1002, 1003)],
        [heading(f"Chapter {number}", top=0.05) for number in (1, 2, 3)],
        [item("Signed", "page_footer", 0.5)] * 3,
        [item("Customer: Acme", top=0.05)] * 3 + [item(sentence(seed), top=0.05) for seed in range(9)],
    ],
)
def test_real_content_near_an_edge_is_kept(lines):
    found = whole(*(page(number, line, "Body.") for number, line in enumerate(lines, 1)))
    assert all(found.count(line["text"]) == lines.count(line) for line in lines)


def test_a_footer_of_several_lines_is_kept_once():
    lines = [f"Account {n}00 at the Harbour Savings Bank, 4 Quay Street, Leith." for n in (1, 2, 3)]
    footer = [item(line, "page_footer", 0.9 + at / 50) for at, line in enumerate(lines)]
    found = whole(*(page(n, sentence(n), *footer, item(f"Acme, p. {n}", "page_footer", 0.97)) for n in (1, 2, 3)))
    assert found.split("\n\n") == [sentence(1), *lines, "Acme, p. 1", sentence(2), sentence(3)]


def test_a_document_of_only_repeated_lines_keeps_them():
    assert texts(*(page(n, item("Fragile.", top=0.05)) for n in (1, 2, 3))) == ["\n\n".join(["Fragile."] * 3)]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("Boats pay", "in winter.", "Boats pay in winter."),
        ("Boats pay in win-", "ter.", "Boats pay in winter."),
        ("A well-known and well-", "known port.", "A well-known and well-known port."),
        ("All is well and known, or well-", "known.", "All is well and known, or well-known."),
        (
            "All of the boats that come pay their dues in",
            "Leith.",
            "All of the boats that come pay their dues in Leith.",
        ),
        ("Boats pay.", "Cars do not.", "Boats pay.\n\nCars do not."),
        ("Yours, Ann", "Dear Bob,", "Yours, Ann\n\nDear Bob,"),
        ("船" * 20, "港です。", "船" * 20 + "港です。"),
    ],
)
def test_a_paragraph_is_joined_across_a_page(before, after, expected):
    assert whole(page(1, before, item("1", "page_footer", 0.95)), page(2, after)) == expected


def test_a_paragraph_goes_on_past_a_footnote_and_a_table_and_over_three_pages():
    first = page(1, "Boats pay", item("1 Or ships.", "footnote", 0.8))
    found = whole(first, page(2, item(DUES[:1], "table"), "half in"), page(3, "winter."))
    assert found == "Boats pay half in winter.\n\n1 Or ships.\n\nPort | Metres | Dues"


def test_each_part_of_a_long_paragraph_has_only_its_own_pages():
    found = chunks(page(1, f"{sentence(1, 15)} Boats pay"), page(2, f"{'in ' * 10}winter. {sentence(2, 15)}"), most=18)
    assert [chunk.pages for chunk in found] == [[1], [1, 2], [2]] and found[1].text.startswith("Boats pay in")


@pytest.mark.parametrize("reprinted", [0, 1])
def test_a_table_is_joined_across_a_page_and_its_header_repeated(reprinted):
    first, second = item(DUES[:2], "table", 0.7, 0.9), item(DUES[:reprinted] + DUES[2:], "table", 0.1)
    lines = [" | ".join(row) for row in DUES]
    assert texts(page(1, first), page(2, second)) == ["\n".join(lines)]
    found = chunks(page(1, first), page(2, second), most=12)
    assert [chunk.text for chunk in found] == [f"{lines[0]}\n{line}" for line in lines[1:]]
    assert [chunk.pages for chunk in found] == [[1], [2], [2]]


def test_another_table_with_as_many_columns_keeps_its_own_header():
    other = [["Fuel", "Litres", "Price"], ["Diesel", "1", "2"], ["Petrol", "3", "4"]]
    found = texts(page(1, item(DUES, "table", 0.7, 0.9)), page(2, item(other, "table", 0.1)), most=12)
    assert found[-1] == "Fuel | Litres | Price\nPetrol | 3 | 4"


@pytest.mark.parametrize(
    ("header", "repeated"),
    [([["Port", "Dues", "Dues"], ["Port", "Summer", "Winter"]], True), ([["Leith", sentence(1, 40), "1"]], False)],
)
def test_a_header_may_have_two_rows_and_is_not_prose(header, repeated):
    found = texts(page(1, item(header + DUES[1:] * 20, "table")), most=100)
    lead = "".join(" | ".join(row) + "\n" for row in header)
    assert len(found) > 2 and {text.startswith(lead) for text in found[1:]} == {repeated}


def test_a_row_that_is_too_long_names_its_cells():
    rows = [["Port", "Note"], ["Leith", sentence(1, 16)], ["Cork", "a|b"]]
    found = texts(page(1, item(rows, "table")), most=19)
    assert found == ["Port: Leith", f"Note: {sentence(1, 16)}", "Port | Note\nCork | a\\|b"]


def test_missing_pages_are_errors_in_their_places():
    cut = page(6, "Cut short", finish_reason="length")
    found = results(page(1, "Boats pay"), failed(2), page(3, "in winter."), cut, most=5)
    assert [(item.payload.page, item.error_kind) for item in found] == [
        *((1, None), (2, "missing_page"), (3, None), (4, "missing_page"), (6, "missing_page"), (6, None))
    ]
    assert "(render_timeout). It took too long." in found[1].error and "Pages 4 to 5" in found[3].error
    assert {item.payload.missing_pages for item in found} == {4}
    assert whole(page(1, "Boats pay"), failed(2), page(3, "in winter.")) == "Boats pay\n\nin winter."


@pytest.mark.parametrize(
    ("pages", "kind"),
    [([page(1)], "no_text"), ([page(1, "A."), page(1, "B.")], "repeated_page"), ([failed(None)], "missing_page")],
)
def test_a_document_with_no_chunks_has_an_error(pages, kind):
    assert [item.error_kind for item in results(*pages)] == [kind]


def test_repeated_text_gets_distinct_ids_and_so_do_two_documents():
    rows = page(1, *["One two three."] * 5)
    assert len({chunk.chunk_id for key in "ab" for chunk in chunks(rows, most=5, key=key)}) == 10


@pytest.mark.parametrize("seed", range(20))
def test_a_new_paragraph_changes_only_the_chunks_around_it(seed):
    lengths = random.Random(seed).choices(range(40, 60), k=101)
    new, *paragraphs = (sentence(1000 * seed + at, length) for at, length in enumerate(lengths))
    before = {chunk.chunk_id for chunk in chunks(page(1, *paragraphs))}
    after = [chunk.chunk_id for chunk in chunks(page(1, new), page(2, *paragraphs))]
    assert len(after) > 25 and 1 <= len(set(after) - before) <= 3


@pytest.mark.parametrize("seed", range(60))
def test_no_text_is_lost_and_no_chunk_is_too_long(seed):
    """Every word is unique, and a token is three characters, so that a long word must be cut."""
    chance, numbers = random.Random(seed), itertools.count()
    where, repeatable, pages = {}, set(), []

    def words(number, most):
        made = [f"{chance.choice('wW')}{next(numbers)}x" for _ in range(chance.randint(1, most))]
        where.update(dict.fromkeys(made, number))
        gaps = chance.choice([[""], [" "], [" ", " ", ". ", "\n", "。", " | "]])
        return "".join(word + chance.choice(gaps) for word in made).strip()

    for number in range(1, chance.randint(2, 7)):
        items = []
        for kind in chance.choices(["text", "section_header", "table", "list_item", "page_footer", "code"], k=6):
            start, top = len(where), chance.random() * 0.98
            if kind == "table":
                most = chance.choice([1, 12])
                items.append(
                    item([[words(number, most) for _ in "ab"] for _ in range(chance.randint(1, 9))], kind, top)
                )
            elif kind == "section_header":
                items.append(heading(" ".join(words(number, 12).split()), chance.randint(1, 3), top=top))
            else:
                items.append(item(words(number, 60), kind, top))
            repeatable.update(list(where)[start:] if kind in ("table", "section_header") else ())
        pages.append(page(number, *items))
    most = chance.randint(20, 120)
    found = results(*pages, most=most, count=lambda text: len(text) // 3 + 2)
    assert all(len(result.text) // 3 + 2 <= most and not result.error for result in found)
    assert len({result.payload.chunk_id for result in found}) == len(found)
    # A word that was cut is whole again once the chunks are put together.
    kept = re.findall(r"[wW]\d+x", "".join(result.payload.text for result in found))
    headings = re.findall(r"[wW]\d+x", " ".join(name for result in found for name in result.payload.headings))
    assert {*kept, *headings} == set(where)
    assert sorted(word for word in kept if word not in repeatable) == sorted(where.keys() - repeatable)
    for chunk in (result.payload for result in found):
        own = {where[word] for word in re.findall(r"[wW]\d+x", chunk.text) if word not in repeatable}
        assert own <= set(chunk.pages) == {box["page"] for box in chunk.boxes}


@pytest.mark.parametrize("shape", ["one paragraph", "one table", "same lines"])
def test_the_text_that_is_tokenised_grows_with_the_document_and_no_faster(shape):
    def work(pages):
        read = []
        elements = {
            "one paragraph": lambda n: [sentence(n, 60).lower()[:-1]],
            "one table": lambda n: [item([DUES[0], *([str(n), str(row), "1"] for row in range(10))], "table")],
            "same lines": lambda n: ["The same."] * 10,
        }[shape]
        results(*(page(n + 1, *elements(n)) for n in range(pages)), count=lambda t: read.append(len(t)) or count(t))
        return sum(read)

    assert work(400) < 10 * work(50)
