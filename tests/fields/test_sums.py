"""Line items, taxes and totals that look like one another."""

import pytest

from tests.fields.helpers import extracted
from tests.fields.test_extraction import HEAD, ITEMS, PAINT, ROPE, rows_in, sum_row


def line(text, quantity, price, amount):
    return f"{text:<18}{quantity:>3}{price:>11}{amount:>11}\n"


def value_of(name, text):
    value = extracted(f"{name} DECIMAL(9,2)", text).values.value[name]
    return None if value is None else str(value)


@pytest.mark.parametrize("numbers", [("1", "250.00", "250.00"), ("", "", "250.00")])
@pytest.mark.parametrize(
    ("name", "text"), [("tax", "Tax return"), ("shipping", "Shipping boxes"), ("discount", "Discount card")]
)
def test_an_item_is_not_the_field_that_its_words_name(name, text, numbers):
    item = line(text, *numbers)
    for items in item + ROPE, ROPE + item, ROPE + item + PAINT:
        subtotal = sum_row("Subtotal", "256.50" if PAINT in items else "252.50")
        assert value_of(name, HEAD + items + subtotal) is None
        assert value_of(name, HEAD + items + subtotal + sum_row(name, "9.00")) == "9.00"
        assert text in [row[0] for row in rows_in(extracted(ITEMS, HEAD + items + subtotal))]


@pytest.mark.parametrize(("name", "text"), [("tax", "Sales tax"), ("tax", "City tax"), ("shipping", "Shipping fee")])
def test_a_charge_under_the_items_is_still_found(name, text):
    page = HEAD + ROPE + line(text, "", "", "1.00") + sum_row("Total", "3.50")
    assert value_of(name, page) == "1.00"
    assert name != "tax" or len(rows_in(extracted(ITEMS, page))) == 1


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("tax", ["", sum_row("VAT", "7.30")])
def test_an_item_named_total_does_not_end_the_table(at, tax):
    lines, total = [ROPE, PAINT], "43.80" if tax else "36.50"
    lines.insert(at, line("Total care plan", "", "", "30.00"))
    page = HEAD + "".join(lines) + tax + sum_row("Total", total)
    assert [row[0] for row in rows_in(extracted(ITEMS, page))] == [text[:18].strip() for text in lines]
    assert value_of("total", page) == total


RATES = "Rate      Net       VAT\n20%    100.00     20.00\n5%      50.00      2.50\n"


@pytest.mark.parametrize(
    "text",
    [
        *("VAT 20%   20.00\nVAT 5%   2.50", "CGST 9%   9.00\nSGST 9%   9.00", "GST   5.00\nPST   7.00", RATES),
        *("VAT 20%   100.00   20.00\nVAT 5%   50.00   2.50", "VAT 20%   5.00\nVAT 5%   5.00"),
    ],
)
def test_several_taxes_with_no_total_are_ambiguous(text):
    values = extracted("tax DOUBLE", f"{text}\n\n\nTotal   172.50").values
    assert values.value["tax"] is None and "ambiguous" in str(values.reason["tax"])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("VAT 20%   20.00\nVAT 5%   2.50\nTotal VAT   22.50", "22.50"),
        ("CGST 9%   9.00\nSGST 9%   9.00\nTax   18.00", "18.00"),
        (RATES + "Total  150.00     22.50", "22.50"),
        ("VAT 20%   20.00\nVAT 0%   0.00\nTotal VAT   20.00", "20.00"),
        ("Tax Invoice: 82303\nGST NO. 000150511616\nGST   2.00", "2.00"),
        ("GST 6%   22.00   1.25", "1.25"),
        ("IGST 18%   18.00", "18.00"),
    ],
)
def test_the_tax_is_the_only_one_or_their_printed_total(text, wanted):
    assert value_of("tax", text) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "Total   100.00   20.00   120.00",
        "           Net     VAT    Gross\nTotal   100.00   20.00   120.00",
        "   Net     VAT    Gross\n100.00   20.00   120.00",
        "Total net   100.00   VAT   20.00   Gross   120.00",
        "Item       Net     VAT    Gross\nRope     60.00   12.00    72.00\nOar      40.00    8.00    48.00\n"
        "Total   100.00   20.00   120.00",
    ],
)
def test_net_tax_and_gross_side_by_side(text):
    assert [value_of(name, text) for name in ("subtotal", "tax", "total")] == ["100.00", "20.00", "120.00"]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Oar       2 100.00      200.00", ("2", "100.00", "200.00")),
        ("Oar         2 100.00    200.00", ("2", "100.00", "200.00")),
        ("Oar       2 45.00        90.00", ("2", "45.00", "90.00")),
        ("Oar       2 100.00      180.00", ("2", "100.00", "180.00")),
        ("Oar     2   1 100.00  2 200.00", ("2", "1100.00", "2200.00")),
        ("Oar       2 100.00    2 100.00", ("None", "2100.00", "2100.00")),
    ],
)
def test_a_quantity_is_parted_from_its_price_and_thousands_are_not(text, wanted):
    schema = "items ARRAY<STRUCT<quantity: INT, unit_price: DECIMAL(9,2), amount: DECIMAL(9,2)>>"
    assert rows_in(extracted(schema, f"Item    Qty   Price     Amount\n{text}")) == [wanted]


@pytest.mark.parametrize("mark", ["-", "\u2014", "Free"])
@pytest.mark.parametrize("quantity", ["1", ""])
def test_an_item_with_no_amount_is_kept(mark, quantity):
    made = extracted(ITEMS, HEAD + ROPE + line("Sample", quantity, "", mark) + PAINT + sum_row("Total", "6.50"))
    assert rows_in(made) == [("Rope", "1", "2.50"), ("Sample", quantity or "None", "None"), ("Paint", "2", "4.00")]
    assert "items[1].amount" in made.values.reason
