"""`sparkvlm chunk`."""

from __future__ import annotations

import functools
import os
from dataclasses import replace
from typing import Any

import click

from sparkvlm.backends.chunker.descriptor import Chunker
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.cli.flags import given_options, option_flags
from sparkvlm.cli.run import job_flags, job_settings
from sparkvlm.core.options import Loading
from sparkvlm.images import sources
from sparkvlm.models.sentence_config import DEFAULT_TEXT_EMBEDDER
from sparkvlm.tasks.chunk import CHUNK_INDEX, Chunk, ChunkAndEmbed, Chunking


@option_flags(Chunking)
@click.command()
@job_flags(None, "PARSED")
@click.option("--embed", metavar="MODEL", help="A text embedder that gives each chunk a vector.")
@click.option(
    "--tokenizer",
    metavar="MODEL",
    help=f"Without --embed, the text embedder that the chunks must fit.  [default: {DEFAULT_TEXT_EMBEDDER}]",
)
@click.option("--key", multiple=True, help="A column that identifies a document.  [default: PARSED's own key]")
@click.option("--keep", multiple=True, help="Another column to copy to each chunk, as text.")
@click.option("--page-col", help="The column of page numbers.  [default: page]")
def chunk(source: str, output: str, **flags: Any) -> None:
    """Cut the documents in PARSED, the output of `parse`, into chunks for retrieval."""
    # Imported here, since pyarrow is slow to load and `--help` should not wait for it.
    from sparkvlm.cli.execute import execute
    from sparkvlm.cli.planning import make_plan
    from sparkvlm.jobs.columns import chunk_columns
    from sparkvlm.jobs.config import configure
    from sparkvlm.jobs.inputs.parsed import parsed_table

    loading, embedder = Loading.taken_from(dict(flags)), flags["embed"]
    if embedder and flags["tokenizer"]:
        raise click.UsageError("With --embed, the chunks are made to fit that model. Remove --tokenizer.")
    if not embedder and (unused := loading.set_beyond(())):
        raise click.UsageError(f"{unused[0].flags[0]} is for the model that embeds. Pass --embed, or remove it.")
    source, target, options, session = job_settings(_stored_pages(source), output, flags)
    earlier = target.parts if embedder and options.resumes and not options.redoes else None
    table = parsed_table(source, flags["key"], flags["keep"], flags["page_col"], earlier)
    if not table.count:
        raise ValueError("The input has no pages. Check the path.")
    backend = Chunker(LocalModel.named(embedder or flags["tokenizer"] or DEFAULT_TEXT_EMBEDDER, loading, None))
    given, layout = given_options(flags, Chunking), functools.partial(chunk_columns, table.columns)
    config = configure(backend, given, layout, task_type=ChunkAndEmbed if embedder else Chunk)
    plan = make_plan(table, config, given, options, target, {"choices_col": None})
    execute(plan, replace(target, row_number=CHUNK_INDEX), session, flags["no_spark"])


chunk.params = [item for item in chunk.params if item.name != "image_col"]


def _stored_pages(source: str) -> str:
    """A CSV or JSON Lines file is exported from a folder of Parquet files beside it."""
    path = sources.local_path(source)
    if os.path.isdir(parts := f"{path}.parts"):
        return parts
    if not (sources.is_uri(path) or os.path.isdir(path) or (os.path.isfile(path) and path.endswith(".parquet"))):
        raise ValueError(f"There is no table of pages at {path}. Run `sparkvlm parse` first, and pass its --output.")
    return path
