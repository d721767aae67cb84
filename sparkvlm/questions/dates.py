"""Finds a date or a time in text as it is printed. Nothing depends on today's date or this machine's locale."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterator

from sparkvlm.questions.clocks import read_clock
from sparkvlm.questions.printed import cldr, lowered, normalised
from sparkvlm.questions.reasons import AMBIGUOUS, UNREADABLE, NoValue

Dates = set[datetime.date]

_FIRST_YEAR, _LAST_YEAR = 1678, 2100  # pandas has no earlier timestamps, and a later year is a misreading
_DAY, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er|o\b)?", r"'?(?P<year>\d{4}|\d{2}(?! ?[ap]\.?m\b))"
_LETTER = r"(?:[^\W\d_]|[\u0900-\u0963\u0981-\u09e3\u0e31-\u0e4e])"  # with the vowel signs of Indian scripts and Thai
_MONTH = rf"(?P<month>[\u0e01-\u0e4e]{{1,3}}\.[\u0e01-\u0e4e]|{_LETTER}{{2,20}})"
_GAP = r"(?:[\s,./\u0970\u05f3-]|\b(?:of|de|del|gada)\b|\bd'|\bm\.|[พค]\.ศ\.){0,8}"
_START, _END = r"(?<!\d)(?<!\d[:./-])", r"(?!\d|[:./]\d)"
_NUMERIC = re.compile(rf"{_START}(\d{{4}}|\d\d?) ?([-/.]) ?(\d\d?) ?\2 ?(\d{{4}}|\d\d?){_END}")
_COMPACT = re.compile(rf"{_START}\d{{8}}{_END}")
_NAMED = [
    re.compile(rf"{_START}{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}{_END}"),
    re.compile(rf"\b{_MONTH}{_GAP}{_DAY}(?!\d){_GAP}{_YEAR}{_END}"),
    re.compile(rf"{_START}(?P<year>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}{_END}"),
    re.compile(rf"{_START}(?P<year>\d{{4}})\. gada {_DAY}\. {_MONTH}"),
]
_LABELLED = [
    re.compile(
        r"(?<!\d)(?P<year>\d{4}|\d\d(?= ?년)) ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?)(?!\d) ?[日일号]?"
    ),
    re.compile(r"(?<!\d)(?P<day>\d\d?) (?:thang|thg) (?P<month>\d\d?)(?:,| nam)? (?P<year>\d{4})(?!\d)"),
]

# The year before the first of each era of Japan and Taiwan.
_ERAS = {
    "令和": 2018,
    "令": 2018,
    "平成": 1988,
    "平": 1988,
    "昭和": 1925,
    "昭": 1925,
    "大正": 1911,
    "民國": 1911,
    "民国": 1911,
}
_ERA_YEAR = re.compile(rf"({'|'.join(_ERAS)}) ?(\d{{1,3}}|元)(?= ?[年./-])")
_THAI, _BUDDHIST_YEAR, _BUDDHIST_ERA = re.compile("[\u0e01-\u0e4e]"), re.compile(r"(?<![\d:+])2[45]\d\d(?!\d)"), 543
# An era's initial before a short year, or the mark of the Nepali, Ethiopian or Islamic calendar.
_OTHER_CALENDAR = re.compile(
    r"\b[rhs]\.?\d\d?[./-]\d\d?[./-]\d\d?\b|\d ?\(?(?:b\.?s|e\.?c|a\.?h)\b(?![ -]?\w)|[वब]ि\. ?सं|هـ"
)

# What is left of a range, when its whole date has been replaced by a NUL.
_TO = r" ?(?:[-~&至到]|\b(?:to|until|till|through|thru|and|or|bis|und|au|et|al|a|y|tot|t/m|تا)\b) ?"
_RANGE_START = re.compile(
    rf"(?:(?<![\w:.#/-])(?:\d\d?[./-])?{_DAY}\.?"
    rf"(?:[ -](?:{_LETTER}+ )?{_MONTH}[.\u0970\u05f3]?(?:,? \d{{4}})?)?){_TO}\0"
)
# Looks like a date with a short year, but spans a range's dash: `19 Jun - 29`, unlike `19-Jun-29`.
_RANGE_IN_A_DATE = re.compile(r"[^-]*- ?\d\d|\d\d?\.? ?- ?[^-]* \d\d|\d\d?-\w+ - \d\d")
_RANGE_END = re.compile(rf"\0\.?{_TO}(?:\d{{1,4}}[./-]\d\d?[./-]|\d\d?(?![\d:h時时]|\.\d| ?[ap]\.?m\b)|{_MONTH}\.? \d)")


def read_date(text: str, order: str | None) -> datetime.date:
    """The one date in the text. `order` ("dmy", "mdy" or "ymd") settles an ambiguous one. Raises NoValue."""
    return _date_and_rest(text, order)[0]


def read_timestamp(text: str, order: str | None) -> datetime.datetime:
    """The one timestamp in the text, in UTC. A time with no zone is taken as UTC."""
    date, rest = _date_and_rest(text, order)
    return datetime.datetime.combine(date, read_clock(rest, text)).astimezone(datetime.timezone.utc)


def _date_and_rest(text: str, order: str | None) -> tuple[datetime.date, str]:
    """The date, and the normalised text with a NUL in its place."""
    rest = _with_common_years(normalised(text))
    plain = lowered(rest)
    found = sorted((item for item in _readings(plain, order) if item[1]), key=lambda item: item[0])
    dates = sorted({date for _, readings in found for date in readings})
    if not dates:
        raise NoValue(UNREADABLE, f"{text!r} is no real date with a day, a month and a year.")
    if len(dates) > 1:
        several = any(len(readings) > 1 and not re.search(_LETTER, plain[slice(*span)]) for span, readings in found)
        remedy = "Set date_order (dateOrder, --date-order)." if several else "Describe which one is meant."
        raise NoValue(AMBIGUOUS, f"{text!r} could be {' or '.join(map(str, dates))}. {remedy}")
    if _OTHER_CALENDAR.search(plain) or (_THAI.search(plain) and str(dates[0].year) not in plain):
        raise NoValue(AMBIGUOUS, f"The year in {text!r} may be of another calendar. Read it as a STRING.")
    for (start, end), _ in found:
        rest = rest[:start] + "\0" * (end - start) + rest[end:]
    rest = re.sub("\0+", "\0", rest)
    goes_on = _RANGE_END.search(lowered(rest))
    if _RANGE_START.search(lowered(rest)) or (
        goes_on and (not goes_on["month"] or re.search(_LETTER, plain[slice(*found[0][0])]))
    ):
        raise NoValue(AMBIGUOUS, f"{text!r} is a range of dates. Describe which end is meant.")
    return dates[0], rest


def _with_common_years(text: str) -> str:
    """Convert a year of a named era, and a Buddhist year in Thai text."""
    if text.isascii():
        return text
    text = _ERA_YEAR.sub(lambda era: f" {_ERAS[era[1]] + int(era[2].replace('元', '1'))}", text)
    return _BUDDHIST_YEAR.sub(lambda year: str(int(year[0]) - _BUDDHIST_ERA), text) if _THAI.search(text) else text


def _readings(text: str, order: str | None) -> Iterator[tuple[tuple[int, int], Dates]]:
    """For each part of the text that looks like a date, its span and the dates that it could mean."""
    for found in _NUMERIC.finditer(text):
        yield found.span(), _in_order(found[1], found[3], found[4], order)
    for found in _COMPACT.finditer(text):
        digits = found[0]
        ways = ((digits[:4], digits[4:6], digits[6:]), (digits[:2], digits[2:4], digits[4:]))
        yield found.span(), {date for parts in ways for date in _in_order(*parts, order) if date.year >= 1900}
    for found in (found for pattern in _LABELLED for found in pattern.finditer(text)):
        yield found.span(), _date(*found.group("year", "month", "day"))
    for found in (found for pattern in _NAMED for found in pattern.finditer(text)):
        if len(found["year"]) == 2 and _RANGE_IN_A_DATE.fullmatch(found[0]):
            continue
        swapped = order == "ymd" and found.re is _NAMED[0] and len(found["day"]) == len(found["year"])
        year, day = found.group("day", "year") if swapped else found.group("year", "day")
        months = _months(found["month"], text.startswith(".", found.end("day")))
        yield found.span(), {date for month in months for date in _date(year, str(month), day)}


def _months(word: str, after_point: bool) -> list[int]:
    """Some Polish and Czech names are other months in Croatian. It has a point after the day, which Polish has not."""
    usual, croatian = (cldr()[table].get(word.replace(".", ""), []) for table in ("months", "croatian_months"))
    return usual + croatian if after_point or not usual else usual


def _in_order(first: str, second: str, third: str, order: str | None) -> Dates:
    ways = {"dmy": _date(third, second, first), "mdy": _date(third, first, second), "ymd": _date(first, second, third)}
    if order and ways[order]:
        return ways[order]
    if order and max(len(first), len(third)) < 4:
        return set()  # in another order, a misprinted 31-02-18 would become a day in 2031
    return set().union(*ways.values())


def _date(year: str, month: str, day: str) -> Dates:
    """A set with that date, or an empty set if it is invalid. A two-digit year is from 1969 to 2068."""
    number = int(year) + (0 if len(year) != 2 else 2000 if year < "69" else 1900)
    with contextlib.suppress(ValueError):
        if _FIRST_YEAR <= number <= _LAST_YEAR and max(len(month), len(day)) <= 2:
            return {datetime.date(number, int(month), int(day))}
    return set()
