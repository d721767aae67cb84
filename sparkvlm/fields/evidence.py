"""What speaks for or against each candidate: its caption, its place and its form."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from sparkvlm.fields.arithmetic import TO_PAY, add_arithmetic
from sparkvlm.fields.candidates import Candidate
from sparkvlm.fields.document import Document, Span
from sparkvlm.fields.parties import lower_case_words, of_address, of_party, reads_as_caption
from sparkvlm.fields.targets import GENERIC, Target
from sparkvlm.fields.vocabulary import CONCEPTS, TAXES, concepts_in, folded, letters_and_digits
from sparkvlm.fields.weights import Features, score

_OTHER_DATES = {"due", "delivery", "order", "expiry", "earlier"}
_SHAPED = ("email", "website", "iban", "currency", "option", "time")  # their form alone says what they are


def evidence_for(target: Target, candidates: Sequence[Candidate], document: Document) -> list[Features]:
    every = [dict(_of_caption(target, item.span)) for item in candidates]
    own = {"amount": _of_amount, "date": _of_date, "code": _of_code, "party": of_party, "address": of_address}
    for item, found in zip(candidates, every, strict=True):
        found.update(candidate=1, illegible=2 * (1 - item.span.legibility), unconverted=item.value is None)
        found.update(own.get(target.kind, _of_text)(target, item.span, document))
    if target.kind == "amount":
        add_arithmetic(target, candidates, every, document)
    else:
        rows = sorted({item.span.cell.row for item, found in zip(candidates, every, strict=True) if score(found) > 0})
        for item, found in zip(candidates, every, strict=True):
            found["later"] = min(3, sum(row < item.span.cell.row - len(item.span.parts) for row in rows[:9]))
    return [{name: float(value) for name, value in found.items() if value} for found in every]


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
        yield "final", bool(match and TO_PAY.intersection(said))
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
    is_prose = target.kind in ("amount", "code") and ":" not in span.before and lower_case_words(span.before) > 2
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
        "is_caption": reads_as_caption(span) or target.specific <= set(concepts_in(span.text)),
    }
