"""`sparkvlm run`: its flags, and its input."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from sparkvlm.backends import hardware
from sparkvlm.images import sources
from sparkvlm.jobs.plan import Table
from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.runtimes import ENGINES


@click.command()
@click.argument("source", metavar="INPUT")
@click.option("--output", "-o", required=True, help="Where to write: .parquet (a folder), .jsonl or .csv.")
@click.option("--prompt", "-p", help="The question, for rows without their own.  [default: Describe this image.]")
@click.option("--system-prompt", help="The chat's system message.")
@click.option("--choices", help="The answer is one of these: cat,dog,bird. Use | if a choice has a comma.")
@click.option(
    "--choices-col", help="A list's or table's column with each row's choices: an array, or as for --choices."
)
@click.option("--schema", help="A DDL string such as 'total DOUBLE, date STRING', a JSON Schema, or a file with one.")
@click.option("--regex", help="The whole answer matches this.")
@click.option("--questions", help="JSON, or a file with it: names to prompts, each giving a column.")
@click.option("--stop", multiple=True, help="End the answer before this text.")
@click.option("--model", "-m", default=DEFAULT_MODEL, show_default=True, help="A Hugging Face id or a folder.")
@click.option("--engine", type=click.Choice(["auto", *ENGINES]), default="auto")
@click.option("--precision", type=click.Choice(["auto", *hardware.PRECISIONS]), default="auto")
@click.option("--device", type=click.Choice(hardware.DEVICES), default="cpu")
@click.option("--image-detail", type=click.Choice(["auto", "reference", "low"]), help="How many pixels the model sees.")
@click.option("--max-image-tokens", type=int, help="The most tokens that one image takes.")
@click.option("--max-new-tokens", type=int, help="The longest answer, in tokens.  [default: 200]")
@click.option("--batch-size", type=int, help="The most rows decoded together.")
@click.option("--pages", type=click.Choice(["each", "together", "single"]), help="For documents.  [default: each]")
@click.option("--page-range", help="The pages to read, such as 1-3,7,10-.")
@click.option("--resolution", type=int, help="Dots an inch, for PDFs.  [default: 150]")
@click.option("--image-col", help="A list's or table's column of images.")
@click.option("--prompt-col", help="Its column of prompts.  [default: prompt or question]")
@click.option("--allow-root", multiple=True, help="A further folder or URI that a list's paths may lie under.")
@click.option("--allow-host", multiple=True, help="A host that a list's URLs may name.")
@click.option("--fetch-timeout", type=float, help="Seconds for each attempt at a URL.")
@click.option("--fetch-retries", type=int, help="Further attempts after a transient fault.")
@click.option("--max-image-bytes", type=int, help="Refuse larger files.")
@click.option("--max-image-pixels", type=int, help="Refuse larger images.")
@click.option("--max-pages", type=int, help="Refuse longer documents.")
@click.option("--max-images", type=int, help="Refuse rows with more images or pages.")
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
@click.option("--resume", is_flag=True, help="Continue an existing output, skipping the rows that are done.")
@click.option("--max-error-rate", type=float, default=0.5, show_default=True, help="Stop above this share of errors.")
@click.option("--rows-per-step", type=int, help="How many rows are committed at a time.")
@click.option("--master", help="A Spark master, or an sc:// address.  [default: this machine]")
@click.option("--conf", multiple=True, metavar="KEY=VALUE", help="A Spark setting.")
@click.option("--num-partitions", type=int, help="Tasks in each step.  [default: one for each worker]")
@click.option("--no-spark", is_flag=True, help="Run in this process.")
def run(source: str, output: str, overwrite: bool, resume: bool, **flags: Any) -> None:
    """Ask about every image in INPUT: a folder, a glob, a Parquet table, or a CSV, TSV or JSON Lines list."""
    # Imported here, since pyarrow is slow to load and `--help` should not wait for it.
    from sparkvlm.cli.execute import execute
    from sparkvlm.cli.output import OutputPath
    from sparkvlm.cli.planning import make_plan

    target = OutputPath.at(output)
    target.check(source, overwrite, resume)
    conf = flags.pop("conf")
    if not all("=" in item for item in conf):
        raise click.UsageError("--conf takes KEY=VALUE.")
    session = {"master": flags.pop("master"), "params": dict(item.split("=", 1) for item in conf)}
    no_spark = flags.pop("no_spark")
    table = _table(source, flags.pop("image_col"), flags.pop("prompt_col"))
    execute(make_plan(table, target.parts, flags), target, session, no_spark, overwrite)


def _table(source: str, image_col: str | None, prompt_col: str | None) -> Table:
    from sparkvlm.jobs.inputs import folders, lists, parquet

    path = Path(source)
    if source.rstrip("/").lower().endswith(".parquet") and (sources.is_uri(source) or path.exists()):
        return parquet.parquet_table(source, image_col, prompt_col)
    if path.suffix.lower() in lists.SUFFIXES and path.is_file():
        return lists.list_table(path, image_col, prompt_col)
    table = folders.store_table(source) if sources.is_uri(source) else folders.local_table(source)
    if not table.count and path.is_dir() and any(path.rglob("*.parquet")):
        return parquet.parquet_table(source, image_col, prompt_col)
    if image_col or prompt_col:
        raise click.UsageError("--image-col and --prompt-col are for a list or a table, not a folder.")
    return table
