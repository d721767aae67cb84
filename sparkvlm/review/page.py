"""Renders the review page as HTML. The templates escape every value."""

from __future__ import annotations

import heapq
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader

from sparkvlm.review.comparing import shown
from sparkvlm.review.entries import Entry, type_name
from sparkvlm.review.scores import Cut, Evaluation

PAGE_ROWS = 100
_LIKELIEST = 5
_CURVE_POINTS = 200


def table(entries: Sequence[Entry]) -> str:
    return _render("table.html", entries=entries)


def report(
    title: str,
    identity: str,
    entries: Sequence[Entry],
    total: int,
    failures: Mapping[str, int],
    evaluation: Evaluation | None,
) -> str:
    """`entries` may be the least confident few of `total` rows. The browser keeps corrections under `identity`."""
    return _render(
        "report.html",
        title=title,
        identity=identity,
        entries=entries,
        total=total,
        failures=Counter(failures).most_common(),
        labels=sorted(Counter(label for entry in entries for label in entry.labels).items()),
        problems=Counter(problem for entry in entries for problem in entry.problems).most_common(),
        evaluation=evaluation,
        page_rows=PAGE_ROWS,
        nonce=secrets.token_hex(8),
    )


def _likeliest(scores: Mapping[str, float]) -> list[tuple[str, float]]:
    return heapq.nlargest(_LIKELIEST, scores.items(), lambda pair: pair[1])


def _thinned(curve: Sequence[Cut]) -> list[Cut]:
    return list(curve[:: -(1 + len(curve) // _CURVE_POINTS)])[::-1]


def _render(name: str, **values: Any) -> str:
    loader = PackageLoader("sparkvlm.review", "templates")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(shown=shown, type_name=type_name, likeliest=_likeliest, thinned=_thinned)
    environment.filters.update(percent="{:.0%}".format, thousands="{:,}".format)
    return environment.get_template(name).render(values)
