"""Renders entries. Every value passes through the template's escaping."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader

from sparkvlm.review.entries import Entry

PAGE_ROWS = 100


def table(entries: Sequence[Entry]) -> str:
    return _render("table.html", entries=entries)


def report(title: str, entries: Sequence[Entry], total: int, failures: dict[str, int]) -> str:
    """`entries` may be the least confident few of `total` rows."""
    failed = defaultdict(list)
    for entry in entries:
        if entry.error:
            failed[entry.error_kind].append(entry)
    groups = [(kind, count, failed[kind]) for kind, count in sorted(failures.items(), key=lambda pair: -pair[1])]
    answered = [entry for entry in entries if not entry.error]
    counts = {"total": total, "failed": sum(failures.values()), "page_rows": PAGE_ROWS}
    return _render("report.html", title=title, answered=answered, groups=groups, nonce=secrets.token_hex(8), **counts)


def _render(name: str, **values: Any) -> str:
    loader = PackageLoader("sparkvlm.review", "templates")
    return (
        Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        .get_template(name)
        .render(values)
    )
