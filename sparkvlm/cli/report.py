"""`sparkvlm report`."""

from __future__ import annotations

import heapq
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sparkvlm.core import hardware
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import sources
from sparkvlm.images.reader import Reader
from sparkvlm.jobs.columns import STAMP
from sparkvlm.jobs.inputs.table import IMAGE
from sparkvlm.jobs.rows import sources_in
from sparkvlm.jobs.stamp import is_format_1
from sparkvlm.review import page
from sparkvlm.review.entries import Entry

_MARK = b"content=\"default-src 'none'; img-src data:;"  # by which an earlier report is known


@click.command()
@click.argument("results", metavar="OUTPUT")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="[default: OUTPUT, as .html]")
@click.option("--max-rows", type=click.IntRange(1), default=10_000, show_default=True, help="The most answers to show.")
@click.option("--images", help="The Parquet table that the run read, if the images are in it.")
@click.option("--allow-root", multiple=True, help="Read thumbnails only under this folder or URI.")
@click.option("--allow-host", multiple=True, help="Fetch thumbnails from this host.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is not an earlier report.")
def report(
    results: str,
    output: Path | None,
    max_rows: int,
    images: str | None,
    allow_root: Sequence[str],
    allow_host: Sequence[str],
    overwrite: bool,
) -> None:
    """Make one self-contained HTML page from the OUTPUT of `sparkvlm run` or `sparkvlm.write`."""
    name = os.path.basename(results.rstrip("/"))
    output = output or Path(name if sources.is_uri(results) else results).with_suffix(".html")
    if output.exists() and not overwrite and _MARK not in output.read_bytes()[:1000]:
        raise ValueError(f"{output} exists already. Pass --overwrite, or choose another --output.")
    failures, failed, total = Counter[str](), [], 0

    def answered() -> Iterator[tuple[Any, Entry]]:
        nonlocal total
        for row in _rows(results):
            total, entry = total + 1, Entry.of(row)
            if not entry.error:
                yield row, entry
                continue
            failures[entry.error_kind or "error"] += 1
            if failures[entry.error_kind or "error"] <= page.PAGE_ROWS:
                failed.append((row, replace(entry, error_kind=entry.error_kind or "error")))

    shown = heapq.nsmallest(max_rows, answered(), lambda pair: (pair[1].confidence or 0, pair[1].name))
    reader = Reader(sources.Access(allow_root or None, allow_host))
    entries = _with_thumbnails(shown + failed, images, reader)
    output.write_text(page.report(name, entries, total, failures), encoding="utf-8")
    blank = sum(not entry.thumbnail and not entry.error for entry in entries)
    click.echo(f"Wrote {output}.")
    if blank:
        click.echo(
            f"{blank} image(s) could not be read by their path or url. See --images, --allow-root and --allow-host."
        )


def _rows(results: str) -> Iterator[dict[str, Any]]:
    import pyarrow as pa

    from sparkvlm.cli.output import OutputPath
    from sparkvlm.jobs import storage

    target = OutputPath.at(results.rstrip("/").removesuffix(".parts"))
    if sources.is_uri(target.parts) or os.path.exists(target.parts):
        try:
            return (
                row for batch in storage.batches(storage.open_dataset(target.parts)) for row in storage.rows_of(batch)
            )
        except pa.ArrowInvalid:
            raise ValueError(f"{results} is no Parquet table. Pass the --output of `sparkvlm run`.") from None
    if target.text_format == "jsonl" and os.path.exists(results):
        with open(results, encoding="utf-8") as file:
            return iter([json.loads(line) for line in file if line.strip()])
    raise ValueError(f"{target.parts} does not exist. Pass the --output of a finished `sparkvlm run`.")


def _with_thumbnails(keyed: list[tuple[Any, Entry]], images: str | None, reader: Reader) -> list[Entry]:
    from sparkvlm.jobs.inputs import parquet

    entries = [entry for _, entry in keyed]
    if images is None:
        return list(map_ahead(lambda entry: entry.with_thumbnail(reader), entries, 2 * hardware.cores()))
    table = parquet.parquet_table(images, None, None)
    assert table.migration is not None
    places: dict[Any, list[int]] = {}
    for place, (row, _) in enumerate(keyed):
        key = row.get("row_id")
        if key and (STAMP not in row or is_format_1(row[STAMP])):  # an exported file has no stamps
            key = table.migration(row) or key
        places.setdefault(key, []).append(place)
    for row in (row for split in table.splits for row in split.rows(reader.access)):
        for place in places.get(row["row_id"], ()):
            entries[place] = replace(entries[place], image=sources_in(row[IMAGE])[0]).with_thumbnail(reader)
    return entries
