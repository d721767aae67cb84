"""`sparkvlm duplicates` and `sparkvlm search`."""

from __future__ import annotations

import itertools
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import click

from sparkvlm.cli.messages import say
from sparkvlm.core.logs import clock
from sparkvlm.images import formats, sources
from sparkvlm.images.video.sampling import time_in
from sparkvlm.jobs.vectors.groups import GROUP, IS_DOCUMENT, KEEP, MARGIN, SIMILARITY, SIZE

if TYPE_CHECKING:
    from sparkvlm.cli.output import OutputPath
    from sparkvlm.jobs.vectors.stored import StoredVectors

_SHOWN_GROUPS, _SHOWN_ROWS, _SHOWN_CHARS = 10, 5, 300


def _shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    for add in (
        click.option("--column", help="The column of vectors, if there are several."),
        click.option("--model", "-m", help="The model that made the vectors.  [default: the one that VECTORS records]"),
        click.option("--overwrite", is_flag=True, help="Replace an existing --output."),
        click.option("--output", "-o", help="A file for all the rows and their columns: .csv, .jsonl or .parquet."),
    ):
        command = add(command)
    return command


@click.command()
@click.argument("source", metavar="VECTORS")
@_shared_flags
@click.option("--threshold", type=float, help="The least cosine similarity in a group.  [default: by the model]")
@click.option(
    "--margin", default=MARGIN, show_default=True, help="How many times as far as a group's rows all others must be."
)
@click.option("--prefer", metavar="COLUMN", help="Keep the row with its highest value.  [default: the largest file]")
@click.option("--key", multiple=True, help="A column that tells rows apart.  [default: the key of VECTORS]")
def duplicates(source: str, **flags: Any) -> None:
    """Group the near-duplicates in VECTORS, the output of `embed`, and pick a row to keep in each group."""
    from sparkvlm.cli.export import write_table
    from sparkvlm.jobs.storage import rows_of

    target, table = _target(source, flags), _open(source, flags["column"])
    found = table.duplicates(*(flags[name] for name in ("key", "threshold", "margin", "prefer", "model")))
    if target:
        write_table(found, target)
    sizes, kept, key = found[SIZE].to_numpy(), found[KEEP].to_numpy(), table.key(flags["key"])
    rows = (row for batch in found[: int((sizes > 1).sum())].to_batches(1024) for row in rows_of(batch))
    for _, members in itertools.islice(itertools.groupby(rows, itemgetter(GROUP)), _SHOWN_GROUPS):
        first, *others = itertools.islice(members, _SHOWN_ROWS)
        more = [f"and {first[SIZE] - _SHOWN_ROWS:,} more"] * (first[SIZE] > _SHOWN_ROWS)
        say(f"Keep {_place(first, key)}", *(f"{row[SIMILARITY]:.3f}  {_place(row, key)}" for row in others), *more)
    count, missing = int((kept & (sizes > 1)).sum()), found[SIMILARITY].null_count
    documents = found[IS_DOCUMENT].to_pylist().count(True)
    say(
        f"{(~kept).sum():,} of {len(found):,} row(s) are duplicates, in {count:,} group(s).",
        *[f"{missing:,} row(s) have no vector, and are kept."] * bool(missing),
        *[f"{documents:,} row(s) look like documents, so only their exact copies are grouped."] * bool(documents),
        *([f"Wrote {target.path}."] if target else ["Pass --output to write every row with its group."] * bool(count)),
    )


@click.command()
@click.argument("source", metavar="VECTORS")
@click.argument("text", required=False)
@click.option("--image", type=click.Path(exists=True, dir_okay=False), help="An image to search for, in place of TEXT.")
@click.option("-k", "k", type=click.IntRange(min=1), default=10, show_default=True, help="How many rows to give.")
@_shared_flags
def search(source: str, text: str | None, image: str | None, k: int, **flags: Any) -> None:
    """Find the rows nearest to TEXT, or to an image, in VECTORS: the output of `embed` or of `chunk --embed`."""
    from sparkvlm.cli.export import write_table
    from sparkvlm.jobs.storage import rows_of

    if text and formats.is_named_as_image(text) and os.path.isfile(text):
        raise click.UsageError(f"{text} is a file, and TEXT is searched for as words. Pass it with --image.")
    target, table = _target(source, flags), _open(source, flags["column"])
    found = table.search(text, image, k, flags["model"])
    if not len(found):
        raise ValueError(f"No row of {source} has a vector. See its column `error`.")
    if target:
        write_table(found, target)
    for row in rows_of(found):
        passage = [" > ".join(row["headings"] or ()), row["text"]] if {"headings", "text"} <= row.keys() else []
        lines = (textwrap.shorten(line, _SHOWN_CHARS, placeholder=" ...") for line in passage if line)
        say(f"{row[SIMILARITY]:.3f}  {_place(row, table.key() or found.column_names[1:2])}", *lines)


def _open(source: str, column: str | None) -> StoredVectors:
    from sparkvlm.jobs.vectors.stored import StoredVectors

    path = source.rstrip("/") if sources.is_uri(source) else os.path.abspath(os.path.expanduser(source))
    # A CSV or JSON Lines file is exported from a folder of Parquet files beside it.
    return StoredVectors(parts if os.path.isdir(parts := f"{path}.parts") else path, column)


def _target(source: str, flags: Mapping[str, Any]) -> OutputPath | None:
    from sparkvlm.cli.output import OutputPath

    if flags["output"] is None:
        if flags["overwrite"]:
            raise click.UsageError("--overwrite is for --output. Pass both, or neither.")
        return None
    target = OutputPath.at(flags["output"])
    if sources.is_uri(target.path) or os.path.isdir(target.path) or os.path.isdir(f"{target.path}.parts"):
        raise ValueError(f"{target.path} is a folder, a job's output or in a store. Give --output a new local file.")
    real = os.path.realpath(os.path.expanduser(source))
    if f"{os.path.realpath(target.path)}{os.sep}".startswith((f"{real}{os.sep}", f"{real}.parts{os.sep}")):
        raise ValueError(f"{target.path} is the input, or is inside it. Choose another --output.")
    if os.path.lexists(target.path) and not flags["overwrite"]:
        raise ValueError(f"{target.path} exists already. Pass --overwrite to replace it.")
    return target


def _place(row: Mapping[str, Any], key: Sequence[str]) -> str:
    """A row's file if it has one, or else its key, and its page or its time."""
    name = row.get("path") or ", ".join(str(row[name]) for name in key if name != "page")
    if (seconds := time_in(row)) is not None:
        return f"{name} at {clock(seconds)}"
    has_pages = row.get("page") and (row["page"] != 1 or name.lower().endswith(".pdf"))
    return f"{name}, page {row['page']}" if has_pages else name
