"""`sparkvlm run`, `embed`, `parse`, `ocr` and `extract`: their flags, and their input."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from sparkvlm.backends.cascade.descriptor import Agreement
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.backends.ocr.descriptor import OcrChoice
from sparkvlm.cli.flags import WHOLE_DOCUMENTS, given_options, option_flags
from sparkvlm.cli.models import Keywords, extractor_of, model_of, ocr_of, parser_of
from sparkvlm.core.options import Options
from sparkvlm.core.serving import Serving
from sparkvlm.images import sources
from sparkvlm.jobs.options import MAX_ERROR_RATE, MAX_PRUNE, JobOptions
from sparkvlm.models import DEFAULT_EMBEDDER, DEFAULT_MODEL, DEFAULT_PARSER
from sparkvlm.tasks.embed import Embed
from sparkvlm.tasks.extract import Extract
from sparkvlm.tasks.ocr import ReadText
from sparkvlm.tasks.parse import Parse
from sparkvlm.tasks.task import Task

if TYPE_CHECKING:
    from sparkvlm.cli.output import OutputPath
    from sparkvlm.jobs.config import JobConfig
    from sparkvlm.jobs.inputs.table import Table

_JOB_FLAGS = [
    click.option("--output", "-o", required=True, help="Where to write: .parquet (a folder), .jsonl or .csv."),
    click.option("--image-col", help="A list's or table's column of images."),
    click.option("--overwrite", is_flag=True, help="Replace an existing output."),
    click.option("--resume", is_flag=True, help="Continue an existing output: answer new, changed and retryable rows."),
    click.option(
        "--redo", multiple=True, metavar="KIND", help="Resume, and redo this kind of error with these settings."
    ),
    click.option("--prune", is_flag=True, help="Resume, and remove the rows that have left the input."),
    click.option(
        "--max-prune",
        type=float,
        default=MAX_PRUNE,
        show_default=True,
        help="Refuse to prune above this share of rows.",
    ),
    click.option("--append", is_flag=True, help="Resume, even if the input has none of the output's rows."),
    click.option("--sample", type=int, metavar="N", help="Answer N rows picked at random, and estimate the whole job."),
    click.option(
        "--max-error-rate",
        type=float,
        default=MAX_ERROR_RATE,
        show_default=True,
        help="Stop above this share of errors.",
    ),
    click.option(
        "--rows-per-step", type=int, help="How many rows are committed at a time.  [default: ten minutes' worth]"
    ),
    click.option("--master", help="A Spark master, or an sc:// address.  [default: this machine]"),
    click.option("--conf", multiple=True, metavar="KEY=VALUE", help="A Spark setting."),
    click.option("--num-partitions", type=int, help="Tasks in each step.  [default: one for each worker]"),
    click.option("--no-spark", is_flag=True, help="Run without Spark."),
]


def job_flags(model: str | None, source: str = "INPUT") -> Callable[[Callable[..., None]], Callable[..., None]]:
    """`model` is the default of --model, or None for a command without that flag."""
    flag = click.option("--model", "-m", default=model, show_default=True, help="A Hugging Face id or a folder.")
    flags = [click.argument("source", metavar=source), _JOB_FLAGS[0], *([flag] if model else []), *_JOB_FLAGS[1:]]
    return lambda command: functools.reduce(lambda made, add: add(made), reversed(flags), command)


@option_flags(Options, Serving, Agreement)
@click.command()
@job_flags(DEFAULT_MODEL)
@click.option("--prompt-col", help="The input's column of prompts.  [default: prompt or question]")
@click.option("--choices-col", help="Its column of each row's choices: an array, or as for --choices.")
@click.option("--endpoint", metavar="URL", help="A server that speaks OpenAI's chat completions; -m names its model.")
@click.option("--first", metavar="MODEL", help="A cheap local model that answers the rows that it is sure of.")
def run(source: str, output: str, **flags: Any) -> None:
    """Ask about every image in INPUT: a folder, a glob, tar or zip files, a Parquet or Delta table, or a list."""
    if flags["endpoint"] and click.get_current_context().get_parameter_source("model") == ParameterSource.DEFAULT:
        raise click.UsageError("--endpoint needs -m, the name that the server has for its model.")
    _start(source, output, flags, model_of)


@option_flags(Embed)
@click.command()
@job_flags(DEFAULT_EMBEDDER)
def embed(source: str, output: str, **flags: Any) -> None:
    """Write a unit vector for every image in INPUT, which is as for `run`."""
    _start(source, output, flags, model_of, Embed)


@option_flags(Parse, OcrChoice)
@click.command()
@job_flags(DEFAULT_PARSER)
def parse(source: str, output: str, **flags: Any) -> None:
    """Write Markdown, tables and elements for every page of the PDFs and scans in INPUT, which is as for `run`."""
    _start(source, output, flags, parser_of, Parse)


@option_flags(OcrChoice, ReadText)
@click.command()
@job_flags(None)
def ocr(source: str, output: str, **flags: Any) -> None:
    """Write the text, and the words with their boxes, of every page in INPUT, which is as for `run`."""
    _start(source, output, flags, ocr_of, ReadText)


@option_flags(Extract, OcrChoice, Serving)
@click.command()
@job_flags(None)
@click.option("--model", "-m", help="A folder that `learn` wrote, or a model to ask about the fields that are unsure.")
@click.option("--endpoint", metavar="URL", help="A server that speaks OpenAI's chat completions; -m names its model.")
def extract(source: str, output: str, **flags: Any) -> None:
    """Write a schema's fields, and where each is printed, for every document in INPUT, which is as for `run`."""
    _start(source, output, flags, extractor_of, Extract)


def _start(
    source: str,
    output: str,
    flags: dict[str, Any],
    backend_of: Callable[[Keywords, Keywords], tuple[Descriptor, Keywords]],
    task_type: type[Task] | None = None,
) -> None:
    """By default the task is the backend's first."""
    # Imported here, since pyarrow is slow to load and `--help` should not wait for it.
    from sparkvlm.cli.advice import suggest_extract
    from sparkvlm.cli.execute import execute
    from sparkvlm.cli.planning import job_config, make_plan, task_keywords, with_or_without_videos
    from sparkvlm.jobs.inputs.kinds import table_of

    if task_type and task_type.reads_one_page and flags["pages"] == "together":
        raise click.UsageError("This command writes a row for each page. Remove --pages.")
    flags = {"prompt_col": None, "choices_col": None, **flags}
    source, target, options, session = job_settings(source, output, flags)
    given = given_options(flags, task_type or Options)
    backend, keywords = backend_of(flags, task_keywords(given))
    if backend.tasks[0].reads_whole_documents:
        given = {**WHOLE_DOCUMENTS, **given}
    reads_prompts = task_type is None and backend.reads_prompts
    if flags["prompt_col"] and not reads_prompts:
        raise ValueError(f"{flags['model']} reads no prompt. Remove --prompt-col, or pass a model that writes text.")
    prompt_col = (flags["prompt_col"] or None) if reads_prompts else ""

    def opened(videos: bool | None) -> tuple[Table, JobConfig]:
        table = table_of(source, flags["image_col"], prompt_col, flags["max_image_bytes"], videos)
        return table, job_config(table, backend, keywords, task_type, bool(flags["choices_col"]))

    table, config = with_or_without_videos(opened, given, options, target.parts)
    plan = make_plan(table, config, given, options, target, flags)
    if task_type is None and given.get("output_schema"):
        suggest_extract(plan)
    execute(plan, target, session, flags["no_spark"])


def job_settings(source: str, output: str, flags: dict[str, Any]) -> tuple[str, OutputPath, JobOptions, dict[str, Any]]:
    """From `job_flags`: the input's path, the checked output, how it is treated, and the Spark session's settings."""
    from sparkvlm.cli.output import OutputPath

    options = JobOptions(**{item.name: flags[item.name] for item in fields(JobOptions) if item.name in flags})
    source, target = sources.local_path(source), OutputPath.at(sources.local_path(output))
    target.check(source, options.overwrite, options.resumes)
    if not all("=" in item for item in flags["conf"]):
        raise click.UsageError("--conf takes KEY=VALUE.")
    session = {"master": flags["master"], "params": dict(item.split("=", 1) for item in flags["conf"])}
    return source, target, options, {**session, "device": flags["device"]}
