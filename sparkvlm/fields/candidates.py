"""Lists the spans of a document that could be a field's value. `questions/` converts them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from babel.numbers import is_currency

from sparkvlm.fields.document import Cell, Document, Part, Span
from sparkvlm.fields.targets import Target
from sparkvlm.fields.vocabulary import CONCEPTS, LEGAL_FORM, concepts_in, letters_and_digits
from sparkvlm.questions.dates import read_date
from sparkvlm.questions.field import Field
from sparkvlm.questions.reasons import AMBIGUOUS, INVALID, NoValue
from sparkvlm.questions.values import Values, checked

_MOST_LINES, _MOST_WORDS = 6, 16  # of a value, and in one of its lines
_SIGN, _SYMBOL = r"[-\u2212\u2013]", r"[$£¥\u20a0-\u20bf]"
_CURRENCY = rf"(?:[A-Z]{{0,2}}{_SYMBOL}|(?<![^\W\d_])(?:[A-Z]{{2,3}}|[A-Z][a-z]|kr|zł)\.?)"
# With whatever touches the digits and could change them, which the conversion then reads or refuses.
_AMOUNT = re.compile(
    rf"(?:\( ?(?=[^()]{{1,16}}\)))?(?:(?<!\S){_SIGN} ?(?={_CURRENCY}))?(?:{_CURRENCY} ?)?(?:(?<![\w-]){_SIGN})?"
    r"(?<![\d/.,])(?<!\d[:-])(?:\d{1,3}(?:[ '\u2019\u202f\xa0]\d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,]\d+)*|\.\d+)"
    rf"(?![\d/]|[.,:-]\d)[^\s\d():@*=]*"
    rf"(?: (?:{_SYMBOL}|{_SIGN}(?! ?\w)|%))?\)?"
)
_MONTH = r"[^\W\d_]{3,10}\.?"
_YEAR = r"(?:(?:19|20)\d\d|'?\d\d(?!\d\b|:))"
_DATE = (
    r"(?:(?<!\d)|(?<=\d:\d\d))(?:(?:19|20)\d\d ?[-/.年년] ?\d\d? ?[-/.月월] ?\d\d?[日일]?"
    r"|\d\d? ?(?P<mark>[-/.]) ?\d\d? ?(?P=mark) ?(?:(?:19|20)\d\d|\d\d(?!\d\b))"
    rf"|(?<!\d:)\d\d?(?:st|nd|rd|th|er)?[ ./-]*(?:of |de )?{_MONTH}[ ,/-]*(?:de )?{_YEAR}"
    rf"|\b{_MONTH} ?\d\d?(?:st|nd|rd|th)?[ ,]+{_YEAR}|(?<!\w)\d{{8}}(?!\w))"
)
_CLOCK = r"\d\d?:\d\d(?::\d\d)?(?:\s?[AaPp]\.?[Mm]\b)?"
_PATTERNS = {
    "date": _DATE,
    "timestamp": rf"{_DATE}(?:[ ,T]*{_CLOCK}(?: ?(?:[A-Z]{{1,5}}\b)?(?:[+-][\d:]+)?)(?<! ))?",
    "time": _CLOCK,
    "amount": _AMOUNT.pattern,
    "code": r"(?<![\w/-])(?!(?i:no|nr)\.)(?:[A-Z]{2,3} (?=\d))?(?=[\w./-]*\d)\w(?:[\w./-]*\w)?"
    r"(?![\w./-]*\w|(?:,\d+)? ?%)(?: \d{2,4}(?![\w/:.-]))*",
    "email": r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
    "website": r"(?i:https?://|www\.)\S*[\w/]",
    "phone": r"(?<![\w/])[+(]{0,2}\d[\d ().-]{5,}\d",
    "iban": r"\b[A-Z]{2}\d\d(?=(?: ?\w){11})(?: ?[A-Z]{4})?(?: ?[A-Z]?\d[A-Z\d]*){2,}",
    "currency": rf"{_SYMBOL}|\b[A-Z]{{3}}\b",
}
_SEPARATOR = re.compile(r" [-\u2013|•·] ")


@dataclass(frozen=True)
class Candidate:
    span: Span
    value: Any  # None if the print cannot be converted
    problem: NoValue | None = None

    @property
    def key(self) -> Any:
        """What a value's occurrences share."""
        return letters_and_digits(self.value or self.span.text) if self.is_text else self.value

    @property
    def is_text(self) -> bool:
        return self.value is None or isinstance(self.value, str)


def candidates_for(target: Target, document: Document, date_order: str | None) -> list[Candidate]:
    found = []
    for span in dict.fromkeys(span for cell in document.cells for span in _spans(target, cell)):
        made = converted(span, target.field, date_order)
        kind = made.problem and made.problem.kind
        # Print that is ambiguous stays in the running, or a less likely value would be given in its place.
        if not kind or kind == AMBIGUOUS or (target.kind == "amount" and (kind != INVALID or target.field.places)):
            found += [made] * (target.kind != "date" or target.field.is_time or _is_date(span.text))
    return found


def converted(span: Span, item: Field, date_order: str | None) -> Candidate:
    try:
        if item.options:
            same = (name for name in item.options if name and name.casefold() == span.text.casefold())
            return Candidate(span, checked(next(same, span.text), item))
        if item.kind == "string":
            has_rules = item.rules.keys() & {"pattern", "minLength", "maxLength"}
            return Candidate(span, checked(span.text, item) if has_rules else span.text)
        return Candidate(
            span, Values(date_order).converted(_with_neighbours(span) if item.is_number else span.text, item)
        )
    except NoValue as problem:
        return Candidate(span, None, problem.with_traceback(None))


def _with_neighbours(span: Span) -> str:
    """A mark before a number, or a word after it, may change its sign or size. The conversion knows which do."""
    before, after = re.search(r"[-<>\u2212±△▲] ?$", span.before), re.match(r"( [^\s\d()]+){0,2}(?!\S)", span.after)
    is_rule, left, right = span.before.rstrip().endswith(("--", "->")), span.cell.left, span.cell.right
    # A dash that stands alone may be a sign, a separator or an empty column.
    if re.search(rf"\w:? {_SIGN} $", span.before) or (not span.before and left and re.fullmatch(_SIGN, left.text)):
        raise NoValue(AMBIGUOUS, f"The dash before {span.text!r} may be a minus sign.")
    if not span.after and right and re.fullmatch(rf"(?i)[cd]r\.?|{_SIGN}", right.text) and not right.right:
        return f"{span.text} {right.text}"
    return f"{before[0] if before and not is_rule else ''}{span.text}{after[0] if after else ''}"


def date_order_in(document: Document) -> str | None:
    """The order that its own dates show, as 25/03/2024 does, if they agree."""
    dates = re.findall(r"(?<![\d./-])([0-3]?\d)([-/.])([0-3]?\d)\2(?:19|20)\d\d\b", document.text)
    pairs = [(int(first), int(second)) for first, _, second in dates]
    orders = {
        "dmy" if first > second else "mdy" for first, second in pairs if min(first, second) <= 12 < max(first, second)
    }
    return orders.pop() if len(orders) == 1 else None


def amounts_in(cell: Cell) -> list[Span]:
    return [Span((_balanced(cell.part(*found.span())),)) for found in _AMOUNT.finditer(cell.text)]


def _balanced(part: Part) -> Part:
    opens, closes = part.text.startswith("("), part.text.endswith(")")
    return part if opens == closes else Part(part.cell, part.start + opens, part.stop - closes)


def _is_date(text: str) -> bool:
    try:
        return bool(read_date(text, None))
    except NoValue as problem:
        return problem.kind == AMBIGUOUS


def _spans(target: Target, cell: Cell) -> Iterator[Span]:
    item = target.field
    pattern = _PATTERNS.get("timestamp" if item.kind == "timestamp" else target.kind)
    if item.options:
        pattern = "(?i)" + "|".join(rf"(?<!\w){re.escape(name)}(?!\w)" for name in item.options if name)
    if target.kind == "amount":
        yield from amounts_in(cell)
    elif target.kind == "date":  # print that only looks like a date may overlap a real one
        yield from (Span((cell.part(*found.span(1)),)) for found in re.finditer(f"(?=({pattern}))", cell.text))
    elif pattern:
        for found in re.finditer(pattern, cell.text):
            if target.kind == "currency" and len(found[0]) > 1 and not is_currency(found[0]):
                continue
            yield Span((cell.part(*found.span()),))
            if target.kind == "code" and " " in found[0]:  # the spaces may be within it, or around it
                words = re.compile(r"\S*\d\S*").finditer(cell.text, *found.span())
                yield from (Span((cell.part(*word.span()),)) for word in words)
    else:
        yield from _texts(target, cell)


def _texts(target: Target, cell: Cell) -> Iterator[Span]:
    """A cell, or the rest of it after a caption, alone or with the lines below."""
    text = cell.text
    if len(cell.words) > 2 * _MOST_WORDS:
        return
    starts = {0, *(found.end() for mark in (r"[:\uff1a] *", _SEPARATOR) for found in re.finditer(mark, text))}
    gaps = [found.end() for found in re.finditer(" ", text)]
    if target.kind == "text":
        starts.update([at for at in gaps if target.specific <= set(concepts_in(text[:at]))][:2])
    if target.kind == "address" and (form := LEGAL_FORM.search(text)):
        starts.update([at for at in gaps if at > form.end()][:1])
    for start in sorted(at for at in starts if text[at : at + 1] not in "-\u2013|•·" or not at):
        parts, line = [cell.part(start)], cell
        while True:
            yield from (Span((*parts[:-1], last)) for last in _shortened(parts[-1]))
            below = line.below
            if not below or len(parts) == (3 if target.kind == "party" else _MOST_LINES):
                break
            if len(below.words) > _MOST_WORDS or has_caption(below.text):
                break
            parts.append((line := below).part())


def _shortened(part: Part) -> Iterator[Part]:
    """The part, and the part without a remark at its end, such as a registration number."""
    text = part.text
    remarks = [*_SEPARATOR.finditer(text), *re.finditer(r" ?[(\uff08][^(]*$| \S*\d{5}\S*$| \S+ ?:", text)]
    ends = {len(text), *(found.start() for found in remarks), *(found.end() for found in LEGAL_FORM.finditer(text))}
    kept = (text[:end].rstrip(" ,;") for end in sorted(ends, reverse=True))
    return (part._replace(stop=part.start + len(some)) for some in kept if letters_and_digits(some))


def has_caption(text: str) -> bool:
    """Whether the line begins another field, as "Tel: 123" does."""
    caption, colon, _ = text.replace("\uff1a", ":").partition(":")
    return bool(colon and len(caption.split()) <= 3 and CONCEPTS.intersection(concepts_in(caption)))
