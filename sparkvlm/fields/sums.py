"""Corrects the evidence for amounts by their whole row: a line item, one of several taxes, or net, tax and gross."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal

from sparkvlm.fields.candidates import Candidate
from sparkvlm.fields.document import Document, Span
from sparkvlm.fields.tables import item_rows
from sparkvlm.fields.targets import GENERIC, Target
from sparkvlm.fields.vocabulary import CONCEPTS, TAXES, concepts_in
from sparkvlm.fields.weights import Features, score
from sparkvlm.questions.reasons import AMBIGUOUS, NoValue

Pair = tuple[Candidate, Features]
_OF_A_CHARGE = {"percent", "price", "sales", "charge", "charges", "fee", "fees", "costs", "handling", "delivery"}
_ANY_TAX = TAXES | {"tax"}
_DOUBTS = ("heading", "in_column", "among_amounts", "rival_caption", "weak_caption", "wordy", "small", "superseded")
_RATE = re.compile(r"(\d{1,2}(?:[.,]\d+)?) ?%")
_ROUNDING = Decimal("0.02")


def read_by_rows(target: Target, pairs: Sequence[Pair], document: Document) -> list[Pair]:
    items, rows = item_rows(document), defaultdict[int, list[Pair]](list)
    subtotal = next((row[0].row for row in document.rows if concepts_in(row[0].text) == ("subtotal",)), -1)
    for item, found in pairs:
        row = item.span.cell.row
        if (
            found.get("caption")
            and _names_goods(target, item)
            and (row in items or (target.specific and row < subtotal))
        ):
            found["in_item"] = 1.0 if items.get(row) else 0.65
        elif row not in items and not item.is_text and not (found.get("rate") or "%" in item.span.text):
            rows[row] += [(item, found)] * bool(found.get("caption") or not found.get("whole"))
    if target.concepts & {"percent", "price", "due"}:
        return list(pairs)
    if target.specific in (set(), {"tax"}, {"subtotal"}):
        _choose_in_totals_row(target, rows, pairs)
    return _with_several_taxes(rows, pairs, document) if target.specific == {"tax"} else list(pairs)


def _names_goods(target: Target, item: Candidate) -> bool:
    """Whether its caption says more than the field's name, as "Tax return" does. Goods have no negative price."""
    others = set(concepts_in(item.span.caption)) - target.concepts - target.described - GENERIC - _OF_A_CHARGE - TAXES
    is_charge = "%" in item.span.caption or (not item.is_text and item.value < 0)
    return any(len(word) > 3 for word in others) and not is_charge and target.specific != {"subtotal"}


def _label(span: Span) -> set[str]:
    """What stands right before it, or else at the head of its column."""
    cell = span.cell.above
    if beside := concepts_in(re.split(r"\d[.,]\d+(?![\d ]*%)", span.caption)[-1]):
        return set(beside)
    while cell and not re.search(r"[^\W\d_]{3}", cell.text):
        cell = cell.above
    return set(concepts_in(cell.text)) if cell else set()


def _prefer(found: Features) -> None:
    for name in _DOUBTS:
        found.pop(name, None)
    found["caption"] = 1.0


def _choose_in_totals_row(target: Target, rows: Mapping[int, Sequence[Pair]], pairs: Sequence[Pair]) -> None:
    """Where a row's net and tax add up to its gross, a field takes its own, unless it is printed elsewhere."""
    splits = [(row, split) for row in rows.values() if 3 <= len(row) <= 6 and (split := _split(row))]
    for row, (net, tax, gross) in splits:
        said = set(concepts_in(row[0][0].span.caption))
        if "total" not in said and (len(splits) > 1 or said & CONCEPTS - {"net", "subtotal", "amount"}):
            continue
        wanted = gross if not target.specific else tax if "tax" in target.specific else net
        for pair in row:
            pair[1]["part_of_sum"] = float(pair is not wanted)
        at = wanted[0].span.cell.row
        if not any(item.span.cell.row != at and score(found) > 0 for item, found in pairs):
            _prefer(wanted[1])


def _split(row: Sequence[Pair]) -> tuple[Pair, Pair, Pair] | None:
    for net, tax, gross in itertools.permutations(row, 3):
        if (
            abs(tax[0].value) < abs(net[0].value) <= abs(gross[0].value)
            and net[0].value + tax[0].value == gross[0].value
        ):
            said = _label(tax[0].span)
            if said & _ANY_TAX or (not said & CONCEPTS and gross is row[-1]):
                return net, tax, gross
    return None


def _with_several_taxes(rows: Mapping[int, Sequence[Pair]], pairs: Sequence[Pair], document: Document) -> list[Pair]:
    """The tax is their printed total. With none it is ambiguous. A tax that is printed twice counts once."""
    taxes = list[tuple[Pair, Decimal | None, set[str]]]()
    for at, row in rows.items():
        rated = _RATE.search(" ".join(cell.text for cell in document.rows[at]))
        rate = Decimal(rated[1].replace(",", ".")) if rated else None
        shares = [
            pair
            for base, pair in itertools.permutations(row[:6], 2)
            if rate and any(abs(base[0].value * rate / of - pair[0].value) < _ROUNDING for of in (100, 100 + rate))
            if (_label(pair[0].span) | set(concepts_in(pair[0].span.caption))) & _ANY_TAX
        ]
        for pair in shares[:1] or [pair for pair in row if score(pair[1]) > 0 and _is_tax(pair)][-1:]:
            value, names = pair[0].value, TAXES & set(concepts_in(pair[0].span.caption))
            is_repeat = any(
                other[0].value == value
                and (own == names or not (own and names))
                and (its == rate or not (its and rate))
                for other, its, own in taxes
            )
            taxes += [(pair, rate, set(names))] * bool(value and not is_repeat)
    if len(taxes) < 2:
        return list(pairs)
    whole, parts = sum(pair[0].value for pair, _, _ in taxes), {pair[0].span.cell.row for pair, _, _ in taxes}
    totals = [pair for pair, _, _ in taxes if len(taxes) > 2 and abs(2 * pair[0].value - whole) < _ROUNDING]
    totals = totals or [pair for row in rows.values() for pair in row if pair[0].value == whole and _is_tax(pair)]
    totals = totals or [pair for pair, rate, names in taxes if not (rate or names) and "total" in _label(pair[0].span)]
    if len({item.value for item, _ in totals}) == 1:
        for item, found in pairs:
            found["part_of_sum"] = float(item.value != totals[0][0].value)
        _prefer(totals[0][1])
        return list(pairs)
    for (_, found), _, _ in taxes:
        _prefer(found)
    problem = NoValue(AMBIGUOUS, "Several taxes are printed, and no total of them.")
    return [
        (Candidate(item.span, None, problem) if item.span.cell.row in parts or score(found) > 0 else item, found)
        for item, found in pairs
    ]


def _is_tax(pair: Pair) -> bool:
    """A whole number may be a tax invoice's, or a registration, so its caption must say nothing else."""
    span, said = pair[0].span, _label(pair[0].span)
    is_plain = said <= _ANY_TAX | {"percent", "total", "amount"} and not re.search(r"[^\W\d_]|\d{8}", span.text)
    return bool(said & _ANY_TAX) and (is_plain or not pair[1].get("whole"))
