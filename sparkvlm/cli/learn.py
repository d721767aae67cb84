"""`sparkvlm learn`."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import click

from sparkvlm.backends.classifier import descriptor as classifier
from sparkvlm.backends.classifier import learnt as classifier_file
from sparkvlm.backends.cluster import THIS_MACHINE
from sparkvlm.backends.extractor.descriptor import Extractor
from sparkvlm.backends.ocr.descriptor import OcrChoice
from sparkvlm.cli.flags import given_options, option_flags
from sparkvlm.cli.messages import say
from sparkvlm.core.options import FRAME_OPTIONS, Batching, Choosing, Labelling, Loading, Reading, Viewing
from sparkvlm.fields import learnt as extractor_file
from sparkvlm.images import sources
from sparkvlm.images.reader import Reader
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.review import classifying, learning
from sparkvlm.tasks.extract import Extract
from sparkvlm.tasks.questions import Classify

_FILES = (extractor_file.FILE, classifier_file.FILE)


@dataclass(frozen=True, kw_only=True)
class _ChoicesOnly(classifying.Teaching, Choosing, Labelling, Viewing, Batching):
    """The options that `--choices` adds to those that it shares with `--schema`."""

    @classmethod
    def takes(cls, option: str) -> bool:
        return option != "questions" and not Extract.takes(option)


_FOR_CHOICES = {"model", "label_col", *filter(_ChoicesOnly.takes, _ChoicesOnly.declared())}
_FOR_SCHEMA = {
    *("pages", "page_range", *OcrChoice.declared(), *learning.Accuracy.declared()),
    *(set(filter(Extract.takes, Extract.declared())) - Reading.declared().keys() - _ChoicesOnly.declared().keys()),
}


@option_flags(_ChoicesOnly, Extract, OcrChoice, learning.Accuracy)
@click.command()
@click.argument("source", metavar="INPUT")
@click.option("--output", "-o", required=True, metavar="FOLDER", help="Where to write what is learnt.")
@click.option("--labels", required=True, metavar="FILE", help="The right values: CSV, TSV, JSON Lines or Parquet.")
@click.option("--model", "-m", help=f"With --choices, the embedder.  [default: {DEFAULT_EMBEDDER}]")
@click.option("--label-col", help="With --choices, the labels' column of answers.  [default: label or answer]")
@click.option("--key", multiple=True, help="A column that tells rows apart.  [default: row_id, or path]")
@click.option("--image-col", help="A list's or table's column of images or documents.")
@click.option("--overwrite", is_flag=True, help="Replace what the folder has learnt before.")
def learn(source: str, output: str, overwrite: bool, **flags: Any) -> None:
    """Learn from the labelled rows of INPUT: --choices for `run -m FOLDER`, or a --schema for `extract -m FOLDER`."""
    if (flags["choices"] is None) == (flags["output_schema"] is None):
        raise click.UsageError("Pass either --choices, to label images, or --schema, to extract fields.")
    folder, has_choices = Path(output).expanduser(), flags["choices"] is not None
    _refuse(flags, *((_FOR_SCHEMA, "--choices") if has_choices else (_FOR_CHOICES, "--schema")))
    if sources.is_uri(output) or (folder.exists() and not (folder.is_dir() and set(os.listdir(folder)) <= {*_FILES})):
        raise ValueError(f"{output} is neither a new local folder nor one that `learn` wrote. Choose another --output.")
    if any((folder / name).exists() for name in _FILES) and not overwrite:
        raise ValueError(f"{output} exists already. Pass --overwrite to replace it.")
    learnt = (_learn_choices if has_choices else _learn_fields)(sources.local_path(source), flags)
    learnt.save(folder)
    (folder / (extractor_file.FILE if has_choices else classifier_file.FILE)).unlink(missing_ok=True)
    for line in str(learnt.summary).split("\n"):
        say(line)


def _refuse(flags: dict[str, Any], names: Collection[str], beside: str) -> None:
    for flag in click.get_current_context().command.params:
        if flag.name in names and (value := flags[str(flag.name)]) not in (None, ()) and value is not False:
            raise click.UsageError(f"{flag.opts[0]} has no effect with {beside}. Remove it.")


def _learn_choices(source: str, flags: dict[str, Any]) -> classifier_file.LearntClassifier:
    # Imported here, since pyarrow is slow to load and `--help` should not wait for it.
    from sparkvlm.cli.planning import job_config, reading_options, task_keywords
    from sparkvlm.jobs.inputs.kinds import table_of
    from sparkvlm.jobs.learning import LabelledImages

    given, name = given_options(flags, Classify), flags["model"] or DEFAULT_EMBEDDER
    teaching = classifying.Teaching(**given_options(flags, classifying.Teaching))
    table = table_of(source, flags["image_col"], "", flags["max_image_bytes"], bool(given.keys() & FRAME_OPTIONS))
    model = classifier.untrained(name, Loading.taken_from(flags))
    config = job_config(table, model, task_keywords(given), None, False)
    images = LabelledImages(table, Reader.of(reading_options(table, given)), flags["labels"], flags["key"], say)
    labels = images.labels(flags["label_col"])
    classifying.check_count(len(labels))
    named = [(str(label), cell) for label, cell in labels]
    answers = classifying.read_labels(named, cast(Classify, config.task), model.has_zero_shot)
    most = teaching.unlabelled_rows
    say(f"Embedding {len(labels):,} labelled image(s), and up to {most:,} others.", err=True)
    results, others = images.answered(config, [label for label, _ in labels], most)
    rows = [(row, result, answer) for (row, _), result, answer in zip(named, results, answers, strict=True)]
    return classifying.learn(model.reference(name, THIS_MACHINE), cast(Classify, config.task), teaching, rows, others)


def _learn_fields(source: str, flags: dict[str, Any]) -> extractor_file.Learnt:
    from sparkvlm.jobs.config import configure
    from sparkvlm.jobs.inputs.kinds import table_of
    from sparkvlm.jobs.learning import answered, cells_for, labelled_rows

    given = given_options(flags, Extract)
    if given.get("pages", "together") != "together":
        raise click.UsageError("A label is for a whole document. Remove --pages.")
    learning.check_installed()
    accuracy = learning.Accuracy(**given_options(flags, learning.Accuracy))
    table = table_of(source, flags["image_col"], "", flags["max_image_bytes"], bool(given.keys() & FRAME_OPTIONS))
    roots = [root if sources.is_uri(root) else os.path.abspath(root) for root in given.get("allowed_roots", ())]
    ocr = OcrChoice(**given_options(flags, OcrChoice)).ocr
    reader = Extractor.of(ocr, Loading.taken_from(flags), only_reads=True)
    config = configure(reader, {**given, "allowed_roots": [*table.roots, *roots]}, lambda *_: [])
    task = cast(Extract, config.task)
    names = [item.name for item in task.root.fields]
    matched = labelled_rows(table, config, flags["labels"], flags["key"], say)
    if not (found := [label for label in matched if cells_for(names, label)]):
        raise ValueError(f"No column of the labels is named like a field ({', '.join(names)}). Rename one.")
    learning.check_count(len(found))
    say(f"Reading {len(found):,} labelled document(s).", err=True)
    rows = [
        (str(item), read, cells_for(names, item)) for item, read in zip(found, answered(config, found), strict=True)
    ]
    return replace(learning.learn(task, accuracy, rows), ocr=os.path.abspath(ocr) if os.path.isdir(ocr) else ocr)
