"""`sparkvlm run`: its flags, and the plan that they make."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import click

from sparkvlm import _hardware
from sparkvlm import _ledger as ledger
from sparkvlm._options import Options, reader_from
from sparkvlm._plan import Plan, Table
from sparkvlm.bundles.source import Source
from sparkvlm.images import sources
from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.models.family import VisionFamily
from sparkvlm.runtimes import ENGINES

_READING = ("pages", "page_range", "resolution", "max_pages", "max_image_bytes", "fetch_timeout", "fetch_retries")


@click.command()
@click.argument("source", metavar="INPUT")
@click.option("--output", "-o", required=True, help="Where to write: .parquet (a folder), .jsonl or .csv.")
@click.option("--prompt", "-p", help="The question, for rows without their own.  [default: Describe this image.]")
@click.option("--system-prompt", help="The chat's system message.")
@click.option("--model", "-m", default=DEFAULT_MODEL, show_default=True, help="A Hugging Face id or a folder.")
@click.option("--engine", type=click.Choice(["auto", *ENGINES]), default="auto")
@click.option("--precision", type=click.Choice(["auto", *_hardware.PRECISIONS]), default="auto")
@click.option("--device", type=click.Choice(_hardware.DEVICES), default="cpu")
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
@click.option("--fetch-retries", type=int, help="Further attempts after a passing fault.")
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
    from sparkvlm.cli.output import Output

    target = Output.at(output)
    target.check(source, overwrite, resume)
    conf = flags.pop("conf")
    if not all("=" in item for item in conf):
        raise click.UsageError("--conf takes KEY=VALUE.")
    session = {"master": flags.pop("master"), "params": dict(item.split("=", 1) for item in conf)}
    no_spark = flags.pop("no_spark")
    table = _table(source, flags.pop("image_col"), flags.pop("prompt_col"))
    execute(_plan(table, target.parts, flags), target, session, no_spark, overwrite)


def _table(source: str, image_col: str | None, prompt_col: str | None) -> Table:
    from sparkvlm.cli import folders, lists, parquet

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


def _plan(table: Table, parts: str, flags: dict[str, Any]) -> Plan:
    if not table.count:
        raise ValueError(f"The input has no images ({len(table.skipped)} other file(s) were skipped). Check the path.")
    stepping = [flags.pop(name) for name in ("max_error_rate", "rows_per_step", "num_partitions")]
    ledger.check_limits(*stepping)
    name, *running = (flags.pop(name) for name in ("model", "engine", "precision", "device"))
    roots = [root if sources.is_uri(root) else os.path.abspath(root) for root in flags.pop("allow_root")]
    reading: dict[str, Any] = {"allowed_roots": [*table.roots, *roots], "allowed_hosts": list(flags.pop("allow_host"))}
    options = {key: value for key, value in flags.items() if value is not None}
    reading.update({key: options.pop(key) for key in _READING if key in options})
    if table.has_files:
        reading = {"pages": "each", **reading, **{key: options[key] for key in options.keys() & {"max_image_pixels"}}}
    elif reading.keys() & _READING:
        raise click.UsageError("This table holds decoded pixels, so the flags for files and pages do not apply.")
    reader_from(reading)
    source = Source.resolve(name)
    if not isinstance(family := source.family(), VisionFamily):
        raise ValueError(f"{name} is a {family.name} model, which reads no images. Pass a vision model.")
    Options(**options).check_for(family)
    engine, precision, device = running
    return Plan(table, source, engine, precision, device, options, reading, parts, *stepping)
