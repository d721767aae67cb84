"""Finds a number in text as it is printed: `RM 1,234.50`, `1.234,50 €`, `(12.00)`.

Words beside a number are ignored, unless they could change its size or sign. Then there is no value.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from sparkvlm.questions.printed import cldr, first_phrase, last_phrase, lowered, normalised
from sparkvlm.questions.reasons import AMBIGUOUS, UNREADABLE, NoValue

_NUMBER = re.compile(
    r"(?:\d{1,3}(?:[ ']\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,]\d+)*|(?<![^\s$£€(-])[.,]\d+)(?:[eE][+-]?\d{1,3}(?!\d))?"
)
# By the decimal separator. Groups have three digits, or two as in India.
_FORMS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?"),
}
_NEAR = 80  # characters on each side of a number that are looked at
_RAISED = re.compile(r"[\u00b2\u00b3\u00b9\u00bc-\u00be\u2070-\u2089\u2150-\u215f\u2460-\u249b]")
_SQUARED = re.compile(r"(?<=[a-z])[\u00b2\u00b3]")
_OPERATOR = re.compile(r"\S*| ?[-+*/:^x\u00d7] ?")
_LAST_WORD = re.compile(r"(?<![^\s\d()<>:=+△▲▼-])([^\s\d()<>:=+△▲▼-]+) ?$")
_FIRST_WORD = re.compile(r" ?([^\s\d()<>:=+,-]+)")
_DOLLAR = re.compile(r"[A-Z]{1,3}\$|\$[A-Z]{1,3}")
_OTHER_NAMES = {
    "円": "JPY",
    "元": "CNY",
    "원": "KRW",
    "đ": "VND",
    "euro": "EUR",
    "euros": "EUR",
    "rupiah": "IDR",
    "TL": "TRY",
}

# Scales and small coins that CLDR does not list, bounds, fractions, and the two sides of a ledger.
_CHANGES_AFTER = re.compile(
    r" ?(?:(?:hundred|thousand|[mb]illion|trillion|lakh|lac|crore|dozen|grand(?! total)|mm?n|tsd|mill?|bn"
    r"|cent|ct|centime|centavo|centimo|pence|penny|paisa|paise|sen|ore|øre|rappen|fil|satang|kurus|groszy|коп"
    r"|cr|dr|credit|debit|haben|soll|minus|negative|or (?:more|less|fewer)|and a (?:half|quarter))s?\b"
    r"|[¢角分銭十百千折割半]|\(-\))|[cpo]\b"
)
_CHANGES_BEFORE = re.compile(
    r"(?:[<>≤≥±△▲▼¢負负]|\+/-|\b(?:cr|dr|not|(?:more|less|fewer) than|at (?:least|most)|up to|over|under|half of"
    r"|moins|menos)) ?$"
)
_IN_THOUSANDS = re.compile(r"\bin (?:thousands|[mb]illions|lakhs|crores)\b")
_UNIT = re.compile(r"(?: m| ?(?:[mk]m|[glL]|mile))\b")  # each is a scale in some language
_MISREAD_DIGITS = "OoIlSB"

_WORDS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty"),
)
_NO_PLAIN_COUNT = re.compile(
    r"\b(?:(?:thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|(?:[mb]|tr)illion|lakh|crore|dozen|half|quarter"
    r"|(?:cent|pence|first|second|third|[a-z]+[fhnrx]th|point|minus|negative|than|least|most|no|not|\w+n't)s?\b"
    r"|(?:the|this|that|which|any|each|every|some|an?)(?: \w+)? one\b|one (?:of|another|can|could|may|might|would)\b)"
)


class _Currency(NamedTuple):
    mark: str
    points: frozenset[str] = frozenset(".,")  # the decimal separators of the countries that use it
    places: frozenset[int] = frozenset([2])


def read_number(text: str, places: int | None) -> Decimal:
    """The one number in the text. `places` is the column's number of decimals, if limited. Raises NoValue."""
    plain = text if text.isascii() else _SQUARED.sub("", text)
    if _RAISED.search(plain):  # normalising would turn 12½ into 121/2, and a footnote's mark into a digit
        raise NoValue(UNREADABLE, f"{text!r} is no plainly written number.")
    plain, numbers, end = normalised(plain).replace("F CFA", "FCFA"), set[Decimal](), None
    for found in _NUMBER.finditer(plain):
        numbers |= _readings(found, places)
        if end and len(numbers) == 1 and _OPERATOR.fullmatch(plain, end, found.start()):  # 2 x 2, or 10:10
            raise NoValue(AMBIGUOUS, f"{text!r} holds several numbers.")
        end = found.end()
    numbers = numbers or _from_words(plain.lower())
    if not numbers:
        raise NoValue(UNREADABLE, f"{text!r} holds no number.")
    if len(numbers) > 1:
        raise NoValue(AMBIGUOUS, f"{text!r} could be {' or '.join(map(str, sorted(numbers)))}.")
    return numbers.pop()


def _readings(found: re.Match[str], places: int | None) -> set[Decimal]:
    text, (start, end) = found.string, found.span()
    digits, _, exponent = re.sub("[ ']", "", found[0]).lower().partition("e")
    before, leading = _without_last_currency(text[max(0, start - _NEAR) : start])
    after, trailing = _without_first_currency(text[end : end + _NEAR])
    leading = leading or _without_last_currency(before.rstrip("- ("))[1]
    currency = leading or trailing
    spaced = len(digits) < len(found[0]) and not exponent  # then a point or a comma cannot be for groups
    by_point = {
        point: Decimal(digits.replace("," if point == "." else ".", "").replace(",", "."))
        for point, form in _FORMS.items()
        if form.fullmatch(digits) and not (spaced and digits.strip("0123456789")[:1] not in ("", point))
    }
    if not by_point or _is_changed(before, digits, after, text[end : end + _NEAR], currency):
        raise NoValue(UNREADABLE, f"{text!r} is no plainly written number.")
    numbers = set(by_point.values())
    if len(numbers) > 1:
        numbers = {by_point[point] for point in _points("," in digits, currency, bool(leading), places)}
    if trailing and trailing.mark.isalpha() and after.startswith("-"):  # the letters may be a tax class, as in 2.50 SR-
        after = f" {after}"
    signs = _signs(before, digits, after, currency)
    return {Decimal(f"{sign}{number:f}e{exponent or 0}") for number in numbers for sign in signs}


def _points(has_comma: bool, currency: _Currency | None, leads: bool, places: int | None) -> str:
    """The decimal separators that `1,234` or `1.234` may have. Without a currency, the English one is preferred."""
    if currency and currency.places == {0}:
        return "." if has_comma else ","
    if has_comma:
        is_english = not currency or currency.mark == "$" or (currency.points == {"."} and 3 not in currency.places)
        return "." if is_english else ".,"
    if places is not None and places < 3:
        return ".,"
    is_english = (
        not currency or currency.places == {3} or (leads and currency.points == {"."} and 0 not in currency.places)
    )
    return "." if is_english or (places and currency and currency.mark == "$") else ".,"


def _is_changed(before: str, digits: str, after: str, beside: str, currency: _Currency | None) -> bool:
    """Whether the text around a number may change its size. `beside` is `after` with any currency left in."""
    if not (before or beside):
        return False
    left, right, has_cents = lowered(before), lowered(after), digits[-3:-2] in (".", ",")
    if _CHANGES_BEFORE.search(left) or _CHANGES_AFTER.match(right) or _IN_THOUSANDS.search(f"{left} {right}"):
        return True
    if last_phrase(left.rstrip(), cldr()["scales_before"]) or (right.rstrip(".") == "+" and not has_cents):
        return True
    for text in {after, beside}:
        scale = first_phrase(lowered(text).lstrip(), cldr()["scales_after"])
        is_tax_class = len(scale) == 1 and has_cents and scale in ("btenj" if text[0] == " " else "tenj")
        if scale and (currency or not (is_tax_class or _UNIT.match(text))):
            return True
    last, first = _LAST_WORD.search(before), _FIRST_WORD.match(after)
    if last and last[0][-1] in _MISREAD_DIGITS and (len(last[0]) == 1 or _currency(last[0][:-1])):  # RMl2.50
        return True
    return any(
        word and word[1][0] in "TkKmM" and _currency(word[1][1:]) and len(word[1]) != 3 for word in (last, first)
    )  # TEUR


def _signs(before: str, digits: str, after: str, currency: _Currency | None) -> tuple[str, ...]:
    """The signs that the number may have. `before` and `after` are without a currency that touches the number."""
    plus, minus, either = ("",), ("-",), ("", "-")
    left, right, has_fraction = (
        before.rstrip(),
        after.strip(),
        not digits.isdecimal() and digits[-4:-3] not in (",", "."),
    )
    if left.lower().endswith(("minus", "negative", "(-)")):
        return minus
    if left.endswith("-") and not left.endswith("--"):
        label, marked = _without_last_currency(left[:-1])
        if marked or not label or (left == before and not label[-1].isalnum()):
            return minus
        if label[-1].isdecimal():  # a range, whose other end is a reading too
            return plus
        return plus if left != before and label.rstrip()[-1].isalpha() and not label.endswith(" is ") else either
    if re.search(r"(?<![\w-])-[^\s\d-]+$", left):  # a minus before what may be a currency
        return either
    if re.match(r"-(?![\w-])", after):
        return minus if has_fraction else plus if currency and currency.mark in ("¥", "円", "JPY") else either
    if right.rstrip(".") == "-" or (re.match(r"H\b", right) and "," in digits):  # German statements: Haben
        return either
    if left.endswith("(") and right.startswith(")"):
        is_aside = digits.isdecimal() and not currency and (len(left) > 1 or right.strip(")."))
        return either if is_aside else minus
    is_half_open = (left.endswith("(") and ")" not in after) or (right.startswith(")") and "(" not in before)
    has_unknown_currency = re.fullmatch(r"\(\S* ?\0 ?[^\s%]*\)\.?", f"{before}\0{after}")
    return either if is_half_open or has_unknown_currency else plus


def _without_last_currency(text: str) -> tuple[str, _Currency | None]:
    found = None
    while (word := _LAST_WORD.search(text)) and (currency := _currency(word[1])):
        text, found = text[: word.start()], found or currency
    return text, found


def _without_first_currency(text: str) -> tuple[str, _Currency | None]:
    """A single letter after an amount is more often a tax class or a scale than a currency."""
    word = _FIRST_WORD.match(text)
    if word and not re.fullmatch(r"[A-Za-z]\.?", word[1]) and (currency := _currency(word[1])):
        return text[word.end() :], currency
    return text, None


@functools.lru_cache(4096)
def _currency(word: str) -> _Currency | None:
    mark, known = word.strip("."), cldr()["currencies"]
    any_case = len(mark) == 2 and (not mark.islower() or mark[0] == "r")  # KR and rm, but not km or ft
    spellings = (_OTHER_NAMES.get(mark, mark), *([mark.lower(), mark.title(), mark.upper()] if any_case else []))
    if entry := next((known[name] for name in spellings if name in known), None):
        return _Currency(mark, frozenset(entry["points"]), frozenset(entry["places"]))
    is_symbol = len(mark) == 1 and unicodedata.category(mark) == "Sc" and mark != "¢"
    return _Currency(mark) if is_symbol or _DOLLAR.fullmatch(mark) else None


def _from_words(text: str) -> set[Decimal]:
    """The numbers from zero to twenty that are written as words, as models often write a count."""
    words = [] if _NO_PLAIN_COUNT.search(text) else re.findall(r"[^\W\d]+", text)
    return {Decimal(_WORDS.index(word)) for word in words if word in _WORDS}
