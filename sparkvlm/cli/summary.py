"""What a finished run says about itself and its output."""

from __future__ import annotations

import heapq
import json
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from sparkvlm.cli.output import OutputPath, sort_key
from sparkvlm.jobs import storage
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.stats import JobStats

SHOWN = 5


def summarise(plan: Plan, output: OutputPath, stats: JobStats) -> None:
    kinds, reasons = Counter[str | None](), Counter[str]()

    def counted() -> Iterator[dict[str, Any]]:
        for batch in output.results():
            kinds.update(batch["error_kind"].to_pylist())
            reasons.update(batch["finish_reason"].to_pylist())
            yield from storage.rows_of(batch)

    first, total = heapq.nsmallest(SHOWN, counted(), sort_key), kinds.total()
    del kinds[None]
    say(_totals(stats))
    say(f"Wrote {total} row(s) to {output.path}:", *(_line(plan, row) for row in first))
    if reasons["length"]:
        say(f"{reasons['length']} answer(s) were cut short by --max-new-tokens. Raise it, with --redo cut_off.")
    if kinds:
        say(f"{kinds.total()} failed:", *(f"{kind}: {count}" for kind, count in kinds.most_common()))
    if kinds.total() == total:
        raise click.ClickException("Every row failed. The `error` column says why.")


def _totals(stats: JobStats) -> str:
    text = f"{stats.rows} row(s) in {stats.seconds:.0f} s"
    if stats.steady_rows_per_second:
        text += f" ({stats.startup_seconds:.0f} s to start, then {stats.steady_rows_per_second:.2f} a second)"
    text += f", after {stats.skipped} done earlier" if stats.skipped else ""
    return text + (f". Pruned {stats.pruned}." if stats.pruned else ".")


def _line(plan: Plan, row: dict[str, Any]) -> str:
    name = os.path.basename(row["path"] or "") or row.get("row_id")
    page = f" p. {row['page']}" if (row["page"] or 1) > 1 else ""
    answers = [
        f"{item.question}: " * bool(item.question) + _text(row[item.name])
        for item in plan.adapter.outputs
        if item.holds == "answer" or (item.question and item.holds == "value")
    ]
    text = " ".join((f"ERROR {row['error']}" if row["error"] else "; ".join(answers)).split())
    return f"{name}{page}: {text[:200]}{'...' * (len(text) > 200)}"


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def say(heading: str, *lines: str, err: bool = False) -> None:
    """File names and answers may hold control characters, which a terminal would obey."""
    shown = ("".join(char if char.isprintable() else "?" for char in line) for line in (heading, *lines))
    click.echo("\n  ".join(shown), err=err)
