"""What `sparkvlm run` is to do, whichever way it is run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkvlm.backends.cluster import Cluster
from sparkvlm.core.options import Options
from sparkvlm.core.usage import Usage
from sparkvlm.images.reader import Reader
from sparkvlm.jobs.arrow_types import arrow_type
from sparkvlm.jobs.columns import BOOKKEEPING, PAGE, STATE
from sparkvlm.jobs.config import JobConfig
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.jobs.inputs.table import Table
from sparkvlm.jobs.job import Job
from sparkvlm.jobs.recognition import Recognition


@dataclass(frozen=True)
class Plan:
    table: Table
    config: JobConfig
    given: Mapping[str, Any]  # the options that flags set, as a fingerprint holds them
    reading: Mapping[str, Any]  # the options about fetching and pages, which apply before the task's
    fields: Sequence[tuple[str, str]]  # the column that fills each of the prompt's fields, and its type
    choices_column: str | None
    parts: str  # the folder of Parquet files to write
    overwrite: bool
    prune: bool
    max_prune: float
    append: bool
    redo: Sequence[str]
    max_error_rate: float | None
    rows_per_step: int | None
    partitions: int | None
    sample: int | None = None
    replaces_file: bool = False
    fits_cascade: bool = False

    @property
    def reader(self) -> Reader:
        return Reader.of(self.reading)

    @property
    def schema(self) -> pa.Schema:
        """Of the output's files."""
        types = {
            **dict.fromkeys(self.table.columns, "string"),
            PAGE: "integer",
            **{item.name: item.type for item in self.config.outputs},
            **{name: kind for name, kind in BOOKKEEPING.items() if name != STATE},
        }
        return pa.schema({name: arrow_type(kind) for name, kind in types.items()})

    def fingerprint(self, cluster: Cluster) -> RunFingerprint:
        config, table = self.config, self.table
        declared = {**Options.declared(), **config.task.declared()}
        options = {name: value for name, value in self.given.items() if declared[name].fingerprint == "settings"}
        prompts = [self.given.get(name) for name, item in declared.items() if item.fingerprint == "prompt"]
        settings = [config.settings(options), table.columns, self.choices_column]
        models = config.backend.identities(cluster)
        return RunFingerprint(models, prompts, settings, table.sources, [table.key], source=table.location)

    def job(self, cluster: Cluster) -> Job:
        return Job(
            self.fingerprint(cluster),
            resume=not self.overwrite,
            overwrite=self.overwrite,
            prune=self.prune,
            redo=bool(self.redo),
            max_error_rate=self.max_error_rate,
            rows_per_step=self.rows_per_step,
            sample=self.sample,
            budget=self.config.backend.limits.budget,
            max_prune=self.max_prune,
            needs_overlap=not self.append,
            replaces_file=self.replaces_file,
            recognise=Recognition(self.parts, self.table, self.schema, self.reader.access, self.append),
        )


# Fits the plan's cascade, if it has one, and says what that took. Its other arguments are those of `Runner.start`.
Fitting = Callable[[Plan, str, bool], tuple[Plan, Usage]]
