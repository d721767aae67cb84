"""`sparkvlm learn`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import click

from sparkvlm.backends.extractor.descriptor import Extractor
from sparkvlm.backends.ocr.descriptor import OcrChoice
from sparkvlm.cli.flags import given_options, option_flags
from sparkvlm.cli.messages import say
from sparkvlm.core.options import Loading
from sparkvlm.fields.learnt import FILE
from sparkvlm.images import sources
from sparkvlm.review import learning
from sparkvlm.tasks.extract import Extract


@option_flags(Extract, OcrChoice, learning.Accuracy)
@click.command()
@click.argument("source", metavar="INPUT")
@click.option("--output", "-o", required=True, metavar="FOLDER", help="Where to write what is learnt.")
@click.option("--labels", required=True, metavar="FILE", help="The right values: CSV, TSV, JSON Lines or Parquet.")
@click.option("--key", multiple=True, help="A column that tells rows apart.  [default: row_id, or path]")
@click.option("--image-col", help="A list's or table's column of documents.")
@click.option("--overwrite", is_flag=True, help="Replace what the folder has learnt before.")
def learn(source: str, output: str, labels: str, key: Sequence[str], overwrite: bool, **flags: Any) -> None:
    """Learn a schema's fields from the labelled documents in INPUT, for `extract -m FOLDER`."""
    # Imported here, since pyarrow is slow to load and `--help` should not wait for it.
    from sparkvlm.jobs.config import configure
    from sparkvlm.jobs.inputs.kinds import table_of
    from sparkvlm.jobs.learning import answered, cells_for, labelled_rows

    folder, given = Path(output).expanduser(), given_options(flags, Extract)
    if sources.is_uri(output) or (folder.exists() and not (folder.is_dir() and set(os.listdir(folder)) <= {FILE})):
        raise ValueError(f"{output} is neither a new local folder nor one that `learn` wrote. Choose another --output.")
    if (folder / FILE).exists() and not overwrite:
        raise ValueError(f"{output} exists already. Pass --overwrite to replace it.")
    if given.get("pages", "together") != "together":
        raise click.UsageError("A label is for a whole document. Remove --pages.")
    learning.check_installed()
    accuracy = learning.Accuracy(**given_options(flags, learning.Accuracy))
    table = table_of(sources.local_path(source), flags["image_col"], "", flags["max_image_bytes"])
    roots = [root if sources.is_uri(root) else os.path.abspath(root) for root in given.get("allowed_roots", ())]
    ocr = OcrChoice(**given_options(flags, OcrChoice)).ocr
    reader = Extractor.of(ocr, Loading.taken_from(flags), only_reads=True)
    config = configure(reader, {**given, "allowed_roots": [*table.roots, *roots]}, lambda *_: [])
    task = cast(Extract, config.task)
    names = [item.name for item in task.root.fields]
    if not (found := [label for label in labelled_rows(table, config, labels, key, say) if cells_for(names, label)]):
        raise ValueError(f"No column of the labels is named like a field ({', '.join(names)}). Rename one.")
    learning.check_count(len(found))
    say(f"Reading {len(found):,} labelled document(s).", err=True)
    rows = [
        (str(item), read, cells_for(names, item)) for item, read in zip(found, answered(config, found), strict=True)
    ]
    learnt = learning.learn(task, accuracy, rows)
    replace(learnt, ocr=os.path.abspath(ocr) if os.path.isdir(ocr) else ocr).save(folder)
    for line in str(learnt.summary).split("\n"):
        say(line)
