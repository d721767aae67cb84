"""Fills an array of structs from the rows of a table, whose header names the struct's fields."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from sparkvlm.fields.candidates import amounts_in
from sparkvlm.fields.document import Cell, Document, Part, Span
from sparkvlm.fields.targets import Target
from sparkvlm.fields.vocabulary import CONCEPTS, concepts_in
from sparkvlm.images.page_text import Box
from sparkvlm.questions.amounts import read_number
from sparkvlm.questions.reasons import NoValue

Item = dict[str, Span]
_GAP = 0.62  # in the print's heights; wider than a space, even in a fixed-width font
_WRAP = 0.7  # the most space above a description's next line
_CENT = Decimal("0.01")
_NUMERIC = {"quantity", "price", "amount", "total", "subtotal", "tax", "discount", "net", "final"}
_TEXTS = {"description", "item", "name"}
_SUMS = {"total", "subtotal", "tax", "due", "carried", "net", "rounding", "balance"}


@dataclass
class _Column:
    box: Box
    said: set[str]
    target: Target | None = None

    @property
    def is_numeric(self) -> bool:
        return bool(self.target.field.is_number if self.target else self.said & _NUMERIC)


def items_in(target: Target, document: Document) -> list[Item] | None:
    """None if no table has such a header. A table goes on over the pages until its total."""
    targets = [Target(item) for item in target.field.element.fields]
    items, columns, found = list[Item](), list[_Column](), False
    above, waiting = dict[str, Cell](), dict[str, list[Part]]()  # the last lines of the last item, and of loose text
    is_strict = False  # after a subtotal or a page break, where other print may look like a row
    running, has_several = Decimal(), False  # the items' sum, and whether the last had more than one number
    for row in document.rows:
        cells = [part for cell in row for part in cell.split(_GAP)]
        if header := _header(cells, targets, document):
            columns, found, is_strict, above, waiting = header, True, False, {}, {}
            continue
        if not columns:
            continue
        is_strict = is_strict or row[0].page is not document.rows[row[0].row - 1][0].page
        placed = _placed(cells, columns)
        numbers = {at: span for at, some in placed.items() if columns[at].is_numeric and (span := _number(some))}
        texts = {
            column.target.name: [cell.part() for cell in placed[at]]
            for at, column in enumerate(columns)
            if column.target and at in placed and not column.is_numeric
        }
        last = max(at for at, column in enumerate(columns) if column.is_numeric)
        value = _value(placed[last]) if last in numbers else None
        is_sum = (
            len(items) > 1 and numbers.keys() == {last} and has_several and value == running
        )  # whatever its caption
        if sums := _sums(cells, len(numbers)) or ({"subtotal"} if is_sum else set()):
            is_strict, above, waiting = True, {}, {}
            columns = [] if items and "total" in sums and not sums & {"subtotal", "carried"} else columns
        elif last in numbers and len(numbers) > (is_strict and sum(column.is_numeric for column in columns) > 1):
            own = {field.name: span for at, span in numbers.items() if (field := columns[at].target)}
            running, has_several = running + (value or 0), len(numbers) > 1
            items.append({**{name: Span(tuple(parts)) for name, parts in {**waiting, **texts}.items()}, **own})
            above, waiting = {name: parts[-1].cell for name, parts in texts.items()}, {}
        elif not numbers:
            wrapped = {name: parts for name, parts in texts.items() if name in above and _is_next(above[name], parts)}
            for name, parts in wrapped.items():
                items[-1][name] = Span((*items[-1][name].parts, *parts))
            above, waiting = {name: parts[-1].cell for name, parts in wrapped.items()}, texts
    return items if found else None


def _is_next(line: Cell, parts: Sequence[Part]) -> bool:
    return parts[0].cell.page is line.page and line.box.gap_to(parts[0].cell.box) < _WRAP * line.height


def _header(cells: Sequence[Cell], targets: Sequence[Target], document: Document) -> list[_Column]:
    if any(re.search(r"\d{3}|\d[.,]\d|:\s*\S", cell.text) or len(cell.words) > 6 for cell in cells):
        return []
    columns = [_Column(cell.box, set(concepts_in(cell.text))) for whole in cells for cell in _headings(whole)]
    priced = [column for column in columns if column.said & {"price", "subtotal", "net"}]
    if priced and not any(column.said & {"amount", "total"} for column in columns) and "unit" not in priced[-1].said:
        priced[-1].said.add("amount")  # the last price is the line's
    pairs = [(_fit(target, column.said), at, target) for target in targets for at, column in enumerate(columns)]
    taken = set[str]()
    for fit, at, target in sorted(pairs, key=lambda pair: (-pair[0], -pair[1] if pair[2].field.is_number else pair[1])):
        if fit > 0 and target.name not in taken and not columns[at].target:
            columns[at].target = target
            taken.add(target.name)
    multiplies = _infer(columns, [target for target in targets if target.name not in taken], cells[0].row, document)
    has_number = any(column.target and column.is_numeric for column in columns)
    is_known = sum(bool(column.target or column.said & CONCEPTS) for column in columns) >= max(2, len(columns) / 2)
    wants_text = any(not target.field.is_number for target in targets)
    has_text = any(column.target and not column.is_numeric for column in columns)
    is_summary = any("summary" in column.said for column in columns)
    return columns if has_number and (is_known or multiplies) and has_text == wants_text and not is_summary else []


def _infer(columns: Sequence[_Column], targets: Sequence[Target], header: int, document: Document) -> bool:
    """Name the columns whose headings are not known, by the first item: a quantity times a price is its amount."""
    if len(columns) < 3:
        return False
    for row in document.rows[header + 1 : header + 3]:
        placed = _placed([part for cell in row for part in cell.split(_GAP)], columns)
        values = {at: value for at, cells in sorted(placed.items()) if (value := _value(cells)) is not None}
        if len(values) < 3:
            continue
        *others, last = values
        pairs = itertools.permutations(others, 2)
        if found := [(a, b) for a, b in pairs if values[last] and abs(values[a] * values[b] - values[last]) <= _CENT]:
            count, price = max(found, key=lambda pair: (values[pair[0]].as_tuple().exponent, pair[1], -pair[0]))
            text = max(placed.keys() - values.keys(), key=lambda at: sum(len(c.text) for c in placed[at]), default=None)
            for at, said in (
                (count, {"quantity"}),
                (price, {"unit", "price"}),
                (last, {"amount"}),
                (text, {"description"}),
            ):
                target = max(targets, key=lambda item: _fit(item, said), default=None)
                if at is not None and not columns[at].target and target and _fit(target, said) > 0:
                    columns[at].target, targets = target, [item for item in targets if item is not target]
                if at is not None:
                    columns[at].said |= said
            return True
    return False


def _value(cells: Sequence[Cell]) -> Decimal | None:
    """The number, if the cells hold little else."""
    span = _number(cells)
    with contextlib.suppress(NoValue):
        return (
            read_number(span.text, None)
            if span and len(span.before + span.after) <= 5 and not span.before[-1:].isalpha()
            else None
        )
    return None


def _headings(cell: Cell) -> Iterator[Cell]:
    """Headings may be closer than cells. Narrow paper leaves only a space after one such as "Qty"."""
    gaps = [other.box.left - one.box.right for one, other in itertools.pairwise(cell.words)]
    is_whole = [concepts_in(word.text) == ("quantity",) for word in cell.words]
    is_whole[0] |= concepts_in(cell.text)[:3] in (("tax", "price", "inclusive"), ("tax", "price", "subtotal"))
    ends = [at + 1 for at, gap in enumerate(gaps) if is_whole[at] or gap > max(1.5 * min(gaps), 0.3 * cell.height)]
    for start, stop in itertools.pairwise([0, *ends, len(cell.words)]):
        yield Cell(cell.page, cell.words[start:stop], cell.row)


def _fit(target: Target, said: set[str]) -> float:
    """How well a heading names a field. It is 0 or less if it does not."""
    wanted, said = _as_column(set(target.concepts), target.field.is_number), _as_column(said, target.field.is_number)
    if wanted & _TEXTS and not target.field.is_number and not wanted & {"code", "number"}:
        return 0 if said & {"code", "number", *_NUMERIC} else 2 * bool(said & {"description", "name"}) or "item" in said
    if said - CONCEPTS and said <= target.described:
        return 3
    needed = wanted & {"tax", "discount", "quantity"}
    rivals = said & {"tax", "discount", "quantity", "percent", "position"} - wanted
    return 0 if not needed <= said else len(wanted & said) - 0.1 * len(said & CONCEPTS - wanted) - len(rivals)


def _as_column(said: set[str], is_number: bool) -> set[str]:
    if said & {"total", "amount"} or said == {"subtotal"}:
        said = said - {"total", "position", "item"} | {"amount"}
    if is_number and said == {"unit"}:
        return {"quantity"}
    if "tax" in said and "price" in said:  # a tax's rate
        return said - {"price"} | {"percent"}
    return said - {"number"} | {"code"} if said >= {"item", "number"} else said


def _placed(cells: Sequence[Cell], columns: Sequence[_Column]) -> dict[int, list[Cell]]:
    """Each cell goes to the column that it overlaps most, or is nearest to."""

    def nearest(cell: Cell) -> int:
        shared = [min(cell.box.right, item.box.right) - max(cell.box.left, item.box.left) for item in columns]
        if (
            len(re.findall(r"[^\W\d_]", cell.text)) > 6 and not cell.text[0].isdigit()
        ):  # long text may run under a number's heading
            shared = [length - 1e6 * item.is_numeric for length, item in zip(shared, columns, strict=True)]
        return shared.index(max(shared))

    placed = defaultdict(list)
    for cell in cells:
        first = Cell(cell.page, cell.words[:1], cell.row)
        is_count = len(cell.words) > 1 and first.text.isdigit() and "quantity" in columns[nearest(first)].said
        rest = Cell(cell.page, cell.words[1:], cell.row)
        for part in [first, rest] if is_count and not columns[nearest(rest)].is_numeric else [cell]:
            placed[nearest(part)].append(part)
    return placed


def _number(cells: Sequence[Cell]) -> Span | None:
    """A sign or a currency may stand apart from its digits."""
    words = [word for cell in cells for word in cell.words]
    return next(iter(amounts_in(Cell(cells[0].page, words, cells[0].row))), None)


def _sums(cells: Sequence[Cell], numbers: int) -> set[str]:
    """The caption's concepts, if the row is a total and not an item that is called, say, "Total Care"."""
    for cell in cells:
        said = (
            concepts_in(re.sub(r"\b[A-Z]{3}$", "", cell.text) or cell.text)
            if len(cell.words) > 1
            else concepts_in(cell.text)
        )
        others = [word for word in said if word not in CONCEPTS]
        if _SUMS.intersection(said) and len(others) <= (2 if numbers == 1 else 0):
            return set(concepts_in(cell.text))
        if others and len("".join(others)) > 3:
            break
    return set()
