"""`sparkvlm report`."""

from __future__ import annotations

import heapq
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sparkvlm.cli.evaluate import label_flags
from sparkvlm.core import hardware
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import sources
from sparkvlm.images.reader import Reader, sources_in
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.inputs.table import IMAGE
from sparkvlm.review import page
from sparkvlm.review.entries import Entry

_REPORT_SIGNATURE = b"content=\"default-src 'none'; img-src data:;"  # every report has this near its start


@click.command()
@click.argument("results", metavar="OUTPUT")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="[default: OUTPUT, as .html]")
@click.option("--max-rows", type=click.IntRange(1), default=10_000, show_default=True, help="The most answers to show.")
@click.option("--zoom-rows", type=click.IntRange(0), default=500, show_default=True, help="How many get a large image.")
@click.option("--labels", metavar="FILE", help="The right answers, to plot accuracy against confidence.")
@label_flags
@click.option("--images", help="The Parquet table or compressed tars that the run read, which hold the images.")
@click.option("--allow-root", multiple=True, help="Read thumbnails only under this folder or URI.")
@click.option("--allow-host", multiple=True, help="Fetch thumbnails from this host.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is not an earlier report.")
def report(
    results: str,
    output: Path | None,
    max_rows: int,
    zoom_rows: int,
    labels: str | None,
    key: Sequence[str],
    date_order: str | None,
    loose_text: bool,
    images: str | None,
    allow_root: Sequence[str],
    allow_host: Sequence[str],
    overwrite: bool,
) -> None:
    """Make one self-contained HTML page from the OUTPUT of `sparkvlm run` or `sparkvlm.write`."""
    from sparkvlm.jobs.evaluation import evaluate_rows
    from sparkvlm.jobs.outputs import rows_in

    if (date_order or loose_text) and not labels:
        flag = "--date-order" if date_order else "--loose-text"
        raise click.UsageError(f"{flag} says how to read --labels. Pass both, or neither.")
    name = os.path.basename(results.rstrip("/"))
    output = output or Path(name if sources.is_uri(results) else results).with_suffix(".html")
    if output.exists() and not overwrite and _REPORT_SIGNATURE not in output.read_bytes()[:1000]:
        raise ValueError(f"{output} exists already. Pass --overwrite, or choose another --output.")
    evaluation, wrong = evaluate_rows(results, labels, key, date_order, loose_text) if labels else (None, [])
    expected = {str(Entry.of(row, key).key): values for row, values in wrong}
    failures, failed, total = Counter[str](), [], 0

    def answered() -> Iterator[tuple[Any, Entry]]:
        nonlocal total
        for row in rows_in(results):
            total, entry = total + 1, Entry.of(row, key)
            entry = replace(entry, expected=expected.get(str(entry.key), {}))
            if not entry.error_kind:
                yield row, entry
                continue
            failures[entry.error_kind] += 1
            if failures[entry.error_kind] <= page.PAGE_ROWS:
                failed.append((row, entry))

    shown = heapq.nsmallest(max_rows, answered(), lambda pair: (pair[1].confidence or 0, pair[1].name))
    reader = Reader(sources.Access(allow_root or None, allow_host))
    entries = _with_pictures(shown + failed, zoom_rows, images, reader)
    identity = digest(results if sources.is_uri(results) else os.path.abspath(results).removesuffix(".parts"))
    output.write_text(page.report(name, identity, entries, total, failures, evaluation), encoding="utf-8")
    blank = sum(not entry.thumbnail and not entry.error for entry in entries)
    click.echo(f"Wrote {output}.")
    if blank:
        click.echo(
            f"{blank} image(s) could not be read by their path or url. See --images, --allow-root and --allow-host."
        )


def _with_pictures(keyed: list[tuple[Any, Entry]], zoom_rows: int, images: str | None, reader: Reader) -> list[Entry]:
    from sparkvlm.jobs import format_1
    from sparkvlm.jobs.inputs.kinds import table_of

    entries = [entry for _, entry in keyed]
    if images is None:
        pictured = map_ahead(
            lambda place: entries[place].with_pictures(reader, place < zoom_rows),
            range(len(keyed)),
            2 * hardware.cores(),
        )
        return list(pictured)
    table = table_of(images, None, "")
    roots = [*table.roots, *(reader.access.roots or [os.path.abspath(os.sep)])]
    reader = replace(reader, access=replace(reader.access, roots=roots))
    places: dict[Any, list[int]] = {}
    for place, key in enumerate(format_1.current_keys(table, (row for row, _ in keyed))):
        places.setdefault(key, []).append(place)
    for row in (row for split in table.splits for row in split.rows(reader.access)):
        for place in places.get(row[table.key], ()):
            entries[place] = replace(entries[place], image=sources_in(row[IMAGE])[0]).with_pictures(
                reader, place < zoom_rows
            )
    return entries
