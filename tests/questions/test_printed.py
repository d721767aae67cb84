import datetime
import json
import random
import re
from decimal import Decimal

import pytest
from babel import Locale
from babel.dates import format_date, format_datetime, format_interval, format_skeleton, get_timezone
from babel.numbers import format_compact_decimal, format_currency, get_currency_precision, get_territory_currencies
from hypothesis import given
from hypothesis import strategies as st

from sparkvlm.questions.amounts import read_number
from sparkvlm.questions.dates import read_date, read_timestamp
from sparkvlm.questions.reasons import NoValue
from sparkvlm.questions.schemas import read_schema
from sparkvlm.questions.values import Values
from tests.support import DATA

REPORTED = json.loads((DATA / "reported" / "printed.json").read_text(encoding="utf-8"))
COUNTRIES = [
    Locale.parse(f"und_{territory}")
    for territory in [
        "US",
        "GB",
        "DE",
        "AT",
        "CH",
        "FR",
        "ES",
        "IT",
        "PT",
        "BR",
        "MX",
        "CL",
        "NL",
        "SE",
        "DK",
        "NO",
        "FI",
        "PL",
        "CZ",
        "HR",
        "HU",
        "RO",
        "GR",
        "TR",
        "RU",
        "UA",
        "ID",
        "MY",
        "VN",
        "TH",
        "JP",
        "CN",
        "TW",
        "KR",
        "IN",
        "BD",
        "EG",
        "KW",
        "IL",
        "IR",
        "SN",
        "ZA",
    ]
]


def or_none(read, text, argument):
    try:
        return read(text, argument)
    except NoValue:
        return None


@pytest.mark.parametrize("case", REPORTED, ids=lambda case: case["kind"])
def test_a_reported_value(case):
    (field,) = read_schema(f"value {case['type']}").fields
    found = or_none(Values(case.get("date_order")).converted, case["printed"], field)
    right = Decimal(case["right"]) if field.is_number else case["right"]
    assert found == right or (found is None and case.get("null_is_acceptable"))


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
        ("平成元年1月8日", None, "1989-01-08"),
        ("民國113年3月8日", None, "2024-03-08"),
        ("9 มี.ค. 2566", None, "2023-03-09"),
        ("Ngày 17 tháng 3 năm 2024", None, "2024-03-17"),
        ("17 listopada 2024", None, "2024-11-17"),
        ("19-Jun-29", None, "2029-06-19"),
        ("19 - Jun - 29", None, "2029-06-19"),
        *(
            (f"17/03/2024{end}", None, "2024-03-17")
            for end in ("-12:30", " - 12:30", " - 9 am", " - Table 5", " CS00012727")
        ),
        *((f"{start} 17/03/2024", None, "2024-03-17") for start in ("No 123 -", "12:30 -", "Table 5,", "Due to")),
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
        *((text, "dmy", "ambiguous") for text in ("01.05.14-31.05.14", "01.05. - 31.05.14", "1 to 5 May 2018")),
        *(
            (text, "ymd", "ambiguous")
            for text in ("2014/05/01-2014/05/31", "2024年3月1日\uff5e5日", "17. listopada 2024.")
        ),
        *(
            (text, "dmy", "unreadable|ambiguous")
            for text in ("May 1-15, 2018", "19 Jun - 29 Jul 2012", "5 March 12 pm")
        ),
        *((text, "ymd", "another calendar") for text in ("H30.03.08", "9 มี.ค. 66", "2080/12/04 B.S.")),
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
        *(
            (f"2018-12-25 {clock}", "2018-12-25T16:05:00")
            for clock in (
                *(
                    "4:05p",
                    "4:05 p. m.",
                    "PM 4:05",
                    "16:05 PM",
                    "4:05 in the afternoon",
                    "16h05",
                    "16:05 Uhr",
                    "16:05Z",
                ),
                *(
                    "午後4時5分",
                    "오후 4:05",
                    "\u0664:\u0660\u0665 م",
                    "21:35 UTC+5:30",
                    "11:05 GMT-5",
                    "11:05 (UTC - 05:00)",
                    "18:05+02",
                ),
                *("17:05 +01:00 CET", "11:05:00-05:00", "16:05 for 2 people", "16:05 CASHIER 01"),
            )
        ),
    ],
)
def test_a_printed_time(text, expected):
    assert read_timestamp(text, None).isoformat() == f"{expected}+00:00"


@pytest.mark.parametrize(
    "clock",
    [
        *("", "25:61", "16:05 AM", "8:00 to 9:00", "8:00-09:00", "8:00-9:30", "8 - 9:00", "8:00 GMT+25", "4:05 GD"),
        *("8:00 CST", "8:00 PM ET", "8:00 MESZ", "8:00 Eastern Time", "8:00 (Europe/Berlin)", "北京时间 8:00"),
    ],
)
def test_no_time_is_invented(clock):
    with pytest.raises(NoValue):
        read_timestamp(f"25/12/2018 {clock}", None)


@pytest.mark.parametrize(
    ("text", "places", "expected"),
    [
        *((text, 2, "1234.5") for text in ("RM 1,234.50", "1.234,50 €", "1 234,50", "CHF 1'234.50", "Rs.1234.5")),
        *((text, 2, "-12") for text in ("(12.00)", "($12.00)", "-12", "12.00-", "-RM12", "RM -12.00", "\u221212")),
        *((text, 2, "12") for text in ("12.", "The total is $12.00.", "Total - 12.00", "12.00", "Twelve.")),
        *((text, 2, "-12") for text in ("kr-12", "-zł 12", "Total RM-12.00", "(-) 12.00", "(12,00 kr)", "minus 12")),
        *((text, 2, "12") for text in ("12,-", "Rs. 12/-", "¥12-", "12.00 SR", "12,00 B", "12.00T", "12.00 - cash")),
        *((text, 2, "12") for text in ("12 km", "12 m²", "12g", "12%", "x12", "Credit card 12.00", "रू.12", "１２円")),
        *((text, None, "47500") for text in ("Rp47.500", "47.500 ₫", "$47,500", "₩47,500", "47,500")),
        *((text, None, "2.05") for text in ("RM 2.050", "KWD 2.050", "£2.050")),
        (",50 €", 2, "0.5"),
        ("Only one person.", 0, "1"),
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
        *((text, "ambiguous") for text in ("2 x 2", "10:10", "12-", "-xyz 12", "Total-12.00", "(12.00", "Cats (2)")),
        *((text, "ambiguous") for text in ("R$ 5,499", "1,234 KWD", "12,00 H", "12.00 € -", "12.90 SR-")),
        *(
            (text, "unreadable")
            for text in ("2 Mio. €", "€2m", "12 T€", "TEUR 12", "5 jt", "3천원", "12 (in thousands)")
        ),
        *(
            (text, "unreadable")
            for text in ("75p", "75 cents", "5角", "12½", "$12⁹⁹", "△1,200", "CR 64.10", "<5", "5+")
        ),
        *((text, "unreadable") for text in ("RMl2.50", "12O", "more than 5", "3 and a half")),
        *(
            (text, "unreadable")
            for text in ("No one.", "The one on the left", "One of them", "two thirds", "minus two")
        ),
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


@pytest.mark.parametrize("locale", COUNTRIES, ids=str)
def test_a_countrys_amounts_are_right_or_null(locale):
    code, draw = get_territory_currencies(locale.territory)[0], random.Random(0)
    places, found = get_currency_precision(code), []
    for digits in range(2, 10):
        amount = Decimal(draw.randrange(-(10**digits), 10**digits)).scaleb(-places)
        for style in ("standard", "accounting"):
            text = format_currency(amount, code, locale=locale, format_type=style, numbering_system="default")
            found.append(or_none(read_number, text, None))
            assert found[-1] in (amount, None), text
        for form in ("short", "long"):
            text = format_compact_decimal(12 * 10**digits, format_type=form, locale=locale, fraction_digits=1)
            assert or_none(read_number, text, None) in (12 * 10**digits, None), text
    assert found.count(None) <= len(found) / 2


@pytest.mark.parametrize("locale", COUNTRIES, ids=str)
def test_a_countrys_dates_and_times_are_right_or_null(locale):
    order = "".join(dict.fromkeys(re.findall("[dmy]", locale.date_formats["short"].pattern.lower())))
    found, zone = [], get_timezone("America/New_York")
    for month in range(1, 13):
        moment = datetime.datetime(2024, month, 2 * month, 2 * month - 1, 5, tzinfo=datetime.timezone.utc)
        day = moment.date()
        for length in ("short", "medium", "long", "full"):
            found.append(or_none(read_date, text := format_date(day, length, locale), order))
            assert found[-1] in (day, None), text
        for text in (
            *(f"{day} {format_skeleton(clock, moment, locale=locale)}" for clock in ("Hm", "hm")),
            *(format_datetime(moment, length, zone, locale) for length in ("long", "full")),
        ):
            assert or_none(read_timestamp, text, order) in (moment, None), text
        for form in ("yMd", "yMMMd"):
            text = format_interval(day, day + datetime.timedelta(month**2), form, locale=locale)
            assert or_none(read_date, text, order) is None, text
    assert found.count(None) <= len(found) * (3 / 4 if locale.language == "wo" else 1 / 4)  # we lack its months
