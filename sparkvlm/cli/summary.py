"""What a finished run says about itself and its output."""

from __future__ import annotations

import heapq
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from sparkvlm.backends.cascade.backend import FIRST, SECOND
from sparkvlm.cli.messages import say
from sparkvlm.cli.output import OutputPath
from sparkvlm.core.logs import clock, duration
from sparkvlm.core.outcome import ANSWERED_BY
from sparkvlm.jobs import storage
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.stats import JobStats
from sparkvlm.review.scores import wilson_interval

SHOWN = 5


def summarise(plan: Plan, output: OutputPath, stats: JobStats) -> None:
    kinds, reasons, who = Counter[str | None](), Counter[str](), Counter[str]()
    nulls, example = Counter[str](), dict[str, str]()
    routes, routing = Counter[str](), [item.name for item in plan.config.outputs if item.role == "route"]
    explaining = [item.name for item in plan.config.outputs if item.role == "reason"]

    def counted() -> Iterator[dict[str, Any]]:
        for batch in output.results():
            kinds.update(batch["error_kind"].to_pylist())
            who.update(batch[ANSWERED_BY].to_pylist() if ANSWERED_BY in plan.config.backend.columns else ())
            routes.update(route for name in routing for route in batch[name].to_pylist() if route)
            reasons.update(batch["finish_reason"].to_pylist())
            for row in storage.rows_of(batch):
                for path, reason in (pair for name in explaining for pair in (row[name] or {}).items()):
                    name = f"{re.split(r'[.[]', path)[0]} ({reason.partition(':')[0]})"
                    nulls[name], example[name] = nulls[name] + 1, reason.partition(": ")[2][:200]
                yield row

    first, total = heapq.nsmallest(SHOWN, counted(), output.sort_key), kinds.total()
    del kinds[None]
    say(_totals(stats))
    say(f"Wrote {total} row(s) to {output.path}:", *(_line(plan, row) for row in first))
    if who:
        say(f"The first model answered {who[FIRST]} row(s), and {who[SECOND]} went to the second.")
    if routes:
        say("Pages by route:", *(f"{route}: {count}" for route, count in routes.most_common()))
    if reasons["length"]:
        say(f"{reasons['length']} {plan.config.task.cut_off_notice}")
    if reasons["loop"]:
        say(f"{reasons['loop']} answer(s) were stopped in a loop.")
    if nulls:
        say(
            "Fields left null:",
            *(f"{name}: {count}, such as {example[name]}" for name, count in nulls.most_common(SHOWN)),
        )
    if kinds:
        say(f"{kinds.total()} failed:", *(f"{kind}: {count}" for kind, count in kinds.most_common()))
    if stats.kept:
        say(
            f"{stats.kept} of the input's rows failed in this run, and keep their earlier results. This run's errors:",
            *(f"{kind}: {count}" for kind, count in stats.errors_by_kind.items()),
        )
    if plan.options.sample:
        say(*_estimate(stats))
    if kinds.total() == total:
        raise click.ClickException("Every row failed. The `error` column says why.")
    if stats.rows and stats.errors == stats.rows:
        raise click.ClickException(f"Every row that this run tried failed. One said: {stats._example}")


def _totals(stats: JobStats) -> str:
    text = f"{stats.rows} row(s) in {stats.seconds:.0f} s"
    if stats.steady_rows_per_second:
        text += f" ({stats.startup_seconds:.0f} s to start, then {stats.steady_rows_per_second:.2f} a second)"
    text += f", after {stats.skipped} done earlier" if stats.skipped else ""
    if stats.served_requests:
        text += f", with {stats.served_requests:,} request(s) for {stats.served_tokens:,} tokens"
    changes = {
        "Pruned {}": stats.pruned,
        "Recognised {} under a new name": stats.renamed,
        "Recorded a first version for {} row(s)": stats.versioned,
    }
    return ". ".join([text, *(words.format(count) for words, count in changes.items() if count)]) + "."


def _estimate(stats: JobStats) -> list[str]:
    if not stats._unsampled:
        return ["The sample took every row that was left, so the job is complete."]
    scale = 1 + stats._unsampled / stats._keys
    rows = stats.rows * scale
    seconds = (stats.startup_seconds or 0) + rows / (stats.steady_rows_per_second or stats.rows_per_second)
    least, most = (share * rows for share in wilson_interval(stats.errors, stats.rows))
    served = f"{stats.served_requests * scale:,.0f} requests, {stats.served_tokens * scale:,.0f} tokens"
    return [
        f"Estimate for all {stats._keys + stats._unsampled:,} input rows, from this sample of {stats._keys:,}:",
        f"time: about {duration(seconds)}, on these workers",
        f"tokens: {stats.prompt_tokens * scale:,.0f} in prompts, {stats.output_tokens * scale:,.0f} in answers",
        *([f"at the endpoint: {served}"] if stats.served_requests else []),
        f"errors: {stats.errors * scale:,.0f} rows (95% interval {least:,.0f} to {most:,.0f})",
        f"To answer the other {stats._unsampled:,}, pass --resume in place of --sample.",
    ]


def _line(plan: Plan, row: dict[str, Any]) -> str:
    name = os.path.basename(row["path"] or "") or row[plan.table.key]
    page = f" p. {row['page']}" if (row["page"] or 1) > 1 else ""
    if (seconds := row.get(plan.seconds_column or "")) is not None:
        page = f" at {clock(seconds)}"
    answers = [
        f"{item.question}: " * bool(item.question) + _text(row[item.name])
        for item in plan.config.outputs
        if item.role == "answer"
    ]
    text = " ".join((f"ERROR {row['error']}" if row["error"] else "; ".join(answers)).split())
    return f"{name}{page}: {text[:200]}{'...' * (len(text) > 200)}"


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
