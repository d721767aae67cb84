import datetime
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_currency
from hypothesis import given
from hypothesis import strategies as st

from sparkvlm.questions.amounts import read_number
from sparkvlm.questions.dates import read_date, read_timestamp
from sparkvlm.questions.reasons import NoValue


@pytest.mark.parametrize(
    ("text", "order", "expected"),
    [
        ("03/04/2018", "dmy", "2018-04-03"),
        ("03/04/2018", "mdy", "2018-03-04"),
        ("04/04/2018", None, "2018-04-04"),
        ("25/12/2018 8:13:39 PM.", None, "2018-12-25"),
        ("12/28/2017", "dmy", "2017-12-28"),
        ("27-04-18", "dmy", "2018-04-27"),
        ("27-04-18", "ymd", "2027-04-18"),
        ("1.2.99", "dmy", "1999-02-01"),
        ("2018/02/03", "dmy", "2018-02-03"),
        ("2018-02-03T10:00:00Z", None, "2018-02-03"),
        ("20180304", "dmy", "2018-03-04"),
        ("05 MAR 2018", None, "2018-03-05"),
        ("05MAR18", None, "2018-03-05"),
        ("5-Sept-18 12:30", "mdy", "2018-09-05"),
        ("The date is Monday, March 5th, 2018.", "dmy", "2018-03-05"),
        ("the 5th of March 2018", None, "2018-03-05"),
        ("5. März 2018", None, "2018-03-05"),
        ("1er FEVRIER 2018", None, "2018-02-01"),
        ("2018年3月5日", None, "2018-03-05"),
        ("2018년 3월 5일", None, "2018-03-05"),
    ],
)
def test_a_printed_date(text, order, expected):
    assert read_date(text, order).isoformat() == expected


@pytest.mark.parametrize(
    ("text", "order", "reason"),
    [
        ("03/04/2018", None, "ambiguous: .*2018-03-04 or 2018-04-03. Set date_order"),
        ("03/04/2018", "ymd", "ambiguous"),
        ("27-04-18", None, "ambiguous.*date_order"),
        ("1 May 2018 to 3 May 2018", "dmy", "ambiguous.*which one"),
        *((text, "dmy", "unreadable") for text in ("31-02-18", "2704-01-18", "0203-04-18", "March 2018", "5 March")),
        *((text, "dmy", "unreadable") for text in ("", "2018", "12:30:18", "23.00", "5 March 12:30", "1.2.3.2018")),
    ],
)
def test_no_date_is_invented(text, order, reason):
    with pytest.raises(NoValue, match=reason):
        read_date(text, order)


@given(
    st.dates(datetime.date(1970, 1, 1), datetime.date(2068, 1, 1)),
    st.sampled_from([("en_US", "mdy"), ("en_GB", "dmy"), ("de", "dmy"), ("fr", "dmy"), ("es", "dmy"), ("ja", "ymd")]),
    st.sampled_from(["short", "medium", "long", "full"]),
)
def test_dates_as_each_country_prints_them(date, country, length):
    assert read_date(format_date(date, length, country[0]), country[1]) == date


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("25/12/2018 8:13:39 PM", "2018-12-25T20:13:39"),
        ("2018-12-25T01:00:00+02:00", "2018-12-24T23:00:00"),
        ("2018-12-25T01:00:00-0230", "2018-12-25T03:30:00"),
        ("12:05 am, 25 Dec 2018", "2018-12-25T00:05:00"),
    ],
)
def test_a_printed_time(text, expected):
    assert read_timestamp(text, None).isoformat() == f"{expected}+00:00"


@pytest.mark.parametrize("text", ["25/12/2018", "25/12/2018 25:61", "25/12/2018 8:00 CST", "25/12/2018 8:00 to 9:00"])
def test_no_time_is_invented(text):
    with pytest.raises(NoValue):
        read_timestamp(text, None)


@pytest.mark.parametrize(
    ("text", "places", "expected"),
    [
        *((text, 2, "1234.5") for text in ("RM 1,234.50", "1.234,50 €", "1 234,50", "CHF 1'234.50", "Rs.1234.5")),
        *((text, 2, "-12") for text in ("(12.00)", "($12.00)", "-12", "12.00-", "-RM12", "RM -12.00", "\u221212")),
        *((text, 2, "12") for text in ("12.", "The total is $12.00.", "Total - 12.00", "12.00", "Twelve.")),
        ("12,34,567.80", 2, "1234567.8"),
        ("1,234", 0, "1234"),
        ("1.234.567", 0, "1234567"),
        ("3.141", None, "3.141"),
        ("0,125", None, "0.125"),
        ("$.50", 2, "0.5"),
        ("1.5e3", None, "1500"),
        ("There are two cats.", 0, "2"),
        ("12345678901234567890.123456789012345678", 18, "12345678901234567890.123456789012345678"),
    ],
)
def test_a_printed_number(text, places, expected):
    assert read_number(text, places) == Decimal(expected)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *((text, "ambiguous") for text in ("23.000", "1,234 €", "12.00 or 13.00", "10-12", "twenty-one")),
        *((text, "unreadable") for text in ("", "Cash", "1,2,3", "1.5 million", "$2k", "two hundred", "forty two")),
    ],
)
def test_no_number_is_invented(text, kind):
    with pytest.raises(NoValue, match=kind):
        read_number(text, 2)


@given(
    st.decimals(-(10**9), 10**9, places=2),
    st.sampled_from(
        [("en_US", "USD"), ("de", "EUR"), ("fr", "EUR"), ("de_CH", "CHF"), ("en_IN", "INR"), ("ms", "MYR")]
    ),
    st.sampled_from(["standard", "accounting"]),
)
def test_amounts_as_each_country_prints_them(amount, country, style):
    assert read_number(format_currency(amount, country[1], locale=country[0], format_type=style), 2) == amount
