"""The evidence that a page's amounts give about each other: sums, change, rounding, and which total comes last."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from babel.numbers import is_currency

from sparkvlm.fields.candidates import Candidate
from sparkvlm.fields.document import Document, Span
from sparkvlm.fields.targets import Target
from sparkvlm.fields.vocabulary import CONCEPTS, concepts_in
from sparkvlm.fields.weights import Features, score

TO_PAY = {"final", "due", "inclusive", "net"}
_MOST_AMOUNTS = 60  # on a page, whose pairs are added up


def add_arithmetic(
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
            elif (is_settled and follows) or not (follows or said <= CONCEPTS or said & TO_PAY):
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
