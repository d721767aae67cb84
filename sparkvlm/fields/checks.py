"""Conditions over a document's fields, such as `sum(items.amount) == total`.

They are users' text. Python's parser reads them, and this module works them out; nothing is executed.
"""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sparkvlm.questions.field import Field

Formula = Callable[[Mapping[str, Any]], Any]
_LONGEST = 500
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_OF_COLUMNS: dict[str, Callable[[list[Any]], Any]] = {"sum": sum, "min": min, "max": max}
_HELP = (
    "A check has fields, numbers, quoted text, + - * /, comparisons, and, or, not, `is None`, "
    "sum, min, max, abs and len"
)


@dataclass(frozen=True)
class _Term:
    kind: str  # "number", "text" (which a date is, in ISO form), "truth" or "rows"
    work: Formula
    is_column: bool = False  # whether it has a value for each line item


class Check:
    def __init__(self, text: str, root: Field) -> None:
        """Raises ValueError if it is no condition over those fields."""
        self.text, self._fields, self.names = text, {item.name: item for item in root.fields}, set[str]()
        try:
            if len(text) > _LONGEST:
                raise ValueError(f"it is longer than {_LONGEST} characters")
            self._work = self._typed(ast.parse(text.strip(), mode="eval").body, "truth").work
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(f"The check {text!r} cannot be read. Write == for equality. {_HELP}.") from None
        except ValueError as error:
            raise ValueError(f"The check {text!r} cannot be used: {error}.") from None

    def passes(self, values: Mapping[str, Any]) -> bool:
        """It fails if it needs a value that is null, since nothing then shows that it holds."""
        try:
            return bool(self._work(values))
        except (TypeError, ValueError, ArithmeticError):
            return False

    def _typed(self, node: ast.expr, *kinds: str) -> _Term:
        if (term := self._term(node)).kind not in kinds:
            wanted = {"truth": "a condition", "number": "a number", "text": "text or a date", "rows": "an array"}
            raise ValueError(f"`{ast.unparse(node)}` is not {wanted[kinds[0]]}")
        return term

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value=str() as text):
                return _Term("text", lambda _: text)
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return _Term("number", lambda _: Decimal(str(number)))
            case ast.Name(id=name):
                self.names.add(name)
                return _Term(_kind_of(name, self._fields), operator.itemgetter(name))
            case ast.Attribute(value=ast.Name(id=name) as table, attr=column):
                rows = self._typed(table, "rows").work
                kind = _kind_of(column, {item.name: item for item in self._fields[name].element.fields})
                return _Term(kind, lambda values: [row[column] for row in rows(values)], True)
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                truth = self._typed(inner, "truth").work
                return _Term("truth", lambda values: not truth(values))
            case ast.UnaryOp(op=ast.USub(), operand=inner):
                return _each("number", operator.neg, self._typed(inner, "number"))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ARITHMETIC:
                return _each(
                    "number", _ARITHMETIC[type(sign)], self._typed(left, "number"), self._typed(right, "number")
                )
            case ast.BoolOp(op=word, values=parts):
                join, truths = any if isinstance(word, ast.Or) else all, [self._typed(p, "truth").work for p in parts]
                return _Term("truth", lambda values: join(truth(values) for truth in truths))
            case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as word], comparators=[ast.Constant(value=None)]):
                term, wanted = self._term(left), isinstance(word, ast.Is)
                return _Term(
                    "truth", lambda values: all((v is None) == wanted for v in _listed(term, term.work(values)))
                )
            case ast.Compare(left=left, ops=signs, comparators=rest) if all(type(s) in _COMPARISONS for s in signs):
                first = self._typed(left, "number", "text")
                pairs = itertools.pairwise([first, *(self._typed(item, first.kind) for item in rest)])
                tests = [_each("truth", _COMPARISONS[type(s)], *pair) for s, pair in zip(signs, pairs, strict=True)]
                return _Term("truth", lambda values: all(all(_listed(test, test.work(values))) for test in tests))
            case ast.Call(func=ast.Name(id="abs"), args=[inner], keywords=[]):
                return _each("number", abs, self._typed(inner, "number"))
            case ast.Call(func=ast.Name(id="len"), args=[inner], keywords=[]):
                term = self._typed(inner, "rows", "text")
                return _each("number", lambda value: Decimal(len(value)), term)
            case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]) if name in _OF_COLUMNS:
                if not (numbers := self._typed(inner, "number")).is_column:
                    raise ValueError(f"{name} takes a column of line items, as in {name}(items.amount)")
                return _Term("number", lambda values: _OF_COLUMNS[name](numbers.work(values)))
        raise ValueError(f"it has `{ast.unparse(node)}`. {_HELP}")


def _kind_of(name: str, fields: Mapping[str, Field]) -> str:
    if name not in fields:
        raise ValueError(f"{name!r} is none of the fields {', '.join(fields)}")
    return "rows" if fields[name].shape == "array" else "number" if fields[name].is_number else "text"


def _listed(term: _Term, value: Any) -> list[Any]:
    return value if term.is_column else [value]


def _each(kind: str, function: Callable[..., Any], *terms: _Term) -> _Term:
    """The function of the terms, or of each line item's if one is a column."""
    is_column = any(term.is_column for term in terms)

    def applied(*given: Any) -> Any:
        if any(value is None for value in given):
            raise ValueError("null")
        return function(*(Decimal(value) if isinstance(value, int) else value for value in given))

    def work(values: Mapping[str, Any]) -> Any:
        if not is_column:
            return applied(*(term.work(values) for term in terms))
        columns = [term.work(values) for term in terms if term.is_column]
        given = (term.work(values) if term.is_column else [term.work(values)] * len(columns[0]) for term in terms)
        return list(itertools.starmap(applied, zip(*given, strict=True)))

    return _Term(kind, work, is_column)
