"""Finds a number in text as it is printed: `RM 1,234.50`, `1.234,50 €`, `(12.00)`."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from decimal import Decimal

from babel.numbers import NumberFormatError, get_group_symbol, parse_decimal

from sparkvlm.questions.reasons import AMBIGUOUS, UNREADABLE, NoValue

_LOCALES = ("en_US", "en_IN", "de_DE")  # one for each way of grouping digits with points and commas
_NUMBER = re.compile(
    r"(?:\d{1,3}(?:[ ']\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)(?:[eE][+-]?\d{1,3}(?!\d))?"
)
_CURRENCY = r"(?:[A-Z]{0,3}[^\w\s(),.-]|[A-Z][A-Za-z]{0,2}\.?)?"
_MINUS_BEFORE = re.compile(rf"(?<![\w-])(?:-|minus ){_CURRENCY}(?:(?<!-) )?$|^{_CURRENCY} ?- ?{_CURRENCY} ?$")
_MINUS_AFTER = re.compile(r"-(?![\w-])")
_OPENS, _CLOSES = re.compile(rf"\( ?{_CURRENCY} ?$"), re.compile(rf" ?{_CURRENCY} ?\)")
_SCALE = re.compile(r"[kKMB]\b|bn\b| ?(?i:hundred|thousand|[mb]illion|lakh|crore|dozen|mio|mrd)\b")
_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty"),
)
_LARGER_WORD = re.compile(r"\b(?:(?:thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|[mb]illion|dozen|half|cent)")


def read_number(text: str, places: int | None) -> Decimal:
    """The one number in the text. `places` is the column's number of decimals, if limited. Raises NoValue."""
    plain = unicodedata.normalize("NFKC", text).translate({0x2212: "-", 0x2013: "-", 0x2019: "'"}).strip()
    numbers = {number for found in _NUMBER.finditer(plain) for number in _readings(found, places)} or _from_words(plain)
    if not numbers:
        raise NoValue(UNREADABLE, f"{text!r} holds no number.")
    if len(numbers) > 1:
        raise NoValue(AMBIGUOUS, f"{text!r} could be {' or '.join(map(str, sorted(numbers)))}.")
    return numbers.pop()


def _readings(found: re.Match[str], places: int | None) -> set[Decimal]:
    text, before, after = found.string, found.string[: found.start()], found.string[found.end() :]
    digits, _, exponent = re.sub("[ ']", "", found[0]).lower().partition("e")
    numbers = {number for locale in _LOCALES for number in _parsed(digits, locale)}
    if not numbers or _SCALE.match(after):
        raise NoValue(UNREADABLE, f"{text!r} is no plainly written number.")
    if len(numbers) > 1 and not re.search("€|EUR", text):  # 1,234 or 1.234: without euros, prefer the English reading
        if "," in digits:
            numbers = {max(numbers)}
        elif places is None or places >= 3:
            numbers = {min(numbers)}
    negative = _MINUS_BEFORE.search(before) or _MINUS_AFTER.match(after)
    sign = "-" if negative or (_OPENS.search(before) and _CLOSES.match(after)) else ""
    return {Decimal(f"{sign}{number:f}e{exponent or 0}") for number in numbers}


def _parsed(digits: str, locale: str) -> list[Decimal]:
    """The number as that locale reads it, or nothing if its group separators are in the wrong places."""
    group = get_group_symbol(locale)
    point = "." if group == "," else ","
    whole, _, fraction = digits.partition(point)
    with contextlib.suppress(NumberFormatError, ArithmeticError):
        if group in whole:
            parse_decimal(whole, locale, strict=True)
        if group not in fraction:
            return [parse_decimal(digits, locale)]
    return []


def _from_words(text: str) -> set[Decimal]:
    """The numbers from zero to twenty that are written as words, as models often write a count."""
    words = [] if _LARGER_WORD.search(text.lower()) else re.findall(r"[a-z]+", text.lower())
    return {Decimal(_WORDS.index(word)) for word in words if word in _WORDS}
