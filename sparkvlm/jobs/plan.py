"""What `sparkvlm run` is to do, whichever way it is run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from sparkvlm.backends.cluster import THIS_MACHINE, Cluster
from sparkvlm.core.options import Options
from sparkvlm.images.reader import Reader
from sparkvlm.images.video.sampling import SECONDS
from sparkvlm.jobs.arrow_types import arrow_type
from sparkvlm.jobs.columns import BOOKKEEPING, PAGE, STATE, free_name
from sparkvlm.jobs.config import JobConfig
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.jobs.inputs.table import Table
from sparkvlm.jobs.job import Job
from sparkvlm.jobs.options import JobOptions
from sparkvlm.jobs.recognition import Recognition


def seconds_column(table: Table, config: JobConfig) -> str:
    return free_name(SECONDS, [*table.columns, *(item.name for item in config.outputs)])


@dataclass(frozen=True)
class Plan:
    table: Table
    config: JobConfig
    given: Mapping[str, Any]  # the options that flags set, as a fingerprint holds them
    reading: Mapping[str, Any]  # the options about fetching and pages, which apply before the task's
    fields: Sequence[tuple[str, str]]  # the column that fills each of the prompt's fields, and its type
    choices_column: str | None
    options: JobOptions
    output: str  # as the user named it
    parts: str  # the folder of Parquet files to write
    replaces_file: bool
    fits_cascade: bool
    tell: Callable[[str], object]  # prints a message for the user
    cluster: Cluster = THIS_MACHINE  # settles a model's precision
    is_fallback: bool = False

    @property
    def reader(self) -> Reader:
        reader = Reader.of(self.reading)
        return replace(reader, paging=replace(reader.paging, keeps_text=self.config.task.needs_text_layer))

    @property
    def seconds_column(self) -> str | None:
        """The column for a frame's time, if the output has frames as rows."""
        is_framed = self.reader.paging.mode == "each" and self.reader.paging.sampling.is_set
        return seconds_column(self.table, self.config) if is_framed else None

    @property
    def schema(self) -> pa.Schema:
        """Of the output's files."""
        types = {
            **dict.fromkeys(self.table.columns, "string"),
            PAGE: "integer",
            **({self.seconds_column: "double"} if self.seconds_column else {}),
            **{item.name: item.type for item in self.config.outputs},
            **{name: kind for name, kind in BOOKKEEPING.items() if name != STATE},
        }
        return pa.schema({name: arrow_type(kind) for name, kind in types.items()})

    def fingerprint(self) -> RunFingerprint:
        config, table = self.config, self.table
        declared = {**Options.declared(), **config.task.declared()}
        options = {name: value for name, value in self.given.items() if declared[name].fingerprint == "settings"}
        prompts = [self.given.get(name) for name, item in declared.items() if item.fingerprint == "prompt"]
        settings = [config.settings(options), table.columns, self.choices_column]
        models = config.backend.identities(self.cluster)
        return RunFingerprint(models, prompts, settings, table.sources, [table.key], source=table.location)

    def job(self) -> Job:
        recognition = Recognition(self.parts, self.table, self.schema, self.reader.access, self.options.append)
        # The command has already refused an existing output, unless it was told to resume or overwrite it.
        options = replace(self.options, resume=not self.options.overwrite)
        budget = self.config.backend.limits.budget
        return Job(self.fingerprint(), options, budget, self.replaces_file, recognition, self.is_fallback)

    def fallback(self) -> Plan | None:
        if (backend := self.config.backend.fallback()) is None:
            return None
        return replace(self, config=replace(self.config, backend=backend), is_fallback=True)
