"""Fills an array of structs from the rows of a table, whose header names the struct's fields."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from sparkvlm.fields.candidates import amounts_in
from sparkvlm.fields.document import Cell, Document, Part, Span
from sparkvlm.fields.targets import Target
from sparkvlm.fields.vocabulary import CONCEPTS, concepts_in
from sparkvlm.images.page_text import Box
from sparkvlm.questions.amounts import read_number
from sparkvlm.questions.field import Field
from sparkvlm.questions.reasons import NoValue

Item = dict[str, Span]
_GAP = 0.62  # in the print's heights; wider than a space, even in a fixed-width font
_WRAP = 0.7  # the most space above a description's next line
_TIGHT = 0.35  # and between the lines of one block
_WORD = re.compile(r"[^\W\d_]{4}")
_NO_AMOUNT = re.compile(
    r"(?i)(?:\W |[a-z]{3} )?(?:[-\u2010-\u2015\u2212]{1,2}|n/[ac]|nil|free|gratis|incl\w*\.?)(?: \W)?"
)
_CENT = Decimal("0.01")
_NUMERIC = {"quantity", "price", "amount", "total", "subtotal", "tax", "discount", "net", "final"}
_TEXTS = {"description", "item", "name"}
_SUMS = {"total", "subtotal", "tax", "due", "carried", "net", "rounding", "balance"}
_ANY_ITEMS = [
    Target(Field(name, {}, kind))
    for name, kind in (("description", "string"), ("quantity", "double"), ("amount", "double"))
]


@dataclass
class _Column:
    box: Box
    said: set[str]
    target: Target | None = None

    @property
    def is_numeric(self) -> bool:
        return bool(self.target.field.is_number if self.target else self.said & _NUMERIC)


@dataclass
class _Line:
    item: Item
    amount: Decimal
    place: Cell  # of its last number
    is_sure: bool  # or else it counts only if a later sum includes it
    caption: frozenset[str] = frozenset()  # if it may be a sum, as "Total care plan" may


def item_rows(document: Document) -> dict[int, bool]:
    """The rows that hold line items, whatever the schema. Each is true if it could not be a charge under the items."""
    rows = dict[int, bool]()
    for lines in _tables(_ANY_ITEMS, document):
        sure = [line for line in lines if line.is_sure]
        rows.update({line.place.row: line is not sure[-1] or "quantity" in line.item for line in sure})
    return rows


def items_in(target: Target, document: Document) -> list[Item] | None:
    """None if no table has such a header. One that repeats an earlier page's, as a second copy does, is left out."""
    targets = [Target(item) for item in target.field.element.fields]
    tables, first_pages = list(_tables(targets, document)), dict[str, int]()
    items = list[Item]()
    for table in filter(None, ([line.item for line in lines if line.is_sure and line.item] for lines in tables)):
        page = next(iter(table[0].values())).cell.page.number
        text = repr([[span.text for span in item.values()] for item in table])
        items += table if first_pages.setdefault(text, page) == page else []
    return items if tables else None


def _tables(targets: Sequence[Target], document: Document) -> Iterator[list[_Line]]:
    """A table goes on over the pages until its total, and beyond if that proves to be a page's or a section's."""
    lines, columns = list[_Line](), list[_Column]()
    above, waiting = dict[str, Cell](), dict[str, list[Part]]()  # the last lines of the last item, and of loose text
    is_strict = False  # after a subtotal or a page break, where other print may look like a row
    is_summed = is_closed = False  # whether a sum has followed the last item on this page, and whether a total has
    prose = defaultdict[str, list[Part]](list)  # the lines of each column of text
    running, has_several = Decimal(), False  # the sure lines' sum, and whether the last had more than one number
    added, is_doubted = Decimal(), False  # the taxes since the last line, and whether that line may be a sum
    for row in document.rows:
        cells = [part for cell in row for part in cell.split(_GAP)]
        if header := _header(cells, targets, document):
            if is_closed:
                yield _centred(lines, prose)
                lines, prose, running = [], defaultdict(list), Decimal()
            columns, is_strict, is_summed, is_closed, above, waiting = header, False, False, False, {}, {}
            is_doubted = False
            continue
        if not columns:
            continue
        if row[0].page is not document.rows[row[0].row - 1][0].page:
            is_strict, is_summed = True, is_closed
        if _is_page_counter(row, document):
            continue
        placed = _placed(cells, columns)
        numbers = {at: span for at, some in placed.items() if columns[at].is_numeric and (span := _number(some))}
        texts = {
            column.target.name: [cell.part() for cell in placed[at]]
            for at, column in enumerate(columns)
            if column.target and at in placed and not column.is_numeric
        }
        last = max(at for at, column in enumerate(columns) if column.is_numeric)
        value = _value(placed[last]) if last in numbers else None
        sums = _sums(cells, len(numbers))
        if texts and last in placed and last not in numbers and (numbers or _is_named(cells[0])):
            mark = Span(tuple(cell.part() for cell in placed[last]))
            numbers |= {last: mark} if _NO_AMOUNT.fullmatch(mark.text) and _is_worded(texts) else {}
        own = {field.name: span for at, span in numbers.items() if (field := columns[at].target)}
        item = {**{name: Span(tuple(parts)) for name, parts in {**waiting, **texts}.items()}, **own}
        if not lines and sums - CONCEPTS and sums & CONCEPTS == {"tax"}:  # such as "Tax return"; no tax comes first
            sums = set()
        is_sum = len(lines) > 1 and numbers.keys() == {last} and has_several and value == running
        is_sum |= bool(lines and numbers and (above or not waiting) and _is_indented(cells[0], lines[-1], columns))
        if is_sum and not sums:
            sums = {"subtotal"}  # whatever its caption
        for name, parts in () if sums else texts.items():
            prose[name] += parts
        if sums:
            if value and (included := _included(lines, value, added, sums)):
                for line in included:
                    line.is_sure = True
                running = sum((line.amount for line in included), Decimal())
            so_far = list(itertools.accumulate(line.amount for line in reversed(lines)))
            is_doubted = bool(value and texts and not (is_summed and is_closed) and _is_named(cells[0]))
            is_doubted &= not is_sum and value != running and value not in so_far and "percent" not in sums
            if is_doubted:
                lines.append(_Line(item, value or Decimal(), placed[last][0], False, frozenset(sums)))
            elif "tax" in sums:
                added += value or 0
            is_strict, is_summed, above, waiting = True, is_summed or not is_doubted, {}, {}
            is_closed |= bool(lines and "total" in sums and not sums & {"subtotal", "carried"})
        elif last in numbers:
            is_full = len(numbers) > (is_strict and sum(column.is_numeric for column in columns) > 1)
            is_full &= len(cells) > 1 or bool(texts or waiting) or any("quantity" in columns[at].said for at in numbers)
            if is_doubted and not is_summed and len(numbers) > 1 and texts and _is_named(cells[0]):
                lines[-1].is_sure, is_closed, running = True, False, running + lines[-1].amount  # the items go on
            is_doubted, added = False, Decimal()
            if (is_sure := is_full and not is_closed) or (texts and (is_full or not is_summed)):
                lines.append(_Line(item, value or Decimal(), placed[last][0], is_sure))
                above, waiting = {name: parts[-1].cell for name, parts in texts.items()}, {}
            if is_sure:
                running, has_several = running + (value or 0), len(numbers) > 1
        elif not numbers:
            wrapped = {name: parts for name, parts in texts.items() if name in above and _is_next(above[name], parts)}
            for name, parts in wrapped.items():
                lines[-1].item[name] = Span((*lines[-1].item[name].parts, *parts))
            above, waiting = {name: parts[-1].cell for name, parts in wrapped.items()}, texts
    if columns:
        yield _centred(lines, prose)


def _included(lines: Sequence[_Line], value: Decimal, added: Decimal, sums: set[str]) -> list[_Line]:
    """The lines that a sum adds up, with or without the taxes. A last "City tax" is in the total, but no item."""
    plain = [line for line in lines if line.is_sure or not line.caption]
    if value == sum(line.amount for line in lines if line.is_sure):
        return []
    for some in plain, list(lines):
        if sum(line.amount for line in some) in {value, value - added} - {0}:
            while some and "total" not in some[-1].caption and some[-1].caption and "subtotal" not in sums:
                some.pop()
            return some
    return []


def _is_named(cell: Cell) -> bool:
    """Whether it has a word that no caption has."""
    return any(len(word) > 2 and word not in CONCEPTS for word in concepts_in(re.sub(r"\b[A-Z]{3}$", "", cell.text)))


def _is_worded(texts: Mapping[str, Sequence[Part]]) -> bool:
    return any(char.isalnum() for parts in texts.values() for part in parts for char in part.text)


def _centred(lines: list[_Line], prose: Mapping[str, Sequence[Part]]) -> list[_Line]:
    """A line whose numbers stand at the middle of a block of text, as in an HTML table, takes the whole block."""
    by_row = {line.place.row: line for line in lines}
    for name, parts in prose.items():
        ends = [at for at in range(1, len(parts)) if not _is_next(parts[at - 1].cell, [parts[at]], _TIGHT)]
        for start, stop in itertools.pairwise([0, *ends, len(parts)]):
            first, last = parts[start].cell, parts[stop - 1].cell
            own = [by_row[row] for row in range(first.row, last.row + 1) if row in by_row]
            middle = (first.box.top + last.box.bottom) / 2
            if (
                len(own) == 1
                and first.row < own[0].place.row
                and abs(own[0].place.box.middle - middle) < first.height / 4
            ):
                own[0].item[name] = Span(tuple(parts[start:stop]))
    return lines


def _is_page_counter(row: Sequence[Cell], document: Document) -> bool:
    """Whether it is a page's first or last row, and ends as "2 / 3" or "Page 2 of 3" does."""
    page, at = row[0].page, row[0].row
    is_inside = 0 < at < len(document.rows) - 1 and document.rows[at - 1][0].page is document.rows[at + 1][0].page
    return not is_inside and bool(re.search(rf"(?<!\S){page.number}(?: ?/ ?| [a-z]{{1,3}} )\d{{1,3}}$", row[-1].text))


def _is_indented(first: Cell, line: _Line, columns: Sequence[_Column]) -> bool:
    """Whether a row begins with a caption among the numbers' columns, as a discount or a tax under the items does."""
    names = [column.target.name for column in columns if column.target and not column.is_numeric]
    ends = [line.item[name].cell.box.right for name in names if name in line.item]
    start = next((item.box.left for item in columns if item.is_numeric and ends and item.box.left > min(ends)), None)
    return (
        start is not None and first.box.right > start and first.box.left > min(ends) and bool(_WORD.match(first.text))
    )


def _is_next(line: Cell, parts: Sequence[Part], gap: float = _WRAP) -> bool:
    return parts[0].cell.page is line.page and line.box.gap_to(parts[0].cell.box) < gap * line.height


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

    def parted(cell: Cell) -> Iterator[tuple[int, Cell]]:
        """Numbers of two columns may be only a space apart, and "2 100.00" then looks like one number."""
        others = {nearest(other): other for other in cells if not set(other.words) & set(cell.words)}
        for at in range(1, len(cell.words)):
            one, rest = Cell(cell.page, cell.words[:at], cell.row), Cell(cell.page, cell.words[at:], cell.row)
            count, price = _value([one]), _value([Cell(cell.page, rest.words[:2], cell.row)])
            if count is None or not amounts_in(rest) or _WORD.search(cell.text):
                continue
            left, right = nearest(one), nearest(Cell(cell.page, rest.words[:1], cell.row))
            amounts = [value for place, other in others.items() if place > right and (value := _value([other]))]
            multiplies = price is not None and any(abs(count * price - value) <= _CENT for value in amounts)
            if multiplies and left == right:
                left, right = (left, left + 1) if "quantity" in columns[left].said else (left - 1, left)
            if not 0 <= left < right or not (columns[left].is_numeric and columns[right].is_numeric):
                continue
            is_count = "quantity" in columns[left].said and one.box.is_stacked_with(columns[left].box)
            has_two = len(amounts_in(cell)) > 1 and not cell.text.replace(" ", "").isdigit()  # OCR may lose a point
            is_apart = multiplies or has_two or (is_count and _value([cell]) not in amounts)
            is_grouped = re.search(r"(?<![\d.,])\d{1,3}$", one.text) and re.match(r"\d{3}(?!\d)", rest.text)
            if is_apart and not {left, right} & others.keys() and (multiplies or is_count or not is_grouped):
                yield left, one
                yield from ((max(place, right), part) for place, part in parted(rest))
                return
        yield nearest(cell), cell

    placed = defaultdict(list)
    for cell in cells:
        first = Cell(cell.page, cell.words[:1], cell.row)
        is_count = len(cell.words) > 1 and first.text.isdigit() and "quantity" in columns[nearest(first)].said
        rest = Cell(cell.page, cell.words[1:], cell.row)
        for part in [first, rest] if is_count and not columns[nearest(rest)].is_numeric else [cell]:
            for at, piece in parted(part):
                placed[at].append(piece)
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
