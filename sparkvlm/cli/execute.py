"""Carries out a plan with a progress bar, and sums it up."""

from __future__ import annotations

import json
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from sparkvlm.backends import hardware
from sparkvlm.cli.java import why_no_spark
from sparkvlm.cli.output import OutputPath, read_results, rows_of
from sparkvlm.images import sources
from sparkvlm.jobs.ledger import JobStats
from sparkvlm.jobs.local import runner
from sparkvlm.jobs.plan import Plan

_SHOWN = 5


class _Bar(Progress):
    """Workers on this machine add a byte to the tally file for each row that they finish."""

    def __init__(self, total: int, tally: Path | None = None) -> None:
        self._tally = None
        self._rows = total
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
        super().__init__(*columns, console=Console(stderr=True), refresh_per_second=2)
        self._task = self.add_task("Answering", total=total)
        self._tally = tally

    def reach(self, rows: float) -> None:
        rows = max(rows, self.tasks[0].completed)
        self.update(self._task, completed=rows, total=max(rows, self._rows))  # a document has several rows

    def get_renderable(self) -> Any:
        if self._tally:
            self.reach(self._tally.stat().st_size)
        return super().get_renderable()


def execute(plan: Plan, output: OutputPath, session: dict[str, Any], no_spark: bool, overwrite: bool) -> None:
    remote = (session["master"] or os.environ.get("SPARK_REMOTE", "")).startswith("sc://")
    obstacle = "--no-spark was passed" if no_spark else None if remote else why_no_spark()
    if obstacle and (session["master"] or session["params"] or plan.partitions or sources.is_uri(output.path)):
        raise ValueError(f"--master, --conf, --num-partitions and an output in a store need Spark, but {obstacle}.")
    if skipped := plan.table.skipped:
        more = [f"and {len(skipped) - 2 * _SHOWN} more"] if len(skipped) > 2 * _SHOWN else []
        _say(f"Skipped {len(skipped)}:", *skipped[: 2 * _SHOWN], *more, err=True)
    if obstacle:
        _say(f"Running in-process, without Spark: {obstacle}.", err=True)
        bundle = plan.source.bundle(hardware.choose_precision(plan.precision, plan.source, plan.device))
        if overwrite:
            output.clear()
        with _Bar(plan.table.count) as bar:
            stats = runner.run(plan, bundle, lambda: bar.reach(bar.tasks[0].completed + 1))
            bar.reach(stats.rows + stats.skipped)
    else:
        stats = _on_spark(plan, output, {**session, "connect": remote}, overwrite)
    _summarise(plan, output, stats)


def _on_spark(plan: Plan, output: OutputPath, session: dict[str, Any], overwrite: bool) -> JobStats:
    from sparkvlm.spark.writing import command

    with command.session(**session) as spark, tempfile.NamedTemporaryFile() as tally:
        command.wanted(plan).bundle(spark)  # converts now, before an earlier output is cleared
        if overwrite:
            output.clear()
        with _Bar(plan.table.count, Path(tally.name)) as bar:
            return command.run(spark, plan, Path(tally.name), lambda s: bar.reach(s.rows + s.skipped))


def _summarise(plan: Plan, output: OutputPath, stats: JobStats) -> None:
    if not sources.is_uri(output.parts) and not os.path.isdir(output.parts):
        raise ValueError(f"The cluster wrote {output.parts} where this machine cannot see it. Use a shared path.")
    table = read_results(output.parts)
    output.export(table)
    kinds = Counter(filter(None, table["error_kind"].to_pylist()))
    earlier = f", after {stats.skipped} done earlier" if stats.skipped else ""
    _say(f"{stats.rows} row(s) in {stats.seconds:.0f} s ({stats.rows_per_second:.2f} a second){earlier}.")
    _say(f"Wrote {len(table)} row(s) to {output.path}:", *(_line(plan, row) for row in rows_of(table.slice(0, _SHOWN))))
    if truncated := table["finish_reason"].to_pylist().count("length"):
        _say(f"{truncated} answer(s) were cut short by --max-new-tokens.")
    if kinds:
        _say(f"{kinds.total()} failed:", *(f"{kind}: {count}" for kind, count in kinds.most_common()))
    if kinds.total() == len(table):
        raise click.ClickException("Every row failed. The `error` column says why.")


def _line(plan: Plan, row: dict[str, Any]) -> str:
    name = os.path.basename(row["path"] or "") or row.get("row_id")
    page = f" p. {row['page']}" if (row["page"] or 1) > 1 else ""
    answers = [
        f"{item.question}: " * bool(item.question) + _text(row[item.name])
        for item in plan.outputs
        if item.holds == "answer" or (item.question and item.holds == "value")
    ]
    text = " ".join((f"ERROR {row['error']}" if row["error"] else "; ".join(answers)).split())
    return f"{name}{page}: {text[:200]}{'...' * (len(text) > 200)}"


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _say(heading: str, *lines: str, err: bool = False) -> None:
    """File names and answers may hold control characters, which a terminal would obey."""
    shown = ("".join(char if char.isprintable() else "?" for char in line) for line in (heading, *lines))
    click.echo("\n  ".join(shown), err=err)
