from decimal import Decimal

import pytest

from tests.fields.helpers import extracted

ITEMS = "items ARRAY<STRUCT<description: STRING, quantity: INT, amount: DECIMAL(9,2)>>"


@pytest.mark.parametrize(
    ("field", "text", "wanted"),
    [
        ("total DOUBLE", "Sub total   9.00\nTotal VAT   1.80\nTotal   10.80\nCash   20.00\nChange   9.20", "10.80"),
        ("total DOUBLE", "Total   10.82\nRounding   -0.02\nTo pay   10.80", "10.80"),
        ("total DOUBLE", "Zwischensumme   1.000,00 €\nGesamtbetrag   1.190,00 €", "1190.00"),
        ("total DOUBLE", "Total incl. VAT   -kr 412,50", "-412.50"),
        ("total DOUBLE", "Total   (12.00)", "-12.00"),
        ("total DOUBLE", "Total   $1.25 million", None),
        ("total DOUBLE", "合計   12万円", None),
        ("total DOUBLE", "Total VAT   1.80", None),
        ("total DOUBLE", "Total   1.20\nFinal total   1.25 million", None),
        ("tax DOUBLE", "Total incl. VAT   10.80\nVAT 20%   1.80", "1.80"),
        ("tax DOUBLE", "Total incl. VAT   10.80", None),
        ("tax DOUBLE", "VAT exempt under section 4.12", None),
        ("total DOUBLE", "Total   120.00      CR", None),
        ("total DOUBLE", "Total   -      120.00", None),
        ("total DOUBLE", "Total - 120.00", None),
        ("total DOUBLE", "Total   120.00\nTotal weight   340.50 kg", "120.00"),
        ("total DOUBLE", "Total   120.00\nOur total liability is limited to 5,000.00", "120.00"),
        ("total DOUBLE", "Total   120.00\nShipping   5.00\nTotal for March   125.00", "125.00"),
        ("total DOUBLE", "Total   120.00\nLess deposit   -30.00\nBalance due   90.00", "120.00"),
        ("total DOUBLE", "Total   120.00\nPrevious balance   300.00\nTotal amount due   420.00", "120.00"),
        ("amount_due DOUBLE", "Total   120.00\nPaid   100.00\nAmount due   20.00", "20.00"),
        ("invoice_number STRING", "Original invoice no: A-1001\nCredit note no: CN-77", "CN-77"),
        ("original_invoice_number STRING", "Credit note no: CN-77\nOriginal invoice no: A-1001", "A-1001"),
        ("invoice_number STRING", "Your invoice will follow in 2025.", None),
        ("date DATE", "Original invoice date: 2 May 2025\nDate: 3 June 2025", "2025-06-03"),
        ("date DATE", "1/21/27, 3:55 AM\n\n\nSkua Ltd\n14 March 2025", "2025-03-14"),
        ("gesamtbetrag DOUBLE", "Subtotal   9.00\nTotal   10.80", "10.80"),
        ("f7 DOUBLE COMMENT 'The discount'", "Rabatt   2,50\nSumme   10,80", "2.50"),
        ("tip DOUBLE", "Tip   2.00\nTotal   10.80", "2.00"),
        ("date DATE", "Due date: 2 June 2025\nInvoice date: 3 May 2025", "2025-05-03"),
        ("date DATE", "Due date: 2 June 2025", None),
        ("due_date DATE", "Date: 3 May 2025", None),
        ("due_date DATE", "Date          Fällig am\n23.05.2025    02.06.2025", "2025-06-02"),
        ("date DATE", "Date: 03/04/2025", None),
        ("paid_at TIMESTAMP", "Paid: 2025-05-03 14:05", "2025-05-03T14:05:00Z"),
        ("invoice_number STRING", "Customer no. 4471\nInvoice no. A-2025/17   Date: 3 May 2025", "A-2025/17"),
        ("invoice_number STRING", "Customer no. 4471\nInvoice date 23/05/2025", None),
        ("pilot STRING", "Vessel: Skua\nPilot: Ada Lind", "Ada Lind"),
        ("pilot STRING", "Vessel: Skua", None),
        ("address STRING", "In 2019 the road was shut, and all of the boats had to wait for a week", None),
        ("vendor STRING", "Bill to:\nOsprey Hotels Ltd\n\n\n\nSold by: Leith Marine Ltd", "Leith Marine Ltd"),
        ("customer STRING", "Leith Marine Ltd\n\n\n\nBill to:\nOsprey Hotels Ltd", "Osprey Hotels Ltd"),
        ("address STRING", "Skua Ltd\n14 Dock Street\nLeith EH6 6EY\nTel: 0131 496", "14 Dock Street Leith EH6 6EY"),
        ('{"properties": {"method": {"enum": ["card", "cheque"]}}}', "Paid by CARD", "card"),
    ],
)
def test_a_field_is_the_right_span_or_null_with_a_reason(field, text, wanted):
    made = extracted(field, text)
    ((name, value),) = made.values.value.items()
    assert (value and str(value)) == wanted
    assert (name in made.values.reason) == (wanted is None)
    assert wanted is None or made.sources[name]["text"] in " ".join(text.split())


@pytest.mark.parametrize(
    "line",
    [
        *("ORDER #12   TILL 2   18/03/2018 10:11", "CASH1 #10-02   18/03/201821:35", "Order no. 5512   18.03.18"),
        *("Tax Invoice 18-03-18/18:20", "Check 1234   18 Mar'18 19:02", "Paid by card (18/03/2018)", "18 MAR,2018"),
        *(
            "Mar 18, 18   10:11",
            "Date/Time: 20180318 10:11",
            "2018/3/18",
            "T2 18Mar2018 R0042",
            "Sunday, 18 March, 2018",
        ),
        *("Customer: Cash   Date:18/ 03/2018", "Member 0042 Ref 7   18/03/1810:11", "Served by Ann\n18-MAR-18"),
        *("Delivery order 551   Date: 18/03/2018", "10:11:5218/03/2018", "Payment date: 18/03/2018", "No.5-18/03/2018"),
        *(
            "Table 5   Order time 18/03/2018 10:11",
            "Till 2 Ann 18/03/2018",
            "Sales date   18/03/2018   Due: 17/04/2018",
        ),
    ],
)
def test_a_receipts_date_is_found_among_other_print(line):
    assert (
        extracted("date DATE", f"Skua Cafe\n{line}\nTotal   4.00", date_order="dmy").values.value["date"]
        == "2018-03-18"
    )


def test_the_source_is_the_page_and_box_of_the_print():
    made = extracted("total DOUBLE", "Nothing here", "\n" * 10 + "Total     EUR 10.80")
    box = {"left": 0.1, "top": 0.2, "right": 0.19, "bottom": 0.216}
    assert made.sources["total"] == {"located": True, "page": 2, "text": "EUR 10.80", **box}


def rows_in(made):
    return [tuple(map(str, row.values())) for row in made.values.value["items"]]


def test_line_items_go_on_over_pages_and_end_at_the_total():
    first = """\
Description             Qty      Amount
Total Care shampoo        2        8.00
  for long hair
Rope                      1       12.50
Carried forward                   20.50

Page 1 of 2"""
    second = """\
Skua Ltd                           2025
Paint                     3       -4.00
Total                             16.50
Cash                      1       20.00"""
    made = extracted(ITEMS, first, second)
    wanted = [("Total Care shampoo for long hair", "2", "8.00"), ("Rope", "1", "12.50"), ("Paint", "3", "-4.00")]
    assert rows_in(made) == wanted
    assert made.sources["items[2].amount"]["page"] == 2 and made.values.confidence["items"] > 0.9


HEAD = "Item              Qty      Price     Amount\n"
ROPE = "Rope                1       2.50       2.50\n"
PAINT = "Paint               2       2.00       4.00\n"


def sum_row(caption, amount):
    return f"{caption:>33}{amount:>10}\n"


@pytest.mark.parametrize(
    "pages",
    [
        [HEAD + ROPE + sum_row("Page total", "2.50"), PAINT + sum_row("Total", "6.50")],
        [HEAD + ROPE + sum_row("Total parts", "2.50") + PAINT + sum_row("Total", "6.50")],
        [HEAD + ROPE + PAINT + sum_row("Total", "6.50")] * 2,
        [HEAD + ROPE + PAINT + sum_row("CGST 9%", "0.59") + sum_row("Total", "7.09")],
        [HEAD + ROPE + "skua.example/invoice                  1 / 2", HEAD + PAINT],
        [HEAD + ROPE, f"Paint{'4.00':>38}\n" + sum_row("Total", "6.50")],
        [HEAD + ROPE + PAINT + sum_row("Total", "6.50") + ROPE.replace("Rope", "Gift")],
    ],
    ids=["page total", "sections", "second copy", "unknown tax", "page counter", "flat fee", "after the total"],
)
def test_line_items_are_not_lost_doubled_or_invented(pages):
    assert [(text, amount) for text, _, amount in rows_in(extracted(ITEMS, *pages))] == [
        ("Rope", "2.50"),
        ("Paint", "4.00"),
    ]


def test_a_description_may_be_centred_on_its_numbers():
    made = extracted(ITEMS, f"{HEAD}\nLong\n{ROPE}in blue\n\nDeck\n{PAINT}in red")
    assert [row[0] for row in rows_in(made)] == ["Long Rope in blue", "Deck Paint in red"]


def test_a_row_with_none_of_the_fields_is_no_item():
    made = extracted("items ARRAY<STRUCT<quantity: INT>>", f"{HEAD}Fee{'4.00':>40}")
    assert made.values.value["items"] is None


def test_totals_in_two_currencies_are_unsure():
    assert extracted("total DOUBLE", "Total USD   100.00\nTotal MYR   445.00").values.confidence["total"] < 0.7


def test_columns_with_unknown_headings_are_named_by_their_arithmetic():
    made = extracted(
        ITEMS,
        "Tuote      Hinta     Kpl     Yhteensä\nRope        4,50       3      13,50",
    )
    assert rows_in(made) == [("Rope", "3", "13.50")]


def test_a_sum_with_an_unknown_caption_is_no_item():
    text = "Item      Qty     Amount\nRope        1       2.50\nPaint       2       4.00\nYhteensä            6.50"
    assert rows_in(extracted(ITEMS, text)) == [("Rope", "1", "2.50"), ("Paint", "2", "4.00")]


def test_line_items_that_add_up_to_nothing_printed_are_less_sure():
    made = extracted(ITEMS, "Item      Qty     Amount\nRope        1      12.50\nTotal              99.00")
    assert rows_in(made) == [("Rope", "1", "12.50")] and made.values.confidence["items"] < 0.7
    assert extracted(ITEMS, "Total   99.00").values.value == {"items": None}


def test_a_check_chooses_among_candidates_and_invents_none():
    schema, text = (
        "subtotal DOUBLE, tax DOUBLE, total DOUBLE",
        "Subtotal   10.00\nTax   2.00\nTotal   12.00\nTotal   15.00",
    )
    assert extracted(schema, text).values.value["total"] == Decimal(15)
    checks = ["subtotal + tax == total"]
    assert extracted(schema, text, checks=checks).values.value["total"] == Decimal(12)
    wrong = extracted(schema, "Subtotal   10.00\nTax   2.00\nTotal   15.00", checks=checks)
    assert list(wrong.values.value.values()) == [10, 2, 15]


@pytest.mark.parametrize(
    "schema", ["paid BOOLEAN", "tags ARRAY<STRING>", "a STRUCT<b: INT>", "a ARRAY<STRUCT<b: STRING>>"]
)
def test_a_field_that_cannot_be_pointed_at_is_refused(schema):
    with pytest.raises(ValueError, match=r"run --schema|numeric field"):
        extracted(schema, "")
