"""What speaks for or against each candidate: its caption, its place, its form, and the arithmetic around it.

`WEIGHTS` turn that into a score with no labels. A score is a log-odds against the field being absent.
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from babel.numbers import is_currency

from sparkvlm.fields.candidates import Candidate, has_caption
from sparkvlm.fields.document import Cell, Document, Span
from sparkvlm.fields.targets import GENERIC, Target
from sparkvlm.fields.vocabulary import CONCEPTS, LEGAL_FORM, STREET, TAXES, concepts_in, folded, letters_and_digits

Features = dict[str, float]
WEIGHTS = {
    # Any field
    "candidate": -5,
    "caption": 8,
    "weak_caption": 4.5,
    "heading": -1.5,
    "rival_caption": -5,
    "wordy": -0.6,
    "illegible": -2,
    "unconverted": -1.5,
    "distinctive": 8.5,
    "others": -3,
    "invoice_caption": 1.5,
    "later": -0.7,
    # Amounts
    "final": 1.5,
    "whole": -2.5,
    "zero": -3,
    "negative": -1,
    "rate": -8,
    "mid_line": -2,
    "among_amounts": -2.5,
    "repeated": 1,
    "is_sum": 0.7,
    "paid_less_change": 4.5,
    "is_paid": 1.5,
    "superseded": -3,
    "in_summary": -3,
    "small": -3,
    "rounded": 10,
    "only_paid": 8,
    "in_column": -6,
    "in_item": -5.5,
    "part_of_sum": -8,
    # Dates and codes
    "other_date": -7,
    "with_clock": 1,
    "compact": -6,
    "glued": -1.5,
    "like_date": -6,
    "short": -2,
    "piece": -1.5,
    # Names and addresses
    "letterhead": 5.5,
    "legal_form": 3.5,
    "size": 1.5,
    "over_address": 2.5,
    "digits": -6,
    "keywords": -2.5,
    "more_lines": -2,
    "wrapped": 4,
    "remainder": -3,
    "remark": -2.5,
    "cut": -2,
    "tiny": -3,
    "like_address": -4,
    "street": 2,
    "postcode": 2.5,
    "starts_well": 2,
    "foreign_line": -6,
    "goes_on": -3,
    "began_earlier": -3.5,
    "after_postcode": -1.2,
    "leading_line": -2.5,
    "under_name": 1,
    "loose_line": -2,
    "is_caption": -8,
    "prose": -1.5,
}
_POSTCODE = re.compile(
    r"(?<![\w/.:+(-])(?:[A-Z]-)?(?:\d{4,6}|\d{2,4}-\d{3,4}|\d{3} \d\d|[A-Z]{1,2}\d\w? \d[A-Z]{2})(?![\d/)-])"
)
_NOT_ADDRESS = {"phone", "fax", "email", "website", "registration", "tax", "invoice", "date", "total", "iban", "paid"}
_OTHER_DATES = {"due", "delivery", "order", "expiry", "earlier"}
_TO_PAY = {"final", "due", "inclusive", "net"}
_SHAPED = ("email", "website", "iban", "currency", "option", "time")  # their form alone says what they are
_MOST_AMOUNTS = 60  # on a page, whose pairs are added up


def evidence_for(target: Target, candidates: Sequence[Candidate], document: Document) -> list[Features]:
    every = [dict(_of_caption(target, item.span)) for item in candidates]
    own = {"amount": _of_amount, "date": _of_date, "code": _of_code, "party": _of_party, "address": _of_address}
    for item, found in zip(candidates, every, strict=True):
        found.update(candidate=1, illegible=2 * (1 - item.span.legibility), unconverted=item.value is None)
        found.update(own.get(target.kind, _of_text)(target, item.span, document))
    if target.kind == "amount":
        _add_arithmetic(target, candidates, every, document)
    else:
        rows = sorted({item.span.cell.row for item, found in zip(candidates, every, strict=True) if score(found) > 0})
        for item, found in zip(candidates, every, strict=True):
            found["later"] = min(3, sum(row < item.span.cell.row - len(item.span.parts) for row in rows[:9]))
    return [{name: float(value) for name, value in found.items() if value} for found in every]


def score(features: Features) -> float:
    return sum(WEIGHTS[name] * value for name, value in features.items())


def wording_of(span: Span, document: Document) -> Features:
    """The words in and around the span, and its place. Only labels can give these a weight."""
    first, last = span.cell, span.parts[-1].cell
    texts = {
        "caption": span.caption,
        "above": first.above.text if first.above else "",
        "below": last.below.text if last.below else "",
        "before": " ".join(cell.text for cell in document.rows[first.row - 1]) if first.row else "",
        "next": " ".join(cell.text for row in document.rows[last.row + 1 : last.row + 2] for cell in row),
        "after": span.after,
        "first": span.parts[0].text,
        "last": span.parts[-1].text,
    }
    found = {}
    for place, text in texts.items():
        words = re.findall(r"[^\W\d_]+|\d+|[(%]", folded(text))[:12]
        found.update({f"{place}:{'0' * len(word) if word.isdigit() else word}": len(words) ** -0.5 for word in words})
    height = first.box.middle / first.page.frame.height
    places = f"height={int(8 * height)}", f"row={min(first.row, 8)}", f"lines={len(span.parts)}"
    whole = (
        f"caption={''.join(concepts_in(span.caption))[:40]}",
        f"text={re.sub('[0-9]', '0', letters_and_digits(span.text))}",
    )
    return {**found, **dict.fromkeys((*places, *whole), 1.0)}


def _of_caption(target: Target, span: Span) -> Iterator[tuple[str, float]]:
    beside, over = concepts_in(span.caption), concepts_in(span.heading)
    is_over = _match(target, over) > _match(target, beside) and not (
        CONCEPTS.intersection(beside) and ":" in span.caption
    )
    said = over if is_over else beside
    match, expected = _match(target, said), target.concepts | target.described | GENERIC
    if target.kind == "amount" and not target.specific:
        expected |= {"due", "item"} if "due" in said else {"item"} if "amount" in said else set()
        yield "final", bool(match and _TO_PAY.intersection(said))
    rivals = CONCEPTS.intersection(said) - expected - {"percent", "time", "seller", "balance", "unit"}
    rivals |= {"number", "date"}.intersection(said) - target.concepts - {target.kind.replace("code", "number")}
    rivals |= {"amount", "total"}.intersection(said) - target.concepts if target.kind == "code" else set()
    if not target.specific and target.kind == "code" and match:
        rivals -= {"tax"}  # a "tax invoice"
    if not target.specific and target.kind == "date" and not match:
        rivals = frozenset()  # the print beside a receipt's date is seldom its caption
    yield from {"caption": match == 2, "weak_caption": match == 1, "heading": is_over}.items()
    yield "rival_caption", bool(rivals) and target.kind not in ("option", "currency")
    yield "invoice_caption", bool(match and "invoice" in said and not target.specific)
    yield "wordy", min(8, max(0, sum(word not in CONCEPTS | expected for word in said) - 1)) * bool(match)
    yield "in_column", is_over and target.kind == "amount" and bool(span.cell.left and (span.cell.below or beside))
    # Another value stands between a code and its caption.
    is_parted = target.kind == "code" and not is_over and bool(re.search(r"\d\S*\W*$", span.caption))
    # A number in a sentence, such as "VAT is waived under section 4.12", has no caption.
    is_prose = target.kind in ("amount", "code") and ":" not in span.before and _lower_case_words(span.before) > 2
    yield "others", 2 * is_parted or (is_prose and sum(word not in CONCEPTS | expected for word in said) > 2)


def _match(target: Target, said: Sequence[str]) -> int:
    """2 if the caption names the field, 1 if it may, and otherwise 0."""
    words = set(said) | ({"tax"} if TAXES.intersection(said) and target.specific == {"tax"} else set())
    if target.specific:
        if target.specific <= words or (words - GENERIC and words <= target.described):
            return 2
        return int(target.specific == {"subtotal"} and "net" in words)
    if target.kind == "amount":
        is_total = "total" in words or "due" in words or {"amount"} < words & {"amount", "invoice", "final", "net"}
        return 2 if is_total else int("amount" in words)
    if target.kind == "code":
        return 2 if "invoice" in words else int("number" in words)
    if target.kind == "party":
        return 2 * ("seller" in words and not words & {"number", "registration"})
    return 2 * bool(words & ({"date"} if target.kind == "date" else target.concepts))


def _of_amount(target: Target, span: Span, document: Document) -> Features:
    is_rate = "%" in span.text
    return {
        "whole": not (target.field.is_integer or is_rate or re.search(r"\d[.,]\d|[$£¥\u20a0-\u20bf円元]", span.text)),
        "rate": is_rate
        != bool((target.concepts & {"percent", "price"} and "tax" in target.concepts) or "percent" in target.concepts),
        "mid_line": bool(re.search(r"\d|\w{4}", span.after)),
    }


def _add_arithmetic(
    target: Target, candidates: Sequence[Candidate], every: Sequence[Features], document: Document
) -> None:
    pages = defaultdict(list)
    for item, found in zip(candidates, every, strict=True):
        if item.value is not None and not item.is_text and not found["whole"] and not found["rate"]:
            pages[item.span.cell.page.number].append((item, found))
    for some in pages.values():
        counts, rows = Counter(item.value for item, _ in some), Counter(item.span.cell.row for item, _ in some)
        sums = {a + b for a, b in itertools.combinations([v for v in counts if v > 0][-_MOST_AMOUNTS:], 2)}
        paid, change = (
            {abs(item.value) for item, _ in some if name in concepts_in(item.span.caption)}
            for name in ("paid", "change")
        )
        for item, found in some:
            found["among_amounts"] = rows[item.span.cell.row] > 1 and bool(item.span.cell.right or item.span.after)
            if not target.specific:
                found.update(zero=not item.value, negative=item.value < 0, is_sum=item.value in sums)
                found["among_amounts"] = rows[item.span.cell.row] > 1
                found["repeated"] = math.log(min(counts[item.value], 3))
                found["paid_less_change"] = any(item.value + back in paid for back in change if back)
                found["is_paid"] = item.value in paid and not any(change)
    if target.specific <= {"subtotal"}:
        amounts = [pair for some in pages.values() for pair in some]
        if not target.specific:
            _set_aside_other_totals(amounts, wants_due="due" in target.concepts)
        _compare_totals(amounts, document)
    # A later total that cannot be converted is still the likelier one.
    pairs = list(zip(candidates, every, strict=True))
    unread = [item.span.cell.row for item, own in pairs if own["unconverted"] and own["caption"] and score(own) > 0]
    for item, found in pairs:
        found["superseded"] = found.get("superseded") or (bool(unread) and 0 < unread[-1] - item.span.cell.row < 4)


def _set_aside_other_totals(amounts: Sequence[tuple[Candidate, Features]], wants_due: bool) -> None:
    """After a plain total may come the total of something else, or what is due after a deposit or an old balance."""
    total: Candidate | None = None
    earlier, since, is_settled = list[Features](), list[Any](), False
    for item, found in amounts:
        said = set(concepts_in(item.span.caption or item.span.heading))
        is_total = found["caption"] and not found["rival_caption"] and not found["among_amounts"]
        if is_total and total and abs(item.value - total.value) >= 1:
            steps = (*since, sum(since), *(a + b for a, b in itertools.combinations(since[:_MOST_AMOUNTS], 2)))
            follows = abs(item.value - total.value) in map(abs, steps)
            if is_settled and follows and wants_due:
                for other in earlier:
                    other.update(rival_caption=True, others=2)
                found.update(zero=False)
            elif (is_settled and follows) or not (follows or said <= CONCEPTS or said & _TO_PAY):
                found["rival_caption"], is_total = True, False
        if is_total and said <= CONCEPTS:
            total, since, is_settled = item, [], False
        elif total and not is_total:
            since.append(item.value)
            is_settled |= bool(item.value and said & {"paid", "balance", "earlier"} and "discount" not in said)
        earlier += [found] * bool(is_total)


def _compare_totals(amounts: Sequence[tuple[Candidate, Features]], document: Document) -> None:
    """Of several totals, the one to pay comes after the tax and the rounding, and before a summary of the taxes."""
    summaries = [cell for cell in document.cells if "summary" in concepts_in(cell.text)]
    for item, found in amounts:
        cell = item.span.cell
        found["in_summary"] = any(other.page is cell.page and 0 < cell.row - other.row < 7 for other in summaries)
    roundings = [cell.row for cell in document.cells if "rounding" in concepts_in(cell.text)]
    totals: list[Candidate] = []
    for item, found in amounts:
        if not (found["in_summary"] or found["among_amounts"]):
            is_rounded = any(0 <= item.span.cell.row - row <= 1 for row in roundings)
            found["rounded"] = (
                is_rounded and "final" in found and any(0 < abs(item.value - total.value) < 1 for total in totals[-3:])
            )
            totals += [item] * bool(found["rounded"] or (found["caption"] and not found["rival_caption"]))
    largest = max((item.value for item in totals), default=0)
    last = next((item for item in reversed(totals) if 2 * item.value > largest), None)
    for item, found in amounts:
        found["small"] = 2 * abs(item.value) < largest
        found["only_paid"] = found.get("is_paid", False) and not totals
        if last and last.value != item.value and last.span.cell.row > item.span.cell.row:
            found["superseded"] = 1 if last.value > item.value - 1 else 0.5
    # Totals in two currencies are equally right, so neither is sure.
    if last and (code := _currency_of(last.span)):
        for item, found in amounts:
            if item in totals and _currency_of(item.span) not in (None, code):
                found.update(small=False, superseded=False)


def _currency_of(span: Span) -> str | None:
    return next(filter(is_currency, re.findall(r"\b[A-Z]{3}\b", f"{span.caption} {span.text} {span.after}")), None)


def _of_date(target: Target, span: Span, document: Document) -> Features:
    row = " ".join(cell.text for cell in document.rows[span.cell.row])
    said = concepts_in(re.split(r"\d", span.caption)[-1] or span.heading)
    has_clock, frame = bool(re.search(r"\d:\d\d", row)), span.cell.page.frame
    # A browser or a fax prints the day of printing in the margin of a sheet, which is less long than a till's roll.
    in_margin = abs(span.cell.box.middle / frame.height - 0.5) > 0.46 and frame.height < 1.5 * frame.width
    is_stamp = in_margin and has_clock and not (span.before or span.cell.left or span.cell.above)
    is_other = {"number", "time"}.isdisjoint(said) and not _OTHER_DATES.isdisjoint(said)
    return {
        "distinctive": not target.specific,
        "with_clock": has_clock and not target.specific,
        "other_date": not target.specific and (is_other or is_stamp),
        "compact": span.text.isdigit(),
        "glued": bool(re.search(r"[\w/-]$", span.before) or re.match(r"[\w/-]", span.after))
        and ":" not in span.after[:3],
    }


def _of_code(target: Target, span: Span, document: Document) -> Features:
    return {
        "like_date": bool(re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d\d){1,2}|\d{4}-\d\d-\d\d|\d+\.\d\d", span.text)),
        "short": max(0, 5 - len(span.text)) * (0.3 if "number" in concepts_in(span.caption or span.heading) else 1),
        "piece": bool(re.match(r" \d{2,4}(?![\w/:.-])", span.after))
        or not CONCEPTS.isdisjoint(concepts_in(span.text.rpartition(" ")[0])),
    }


def _of_text(target: Target, span: Span, document: Document) -> Features:
    if target.kind in (*_SHAPED, "phone"):
        is_plain = (target.kind in _SHAPED and target.specific <= {target.kind}) or target.kind == "option"
        return {"distinctive": is_plain}
    return {
        "more_lines": len(span.parts) - 1,
        "cut": bool(letters_and_digits(span.after)) and ":" not in span.after,
        "is_caption": _is_caption(span) or target.specific <= set(concepts_in(span.text)),
    }


def _is_caption(span: Span) -> bool:
    said = concepts_in(span.parts[0].text)
    return has_caption(span.text) or span.text.endswith(":") or bool(said and CONCEPTS.issuperset(said))


def _of_party(target: Target, span: Span, document: Document) -> Features:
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
        "prose": max(0, len(text.split()) - 7, _lower_case_words(text) - 2),
        "tiny": len(plain) < 5,
        "is_caption": _is_caption(span),
        "others": 2 * (is_seller and _is_under(span, "customer")),
    }


def _is_wrapped(line: str, following: str) -> bool:
    """Whether a firm's name runs on from one line to the next."""
    bare = letters_and_digits(LEGAL_FORM.sub("", re.sub(r"\(.*", "", following)))
    is_open = line.endswith("&") or line.count("(") > line.count(")")
    return is_open or bool(LEGAL_FORM.search(following) and len(bare) < 4 and not re.search(r"\d{3}", line))


def _of_address(target: Target, span: Span, document: Document) -> Features:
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
        "prose": min(8, max(0, _lower_case_words(span.text) - 4)),
        "loose_line": sum(gap > 1 for gap in gaps),
        "cut": is_cut and not _is_foreign(span.after),
        "others": 2 * (not party and (_is_under(span, "customer") or _is_under(span, "delivery"))),
    }


def _lower_case_words(text: str) -> int:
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
