"""Fills a schema from one document: the likeliest value for each field that passes the checks, and its source."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sparkvlm.fields.candidates import Candidate, amounts_in, converted, date_order_in
from sparkvlm.fields.checks import Check
from sparkvlm.fields.document import Document
from sparkvlm.fields.learnt import Learnt
from sparkvlm.fields.ranker import Choice, Pool
from sparkvlm.fields.spelling import respelt
from sparkvlm.fields.tables import items_in
from sparkvlm.fields.targets import Target
from sparkvlm.questions.reasons import ABSENT, INVALID, UNREADABLE, NoValue
from sparkvlm.questions.values import Values

_FAILED_CHECK = 0.02  # the odds that a right reading fails a check
_MOST_READINGS = 2000  # of a document, that the checks are tried on
_SUMS_UP, _UNCONFIRMED, _NO_TABLE = 0.97, 0.6, 0.4  # confidences of line items
NOT_LOCATED = {"located": False, **dict.fromkeys(("page", "text", "left", "top", "right", "bottom"))}


@dataclass
class Extraction:
    values: Values
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)

    def put(self, path: str, candidate: Candidate | None, confidence: float) -> Any:
        """Record where the value is from, or why there is none, and return it."""
        self.values.confidence[path] = confidence
        with self.values.or_null(path):
            if candidate is None:
                raise NoValue(ABSENT, "The document's words show none.")
            self.values.text[path], self.sources[path] = candidate.span.text, candidate.span.source()
            if candidate.problem:
                raise candidate.problem
        return candidate and candidate.value

    def forget(self, name: str) -> None:
        values = self.values
        for details in (values.confidence, values.text, values.reason, self.sources):
            for path in [path for path in details if is_within(path, name)]:
                del details[path]


def is_within(path: str, name: str) -> bool:
    return path == name or path.startswith(f"{name}[")


@dataclass(frozen=True)
class Reading:
    """A document's candidates, which do not depend on what was learnt."""

    document: Document
    targets: Sequence[Target]
    given_order: str | None

    @cached_property
    def date_order(self) -> str | None:
        return self.given_order or date_order_in(self.document)

    @cached_property
    def pools(self) -> dict[str, Pool]:
        scalars = (target for target in self.targets if target.kind != "rows")
        return {target.name: Pool.of(target, self.document, self.date_order) for target in scalars}

    def extracted(self, checks: Sequence[Check], learnt: Learnt) -> Extraction:
        made = Extraction(Values(self.date_order))
        tables = {target.name: self._rows(target, made) for target in self.targets if target.kind == "rows"}
        ranked = {name: pool.ranked(learnt.weights.get(name)) for name, pool in self.pools.items()}
        for name, (candidate, probability) in _reconciled(ranked, tables, checks).items():
            candidate = candidate and respelt(candidate, learnt.spellings.get(name, ()))
            tables[name] = made.put(name, candidate, probability * (candidate.span.legibility if candidate else 1))
        values = made.values
        for name in (target.name for target in self.targets):
            values.value[name] = tables[name]
            if values.confidence[name]:
                values.confidence[name] = learnt.calibrated(name, values.confidence[name])
            if self.document.is_unread and tables[name] is None and name not in made.sources:
                with values.or_null(name):
                    raise NoValue(UNREADABLE, "A page has print that could not be read.")
        return made

    def _rows(self, target: Target, made: Extraction) -> list[dict[str, Any]] | None:
        name, fields = target.name, target.field.element.fields
        if not (items := items_in(target, self.document)):
            return made.put(name, None, _NO_TABLE)
        cells = [
            {f.name: converted(item[f.name], f, self.date_order) for f in fields if f.name in item} for item in items
        ]
        sure = _SUMS_UP if self._sums_up(target, cells) else _UNCONFIRMED
        rows = [
            {
                f.name: made.put(
                    f"{name}[{at}].{f.name}", cell := own.get(f.name), sure * (cell.span.legibility if cell else 1)
                )
                for f in fields
            }
            for at, own in enumerate(cells)
        ]
        made.values.confidence[name] = min(v for path, v in made.values.confidence.items() if is_within(path, name))
        rules = target.field.rules
        if rules.get("minItems", 0) <= len(rows) <= rules.get("maxItems", math.inf):
            return rows
        made.forget(name)
        with made.values.or_null(name):
            raise NoValue(INVALID, f"The table has {len(rows)} rows, which breaks the schema's minItems or maxItems.")
        return None

    def _sums_up(self, target: Target, cells: Sequence[Mapping[str, Candidate]]) -> bool:
        """Whether a column of amounts adds up to one that is printed below it, which shows that no row is missed."""
        last = max(cell.span.cell.row for cell in cells[-1].values())
        below = [span for row in self.document.rows[last + 1 :] for cell in row for span in amounts_in(cell)]
        for item in (item for item in target.field.element.fields if item.is_number and not item.is_integer):
            column = [own[item.name].value if item.name in own else None for own in cells]
            if None not in column and any(converted(span, item, None).value == sum(column) for span in below):  # type: ignore[arg-type]
                return True
        return False


def _reconciled(
    ranked: Mapping[str, Sequence[Choice]], tables: Mapping[str, Any], checks: Sequence[Check]
) -> dict[str, Choice]:
    """Each field's choice. Where a check names it, the likeliest few of each field are weighed together."""
    chosen = {name: choices[0] for name, choices in ranked.items()}
    if not (names := [name for name in ranked if any(name in check.names for check in checks)]):
        return chosen
    depth = max(1, min(5, int(_MOST_READINGS ** (1 / len(names)))))
    # A field is not dropped to satisfy a check.
    few = [[ranked[name][0], *(item for item in ranked[name][1:depth] if item.candidate)] for name in names]

    def weight(choices: Sequence[Choice]) -> float:
        values = {name: item.candidate and item.candidate.value for name, item in zip(names, choices, strict=True)}
        failed = sum(not check.passes({**tables, **values}) for check in checks)
        return math.prod(item.probability for item in choices) * _FAILED_CHECK**failed

    weighed = [(weight(choices), choices) for choices in itertools.product(*few)]
    whole, (_, best) = sum(share for share, _ in weighed), max(weighed, key=lambda pair: pair[0])
    for at, name in enumerate(names):
        share = sum(share for share, choices in weighed if choices[at] is best[at]) / (whole or 1)
        chosen[name] = Choice(best[at].candidate, min(1.0, share * sum(item.probability for item in few[at])))
    return chosen
