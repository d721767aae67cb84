"""`sparkvlm report`."""

from __future__ import annotations

import heapq
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sparkvlm.cli.evaluate import label_flags
from sparkvlm.cli.flags import given_options
from sparkvlm.core import hardware
from sparkvlm.core.options import Constraints
from sparkvlm.core.prefetch import map_ahead
from sparkvlm.images import sources
from sparkvlm.images.reader import Reader, sources_in
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.inputs.headers import PATH_NAMES
from sparkvlm.jobs.inputs.table import IMAGE
from sparkvlm.questions.schemas import read_schema
from sparkvlm.review import ordering, page
from sparkvlm.review.entries import Entry
from sparkvlm.review.forms import Forms
from sparkvlm.review.words import WordReader

_HEAD = 1 << 16  # bytes, within which a page names its output
Keyed = list[tuple[Any, Entry]]  # rows of the output, each with its entry


@click.command()
@click.argument("results", metavar="OUTPUT")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="[default: OUTPUT, as .html]")
@click.option(
    "--order",
    type=click.Choice(list(ordering.ORDERS)),
    default="unsure",
    show_default=True,
    help="Which rows come first: the least confident, a random sample, or those that teach `learn` most.",
)
@click.option("--max-rows", type=click.IntRange(1), default=10_000, show_default=True, help="The most answers to show.")
@click.option("--zoom-rows", type=click.IntRange(0), default=500, show_default=True, help="How many get a large image.")
@click.option("--schema", "output_schema", help="The run's schema, so that an enum's value is picked from its list.")
@click.option("--ocr", help="The OCR model that finds the words to click on scans, as for `extract`.  [default: auto]")
@click.option("--labels", metavar="FILE", help="The right answers, to plot accuracy against confidence.")
@label_flags
@click.option("--images", help="The Parquet table or compressed tars that the run read, which hold the images.")
@click.option("--allow-root", multiple=True, help="Read thumbnails only under this folder or URI.")
@click.option("--allow-host", multiple=True, help="Fetch thumbnails from this host.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is not this output's page.")
def report(
    results: str,
    output: Path | None,
    order: str,
    max_rows: int,
    zoom_rows: int,
    ocr: str | None,
    labels: str | None,
    key: Sequence[str],
    date_order: str | None,
    loose_text: bool,
    images: str | None,
    allow_root: Sequence[str],
    allow_host: Sequence[str],
    overwrite: bool,
    **flags: Any,
) -> None:
    """Make one self-contained HTML page from the OUTPUT of `sparkvlm run` or `sparkvlm.write`."""
    from sparkvlm.jobs.evaluation import evaluate_rows
    from sparkvlm.jobs.outputs import rows_in

    name = os.path.basename(results.rstrip("/"))
    identity = digest(results if sources.is_uri(results) else os.path.abspath(results).removesuffix(".parts"))
    output = output or Path(name if sources.is_uri(results) else results).with_suffix(".html")
    if os.path.realpath(output) in {os.path.realpath(os.path.expanduser(path)) for path in (results, labels) if path}:
        raise ValueError(f"The page would replace {output}, which it is made from. Choose another --output.")
    if output.exists() and not overwrite:
        _check_is_page_of(identity, output)
    schema = given_options(flags, Constraints).get("output_schema")
    allowed = Reader(sources.Access(allow_root or None, allow_host))
    evaluation, wrong = evaluate_rows(results, labels, key, date_order, loose_text, allowed) if labels else (None, [])
    expected = {Entry.of(row, key).identity: values for row, values in wrong}
    keyed, total, failures = _chosen(((row, Entry.of(row, key)) for row in rows_in(results)), order, max_rows)
    entries = [replace(entry, expected=expected.get(entry.identity, {})) for _, entry in keyed]
    has_documents = any(entry.sources is not None for entry in entries)
    if ocr and not has_documents:
        raise click.UsageError("--ocr is for the output of `extract`, whose words can be clicked. Remove it.")
    if not labels and (loose_text or (date_order and not has_documents)):
        flag = "--loose-text" if loose_text else "--date-order"
        raise click.UsageError(f"{flag} says how to read --labels. Pass both, or neither.")
    forms = Forms([answer for entry in entries for answer in entry.answers], read_schema(schema) if schema else None)
    # The least confident rows of a larger table are no sample of it, in whatever order.
    is_biased = order == "unsure" and total - failures.total() > max_rows
    orders = {one: ordering.ordered(entries, one) for one in [order, *([] if is_biased else ordering.ORDERS)]}
    large = ordering.earliest(list(orders.values()), zoom_rows)
    words = WordReader(ocr or "auto", date_order, click.echo)

    def pictured(place: int, source: object, reader: Reader) -> None:
        entries[place] = replace(entries[place], image=source).with_pictures(reader, place in large, words.words_on)

    _read_images(keyed, images, allowed, pictured)
    made = page.Report(name, identity, entries, total, failures, orders, forms, PATH_NAMES, evaluation)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(made.html(), encoding="utf-8")
    click.echo(f"Wrote {output}.")
    if blank := sum(not entry.pictures.thumbnail and not entry.error for entry in entries):
        click.echo(
            f"{blank} image(s) could not be read by their path or url. See --images, --allow-root and --allow-host."
        )


def _check_is_page_of(identity: str, output: Path) -> None:
    with output.open("rb") as file:
        found = page.identity_of(file.read(_HEAD))
    if found != identity:
        problem = "is the page of another output" if found else "exists already"
        raise ValueError(f"{output} {problem}. Pass --overwrite, or choose another --output.")


def _chosen(every: Iterator[tuple[Any, Entry]], order: str, most: int) -> tuple[Keyed, int, Counter[str]]:
    """The rows to show, how many rows there are, and how many failed with each kind of error."""
    failures, failed, total = Counter[str](), [], 0

    def answered() -> Iterator[tuple[Any, Entry]]:
        nonlocal total
        for row, entry in every:
            total += 1
            if not entry.error_kind:
                yield row, entry
                continue
            failures[entry.error_kind] += 1
            if failures[entry.error_kind] <= page.PAGE_ROWS:
                failed.append((row, entry))

    key = ordering.by_confidence if order == "unsure" else ordering.by_chance
    shown = heapq.nsmallest(most, answered(), lambda pair: key(pair[1]))
    return shown + failed, total, failures


def _read_images(keyed: Keyed, images: str | None, reader: Reader, use: Callable[[int, object, Reader], None]) -> None:
    """Call `use` with each row's place, its image, and a reader that may open that."""
    from sparkvlm.jobs import format_1
    from sparkvlm.jobs.inputs.kinds import table_of

    if images is None:
        list(map_ahead(lambda at: use(at, keyed[at][1].image, reader), range(len(keyed)), 2 * hardware.cores()))
        return
    table = table_of(images, None, "", videos=True)
    roots = [*table.roots, *(reader.access.roots or [os.path.abspath(os.sep)])]
    widened = replace(reader, access=replace(reader.access, roots=roots))
    places: dict[Any, list[int]] = {}
    for place, key in enumerate(format_1.current_keys(table, (row for row, _ in keyed))):
        places.setdefault(key, []).append(place)
    for row in (row for split in table.splits for row in split.rows(widened.access)):
        for place in places.get(row[table.key], ()):
            use(place, sources_in(row[IMAGE])[0], widened)
