"""Checks the flags of `sparkvlm run` against the input and the model, before anything runs."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.cli.flags import DEFAULTS
from sparkvlm.cli.messages import say
from sparkvlm.cli.output import OutputPath
from sparkvlm.core.declaration import SpeltDefault
from sparkvlm.core.options import DEFAULT_FPS, FRAME_OPTIONS, Options, Reading
from sparkvlm.images import formats, sources
from sparkvlm.images.reader import Reader
from sparkvlm.images.video.sampling import SECONDS
from sparkvlm.jobs import storage
from sparkvlm.jobs.columns import PAGE, table_columns
from sparkvlm.jobs.config import JobConfig, configure
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.inputs.table import Table
from sparkvlm.jobs.options import JobOptions
from sparkvlm.jobs.plan import Plan, seconds_column
from sparkvlm.questions.frames import Frame
from sparkvlm.tasks.task import Task

_ACCESS = ("allowed_roots", "allowed_hosts")


def task_keywords(given: dict[str, Any]) -> dict[str, Any]:
    """The command fetches files and renders pages itself, so the task gets only the limits on their size."""
    return {name: value for name, value in given.items() if name not in Reading.declared() or name == "max_image_bytes"}


def job_config(
    table: Table, backend: Descriptor, keywords: dict[str, Any], task_type: type[Task] | None, row_choices: bool
) -> JobConfig:
    # That limit is on files, and a rendered page can be larger than its PDF.
    keywords = {**keywords, "max_image_bytes": sys.maxsize}
    layout = functools.partial(table_columns, [*table.columns, PAGE])
    return configure(backend, keywords, layout, task_type=task_type, row_choices=row_choices)


def with_or_without_videos(
    opened: Callable[[bool | None], tuple[Table, JobConfig]], given: dict[str, Any], options: JobOptions, parts: str
) -> tuple[Table, JobConfig]:
    """Open the input. A flag for frames asks for its videos. Without one, a job that resumes goes on as it began."""
    if given.keys() & FRAME_OPTIONS:
        return opened(True)
    if not (options.resumes and (names := storage.column_names(parts))):
        return opened(None)
    if given.get("pages", "each") != "each":  # a clip is one row, and there is no column of times to tell by
        paths = (batch["path"].to_pylist() for batch in storage.batches(storage.open_dataset(parts), ["path"]))
        return opened("path" in names and any(formats.is_named_as_video(path or "") for some in paths for path in some))
    may_have_frames = any(name.endswith(SECONDS) for name in names)
    table, config = opened(may_have_frames)
    if may_have_frames:  # unless that column is an answer, or the input's
        return (table, config) if seconds_column(table, config) in names else opened(False)
    return table, config


def make_plan(
    table: Table,
    config: JobConfig,
    given: dict[str, Any],
    options: JobOptions,
    output: OutputPath,
    flags: dict[str, Any],
) -> Plan:
    """`given` are the options that the flags set."""
    if not table.count:
        raise ValueError(f"The input has no images ({len(table.skipped)} other file(s) were skipped). Check the path.")
    if options.prune and table.unlisted:
        raise ValueError(f"--prune would remove the rows of a folder that could not be read: {table.unlisted[0]}.")
    reading, chosen = reading_options(table, given), flags["choices_col"]
    fields = [_column(table, field, "The prompt") for field in config.fields]
    return Plan(
        *(table, config, _for_fingerprint(config, {**given, **reading}), reading),
        fields=[(name, "json" if name in table.json_columns else "string") for name in fields],
        choices_column=chosen and _column(table, chosen, "--choices-col"),
        fits_cascade=flags.get("first") is not None,
        options=options,
        output=output.path,
        parts=output.parts,
        replaces_file=os.path.isfile(output.path),
        tell=lambda text: say(*text.splitlines()),
    )


def _for_fingerprint(config: JobConfig, given: dict[str, Any]) -> dict[str, Any]:
    declared = {**Options.declared(), **config.task.declared()}
    # `pages` is recorded whether or not its flag was passed.
    values = {
        name: value if name == "pages" else declared[name].for_fingerprint(value) for name, value in given.items()
    }
    # Choices and schemas have default prompts of their own.
    if given.get("prompt") == Frame.default and not (config.row_choices or given.keys() & {"choices", "output_schema"}):
        values["prompt"] = SpeltDefault(Frame.default)
    return values


def reading_options(table: Table, given: dict[str, Any]) -> dict[str, Any]:
    reading = {name: value for name, value in given.items() if name in Reading.declared()}
    if not table.has_files:
        if reading.keys() - _ACCESS:
            raise ValueError("This table holds decoded pixels, so the flags for files and pages do not apply.")
        return {}
    roots = [root if sources.is_uri(root) else os.path.abspath(root) for root in reading.get("allowed_roots", ())]
    pixels = {name: value for name, value in given.items() if name == "max_image_pixels"}
    if table.image_type == "structs" and reading.setdefault("pages", "together") == "each":
        raise ValueError("--pages each needs one document in a row, and this column holds lists. Remove it.")
    if table.has_videos and reading.keys().isdisjoint(FRAME_OPTIONS):
        reading["fps"] = DEFAULT_FPS
    reading = {**DEFAULTS, **reading, **pixels, "allowed_roots": [*table.roots, *roots]}
    Reader.of(reading)
    return reading


def _column(table: Table, name: str, needed_by: str) -> str:
    found = headers.find(table.columns, f"input_{name}", ()) or headers.find(table.columns, name, ())
    if found is None:
        raise ValueError(f"{needed_by} reads the column {name!r}, but the input has only: {', '.join(table.columns)}.")
    return found
