"""Checks the flags of `sparkvlm run` against the input and the model, before anything runs."""

from __future__ import annotations

import os
import sys
from typing import Any

from sparkvlm.backends.handles import Spec
from sparkvlm.backends.parser.spec import ParserSpec
from sparkvlm.cli.flags import DEFAULTS, given_options
from sparkvlm.cli.models import shared_out
from sparkvlm.cli.output import OutputPath
from sparkvlm.core.declaration import SpeltDefault
from sparkvlm.core.options import EmbeddingOptions, Options, Parsing, Reading
from sparkvlm.images import sources
from sparkvlm.images.reader import Reader
from sparkvlm.jobs import columns
from sparkvlm.jobs.columns import PAGE
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.inputs.table import Table
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.rows import RowAdapter
from sparkvlm.questions.frames import Frame

_ACCESS = ("allowed_roots", "allowed_hosts")
_JOB_FLAGS = ("overwrite", "prune", "max_prune", "append", "redo", "max_error_rate", "rows_per_step", "sample")


def make_plan(table: Table, spec: Spec, output: OutputPath, flags: dict[str, Any], embeds: bool) -> Plan:
    if not table.count:
        raise ValueError(f"The input has no images ({len(table.skipped)} other file(s) were skipped). Check the path.")
    if flags["prune"] and table.unlisted:
        raise ValueError(f"--prune would remove the rows of a folder that could not be read: {table.unlisted[0]}.")
    given, chosen = given_options(flags), flags["choices_col"]
    reading = _reading(table, given)
    # The pages are single images by the time that the model gets them, but no smaller than their limits.
    keywords = {name: value for name, value in given.items() if name not in reading or name.startswith("max_image_")}
    spec, keywords = shared_out(spec, keywords)
    keywords["max_image_bytes"] = sys.maxsize  # it is a limit on files, and a rendered page can be larger than its PDF
    checked = (EmbeddingOptions if embeds else Options)(**keywords)
    outputs = columns.flat_outputs(
        checked, bool(chosen), spread=True, taken=[*table.columns, PAGE], optional=spec.columns
    )
    adapter = RowAdapter(keywords, bool(chosen), outputs, embeds=embeds, more_fields=spec.fields(bool(chosen)))
    fields = [_column(table, field, "The prompt") for field in adapter.fields]
    choices = chosen and _column(table, chosen, "--choices-col")
    spec.check(checked, bool(chosen))
    return Plan(
        *(table, spec, _as_stamped(spec, {**given, **reading}, bool(chosen)), adapter, reading),
        fields=[(name, "json" if name in table.json_columns else "string") for name in fields],
        choices_column=choices,
        parts=output.parts,
        replaces_file=os.path.isfile(output.path),
        partitions=flags["num_partitions"],
        **{name: flags[name] for name in _JOB_FLAGS},
    )


def _as_stamped(spec: Spec, given: dict[str, Any], row_choices: bool) -> dict[str, Any]:
    declared = {**Options.declared(), **(Parsing.declared() if isinstance(spec, ParserSpec) else {})}
    # `pages` is there whether or not its flag was passed.
    stamped = {
        name: value if name == "pages" else declared[name].for_fingerprint(value) for name, value in given.items()
    }
    # Choices and schemas have default prompts of their own.
    if given.get("prompt") == Frame.default and not (row_choices or given.keys() & {"choices", "output_schema"}):
        stamped["prompt"] = SpeltDefault(Frame.default)
    return stamped


def _reading(table: Table, given: dict[str, Any]) -> dict[str, Any]:
    reading = {name: value for name, value in given.items() if name in Reading.declared()}
    if not table.has_files:
        if reading.keys() - _ACCESS:
            raise ValueError("This table holds decoded pixels, so the flags for files and pages do not apply.")
        return {}
    roots = [root if sources.is_uri(root) else os.path.abspath(root) for root in reading.get("allowed_roots", ())]
    pixels = {name: value for name, value in given.items() if name == "max_image_pixels"}
    if table.image_type == "structs" and reading.setdefault("pages", "together") == "each":
        raise ValueError("--pages each needs one document in a row, and this column holds lists. Remove it.")
    reading = {**DEFAULTS, **reading, **pixels, "allowed_roots": [*table.roots, *roots]}
    Reader.of(reading)
    return reading


def _column(table: Table, name: str, needed_by: str) -> str:
    found = headers.find(table.columns, f"input_{name}", ()) or headers.find(table.columns, name, ())
    if found is None:
        raise ValueError(f"{needed_by} reads the column {name!r}, but the input has only: {', '.join(table.columns)}.")
    return found
