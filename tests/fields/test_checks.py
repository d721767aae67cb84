from decimal import Decimal

import pytest

from sparkvlm.fields.checks import Check
from sparkvlm.questions.schemas import read_schema

ROOT = read_schema("total DOUBLE, tax DOUBLE, date DATE, items ARRAY<STRUCT<n: INT, price: DOUBLE, amount: DOUBLE>>")
ITEMS = [{"n": n, "price": Decimal("0.1"), "amount": Decimal(amount)} for n, amount in ((1, "0.1"), (2, "0.2"))]
VALUES = {"total": Decimal("0.3"), "tax": None, "date": "2025-05-03", "items": ITEMS}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("sum(items.amount) == total", True),
        ("items.n * items.price == items.amount", True),
        ("items.amount == 0.1", False),
        ("0 < total <= 0.3 and len(items) == 2", True),
        ("abs(-total - max(items.n)) > 3", False),
        ("date >= '2025-01-01'", True),
        ("total + tax > 0", False),
        ("tax != 1", False),
        ("not tax > 1", False),
        ("tax is None or total + tax > 9", True),
        ("items.n is not None", True),
        ("total / 0 > 1", False),
    ],
)
def test_a_check_is_worked_out_exactly_and_fails_on_a_null(text, holds):
    assert Check(text, ROOT).passes(VALUES) is holds


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("total = 1", "Write =="),
        ("totl > 1", "none of the fields"),
        ("total", "not a condition"),
        ("date > 1", "not text or a date"),
        ("sum(total) > 1", "column of line items"),
        ("total.real > 1", "not an array"),
        ("open('x') is None", "it has `open"),
        ("total ** 9 > 1", "it has"),
        ("total + " * 99 + "1 > 0", "longer than"),
    ],
)
def test_anything_else_is_refused(text, said):
    with pytest.raises(ValueError, match=said):
        Check(text, ROOT)
