"""Finds a date or a time in text as it is printed. Nothing depends on today's date or this machine's locale."""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
import unicodedata
from collections.abc import Iterator

from babel.dates import get_month_names
from dateutil import parser

from sparkvlm.questions.reasons import AMBIGUOUS, UNREADABLE, NoValue

_FIRST_YEAR, _LAST_YEAR = 1678, 2100  # pandas has no earlier timestamps, and a later year is a misreading
_LANGUAGES = ("en", "en_GB", "da", "de", "es", "fr", "id", "it", "ms", "nb", "nl", "pl", "pt", "ru", "sv", "tr")
_DAY, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er)?", r"'?(?P<year>\d{4}|\d{2})"
_MONTH, _GAP = r"(?P<month>[^\W\d_]{3,})", r"(?:[\s,./-]|\b(?:of|de|del)\b)*"
_START, _END = r"(?<!\d)(?<!\d[:./-])", r"(?!\d|[:./]\d)"
_NUMERIC = re.compile(rf"{_START}(\d{{4}}|\d\d?) ?([-/.]) ?(\d\d?) ?\2 ?(\d{{4}}|\d\d?){_END}")
_COMPACT = re.compile(rf"{_START}\d{{8}}{_END}")
_NAMED = [
    re.compile(rf"{_START}{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}{_END}"),
    re.compile(rf"\b{_MONTH}{_GAP}{_DAY}(?!\d){_GAP}{_YEAR}{_END}"),
    re.compile(rf"{_START}(?P<year>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}{_END}"),
]
_EAST_ASIAN = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?)")
_CLOCK = re.compile(
    r"(?<![\d:+-])(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]\.?M\b\.?)?)"
    r" ?(?:(?:UTC|GMT)?([+-]\d\d:?\d\d)|(?-i:(Z|[A-Z]{2,4}T|UTC)\b))?",
    re.IGNORECASE,
)


def read_date(text: str, order: str | None) -> datetime.date:
    """The one date in the text. `order` ("dmy", "mdy" or "ymd") settles an ambiguous one. Raises NoValue."""
    found = list(_readings(_folded(text), order))
    dates = sorted({date for readings in found for date in readings})
    if not dates:
        raise NoValue(UNREADABLE, f"{text!r} is no real date with a day, a month and a year.")
    if len(dates) > 1:
        several = max(map(len, found)) > 1
        remedy = "Set date_order (dateOrder, --date-order)." if several else "Describe which one is meant."
        raise NoValue(AMBIGUOUS, f"{text!r} could be {' or '.join(map(str, dates))}. {remedy}")
    return dates[0]


def read_timestamp(text: str, order: str | None) -> datetime.datetime:
    """The one timestamp in the text, in UTC. A time with no zone is taken as UTC."""
    date, clocks = read_date(text, order), set(_CLOCK.findall(text))
    if len(clocks) != 1:
        kind, amount = (AMBIGUOUS, "several times") if clocks else (UNREADABLE, "no time")
        raise NoValue(kind, f"{text!r} has {amount} of day.")
    ((clock, offset, zone),) = clocks
    if zone not in ("", "Z", "UTC", "GMT"):
        raise NoValue(AMBIGUOUS, f"The zone {zone} in {text!r} has no fixed offset. Read it as a STRING.")
    try:
        return parser.parse(f"{date} {clock} {offset or 'Z'}").astimezone(datetime.timezone.utc)
    except (ValueError, OverflowError):
        raise NoValue(UNREADABLE, f"{text!r} has no real time of day.") from None


def _readings(text: str, order: str | None) -> Iterator[set[datetime.date]]:
    """For each part of the text that looks like a date, the dates that it could mean."""
    for first, _, second, third in _NUMERIC.findall(text):
        yield _in_order(first, second, third, order)
    for digits in _COMPACT.findall(text):
        year_first, year_last = (
            {date for date in _in_order(*parts, order) if date.year >= 1900}
            for parts in ((digits[:4], digits[4:6], digits[6:]), (digits[:2], digits[2:4], digits[4:]))
        )
        yield year_first | year_last
    yield from (_date(*parts) for parts in _EAST_ASIAN.findall(text))
    for found in (found for pattern in _NAMED for found in pattern.finditer(text)):
        for month in _months().get(found["month"], ()):
            swapped = order == "ymd" and found.re is _NAMED[0] and len(found["day"]) == len(found["year"])
            year, day = found.group("day", "year") if swapped else found.group("year", "day")
            yield _date(year, str(month), day)


def _in_order(first: str, second: str, third: str, order: str | None) -> set[datetime.date]:
    ways = {"dmy": _date(third, second, first), "mdy": _date(third, first, second), "ymd": _date(first, second, third)}
    if order and ways[order]:
        return ways[order]
    if order and max(len(first), len(third)) < 4:
        return set()  # in another order, a misprinted 31-02-18 would become a day in 2031
    return set().union(*ways.values())


def _date(year: str, month: str, day: str) -> set[datetime.date]:
    """A set with that date, or an empty set if it is invalid. A two-digit year is from 1969 to 2068."""
    with contextlib.suppress(ValueError):
        date = datetime.datetime.strptime(f"{year} {month} {day}", f"%{'y' if len(year) == 2 else 'Y'} %m %d").date()
        return {date} if _FIRST_YEAR <= date.year <= _LAST_YEAR else set()
    return set()


@functools.cache
def _months() -> dict[str, set[int]]:
    names: dict[str, set[int]] = {}
    for language in _LANGUAGES:
        for width in ("wide", "abbreviated"):
            for month, name in get_month_names(width, locale=language).items():
                names.setdefault(_folded(name).rstrip("."), set()).add(month)
    return names


def _folded(text: str) -> str:
    """The text in lower case and without accents, which receipts often leave out."""
    plain = (char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))
    return unicodedata.normalize("NFC", "".join(plain))
