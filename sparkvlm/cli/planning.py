"""Checks the flags of `sparkvlm run` against the input and the model, before anything runs."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from sparkvlm.backends.options import Options, reader_from
from sparkvlm.bundles.source import Source
from sparkvlm.images import sources
from sparkvlm.jobs import columns, ledger
from sparkvlm.jobs.inputs import headers
from sparkvlm.jobs.plan import Plan, Table
from sparkvlm.models.family import VisionFamily

_READING = ("pages", "page_range", "resolution", "max_pages", "max_image_bytes", "fetch_timeout", "fetch_retries")


def make_plan(table: Table, parts: str, flags: dict[str, Any]) -> Plan:
    if not table.count:
        raise ValueError(f"The input has no images ({len(table.skipped)} other file(s) were skipped). Check the path.")
    stepping = [flags.pop(name) for name in ("max_error_rate", "rows_per_step", "num_partitions")]
    ledger.check_limits(*stepping)
    name, engine, precision, device = (flags.pop(name) for name in ("model", "engine", "precision", "device"))
    reading, chosen = _reading(table, flags), flags.pop("choices_col")
    options = {key: value for key, value in {**_constraints(flags), **flags}.items() if value is not None}
    checked = Options(**options)
    outputs = columns.flat_outputs(checked, bool(chosen), spread=True)
    columns.check_free([item.name for item in outputs], [*table.columns, "page"])
    fields = {field: _column(table, field, "The prompt") for field in columns.template_fields(checked, bool(chosen))}
    choices = chosen and _column(table, chosen, "--choices-col")
    source = Source.resolve(name)
    if not isinstance(family := source.family(), VisionFamily):
        raise ValueError(f"{name} is a {family.name} model, which reads no images. Pass a vision model.")
    checked.check_for(family, bool(chosen))
    return Plan(table, source, engine, precision, device, options, reading, fields, choices, outputs, parts, *stepping)


def _reading(table: Table, flags: dict[str, Any]) -> dict[str, Any]:
    roots = [root if sources.is_uri(root) else os.path.abspath(root) for root in flags.pop("allow_root")]
    access = {"allowed_roots": [*table.roots, *roots], "allowed_hosts": list(flags.pop("allow_host"))}
    given = {key: value for key in _READING if (value := flags.pop(key)) is not None}
    if not table.has_files:
        if given:
            raise ValueError("This table holds decoded pixels, so the flags for files and pages do not apply.")
        return {}
    if flags["max_image_pixels"] is not None:
        given["max_image_pixels"] = flags["max_image_pixels"]
    reading = {"pages": "each", **access, **given}
    reader_from(reading)
    return reading


def _constraints(flags: dict[str, Any]) -> dict[str, Any]:
    choices, schema, questions = (flags.pop(name) for name in ("choices", "schema", "questions"))
    try:
        questions = questions and json.loads(_text_or_file(questions))
    except json.JSONDecodeError as error:
        raise ValueError(f"--questions is neither JSON nor a file that holds JSON: {error}.") from None
    return {
        "choices": choices and columns.listed(choices),
        "output_schema": schema and _text_or_file(schema),
        "output_regex": flags.pop("regex"),
        "questions": questions,
        "stop_strings": list(flags.pop("stop")) or None,
    }


def _text_or_file(value: str) -> str:
    if value.lower().endswith(".json") and not os.path.isfile(value):
        raise ValueError(f"There is no file {value}. Check the path.")
    return Path(value).read_text(encoding="utf-8-sig") if os.path.isfile(value) else value


def _column(table: Table, name: str, needed_by: str) -> str:
    found = headers.find(table.columns, f"input_{name}", ()) or headers.find(table.columns, name, ())
    if found is None:
        raise ValueError(f"{needed_by} reads the column {name!r}, but the input has only: {', '.join(table.columns)}.")
    return found
