"""`sparkvlm evaluate`."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import click

from sparkvlm.core.options import DATE_ORDERS


def label_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    key = click.option("--key", multiple=True, help="A column that tells rows apart.  [default: row_id, or path]")
    order = click.option("--date-order", type=click.Choice(DATE_ORDERS), help="How to read a label such as 03/04/18.")
    loose = click.option("--loose-text", is_flag=True, help="Compare text by its letters and digits alone.")
    return key(order(loose(command)))


@click.command()
@click.argument("results", metavar="OUTPUT")
@click.option("--labels", required=True, metavar="FILE", help="The right answers: CSV, TSV, JSON Lines or Parquet.")
@label_flags
@click.option("--json", "as_json", is_flag=True, help="Print all the figures, as JSON.")
def evaluate(
    results: str, labels: str, key: Sequence[str], date_order: str | None, loose_text: bool, as_json: bool
) -> None:
    """Count how many answers in OUTPUT are right, and how that changes with their confidence."""
    from sparkvlm.cli.messages import say
    from sparkvlm.jobs import evaluation

    found = evaluation.evaluate(results, labels, key=key, date_order=date_order, loose_text=loose_text)
    if not as_json:
        for line in str(found).split("\n"):
            say(line)
        return
    scores = {
        name: {
            **{figure: getattr(score, figure) for figure in ("rows", "right", "accuracy", "interval")},
            "confusions": [{"label": pair[0], "answer": pair[1], "rows": n} for pair, n in score.confusions.items()],
            "curve": [cut._asdict() for cut in score.curve],
            **({"line_items": asdict(score.line_items)} if score.line_items else {}),
        }
        for name, score in found.scores.items()
    }
    click.echo(json.dumps({**asdict(found), "accuracy": found.accuracy, "scores": scores}))
