"""The evidence that some lines are a firm's name, or an address."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator

from sparkvlm.fields.candidates import has_caption
from sparkvlm.fields.document import Cell, Document, Span
from sparkvlm.fields.targets import Target
from sparkvlm.fields.vocabulary import CONCEPTS, LEGAL_FORM, STREET, concepts_in, letters_and_digits
from sparkvlm.fields.weights import Features

_POSTCODE = re.compile(
    r"(?<![\w/.:+(-])(?:[A-Z]-)?(?:\d{4,6}|\d{2,4}-\d{3,4}|\d{3} \d\d|[A-Z]{1,2}\d\w? \d[A-Z]{2})(?![\d/)-])"
)
_NOT_ADDRESS = {"phone", "fax", "email", "website", "registration", "tax", "invoice", "date", "total", "iban", "paid"}


def reads_as_caption(span: Span) -> bool:
    said = concepts_in(span.parts[0].text)
    return has_caption(span.text) or span.text.endswith(":") or bool(said and CONCEPTS.issuperset(said))


def of_party(target: Target, span: Span, document: Document) -> Features:
    text, lines, is_seller = span.text, [part.text for part in span.parts], not target.specific
    plain, has_form = letters_and_digits(text), bool(LEGAL_FORM.search(lines[-1]))
    below = itertools.islice(_downwards(span.parts[-1].cell), 2)
    keywords = CONCEPTS.intersection(concepts_in(LEGAL_FORM.sub("", text))) - {"seller", "item", "description"}
    rest = re.split(r"\S*\d", span.after)[0]
    return {
        "letterhead": is_seller / (1 + span.cell.row / 8),
        "legal_form": has_form * (1 if is_seller else 0.2),
        "size": is_seller * min(1.0, max(-1.0, math.log2(span.cell.height / document.usual_height))),
        "over_address": any(_address_signs(cell.text) for cell in below) * (1 if is_seller else 0.4),
        "digits": sum(map(str.isdigit, plain)) / max(1, len(plain)),
        "keywords": min(2, len(keywords)),
        "like_address": bool(_address_signs(text)) and not has_form,
        "more_lines": 1.5 * (len(lines) - 1),
        "wrapped": sum(itertools.starmap(_is_wrapped, itertools.pairwise(lines))),
        "remainder": bool(span.cell.above and not span.before and _is_wrapped(span.cell.above.text, lines[0])),
        "remark": bool(re.search(r"\d{4}.{0,4}$| [-\u2013|•·] ", text)),
        "cut": bool(re.search(r"[^\W\d_]{2}", rest) and not re.match(r" [-\u2013|•·] ", rest)),
        "prose": max(0, len(text.split()) - 7, lower_case_words(text) - 2),
        "tiny": len(plain) < 5,
        "is_caption": reads_as_caption(span),
        "others": 2 * (is_seller and _is_under(span, "customer")),
    }


def _is_wrapped(line: str, following: str) -> bool:
    """Whether a firm's name runs on from one line to the next."""
    bare = letters_and_digits(LEGAL_FORM.sub("", re.sub(r"\(.*", "", following)))
    is_open = line.endswith("&") or line.count("(") > line.count(")")
    return is_open or bool(LEGAL_FORM.search(following) and len(bare) < 4 and not re.search(r"\d{3}", line))


def of_address(target: Target, span: Span, document: Document) -> Features:
    lines, first, last = [part.text for part in span.parts], span.cell, span.parts[-1].cell
    party, is_cut = target.specific - {"address"}, bool(letters_and_digits(span.after))
    coded = [at for at, line in enumerate(lines) if _POSTCODE.search(line) and re.search(r"[^\W\d_]{2}", line)]
    gaps = [a.cell.box.gap_to(b.cell.box) / a.cell.height for a, b in itertools.pairwise(span.parts)]
    under = last.below.text if last.below and last.box.gap_to(last.below.box) < last.height and not is_cut else ":"
    is_open = not coded or last.text.endswith(",") or _address_signs(under) or re.fullmatch(r"[^\d(]{4,40}", under)
    over = first.above.text if first.above and not span.before else ":"
    return {
        "candidate": 1.8 if party else 0.9,
        "letterhead": 0 if party else 0.6 / (1 + first.row / 20),
        "caption": any(_is_under(span, name) for name in party) + 0.2 * ("address" in concepts_in(span.caption)),
        "street": bool(STREET.search(span.text)),
        "postcode": bool(coded),
        "starts_well": bool(STREET.search(lines[0]) or re.search(r"^\d.*[^\W\d]{3}|[^\W\d]{2}.*\d", lines[0])),
        "leading_line": next((at for at, line in enumerate(lines) if _address_signs(line)), 0),
        "foreign_line": sum(map(_is_foreign, lines)),
        "goes_on": bool(is_open) and not _is_foreign(under),
        "under_name": bool(LEGAL_FORM.search(span.before or over)),
        "began_earlier": bool(_address_signs(over)) and not _is_foreign(over),
        "after_postcode": len(lines) - 1 - coded[-1] if coded else 0,
        "more_lines": max(0, len(lines) - 2 - coded[-1]) if coded else 0,
        "prose": min(8, max(0, lower_case_words(span.text) - 4)),
        "loose_line": sum(gap > 1 for gap in gaps),
        "cut": is_cut and not _is_foreign(span.after),
        "others": 2 * (not party and (_is_under(span, "customer") or _is_under(span, "delivery"))),
    }


def lower_case_words(text: str) -> int:
    return sum(word.isalpha() and word.islower() for word in text.split())


def _address_signs(line: str) -> int:
    signs = (
        STREET.search(line),
        _POSTCODE.search(line) and re.search(r"[^\W\d_]{4}", line),
        re.search(r"\d.*,|^(?:[^\W\d]+ )?[^\W\d]{4,} \d{1,3}[a-zA-Z]?$", line),
    )
    return 0 if _NOT_ADDRESS.intersection(concepts_in(line)) else sum(map(bool, signs))


def _is_foreign(line: str) -> bool:
    """Whether it is no line of an address."""
    is_name = LEGAL_FORM.search(line) and not STREET.search(line) and not _POSTCODE.search(line)
    is_figure = re.search(
        r"\d{7}|\d{5,}-[A-Z]\b|\d\.\d\d(?: \w{1,3})?$|\d,\d\d$|\b\d\d? \w{3,9} 20\d\d\b|\d:\d\d|@|\d\d-\d{3,4} \d{4}",
        line,
    )
    is_caption = _NOT_ADDRESS.intersection(concepts_in(line)) or line.endswith(":")
    return bool(is_name or is_figure or is_caption or not letters_and_digits(line))


def _downwards(cell: Cell) -> Iterator[Cell]:
    while cell.below:
        yield (cell := cell.below)


def _is_under(span: Span, concept: str) -> bool:
    """Whether it is in a block with that heading, as an address is under "Bill to" and a name."""
    texts, cell = [span.caption], span.cell
    while cell.above and len(texts) < 4:
        cell = cell.above
        texts += [f"{cell.left.text} {cell.text}" if cell.left and cell.left.text.endswith(":") else cell.text]
    return any(concept in (said := concepts_in(text)) and "number" not in said for text in texts)
