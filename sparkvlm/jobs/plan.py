"""What `sparkvlm run` is to do, whichever way it is run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from sparkvlm.backends.endpoint.spec import endpoints_in, identities, least_budget
from sparkvlm.backends.handles import Spec
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.options import Options
from sparkvlm.core.usage import Usage
from sparkvlm.images.reader import Reader
from sparkvlm.jobs.arrow_types import arrow_type
from sparkvlm.jobs.columns import BOOKKEEPING, PAGE, STATE
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.jobs.inputs.table import Table
from sparkvlm.jobs.job import Job
from sparkvlm.jobs.migration import migrate_keys
from sparkvlm.jobs.recognition import Recognition
from sparkvlm.jobs.rows import RowAdapter


@dataclass(frozen=True)
class Plan:
    table: Table
    spec: Spec
    given: Mapping[str, Any]  # the options that flags set, as a fingerprint holds them
    adapter: RowAdapter
    reading: Mapping[str, Any]  # the options about fetching and pages, which apply before the adapter's
    fields: Sequence[tuple[str, str]]  # for each of the prompt's, its column and that column's type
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

    @property
    def reader(self) -> Reader:
        return Reader.of(self.reading)

    @property
    def schema(self) -> pa.Schema:
        """Of the output's files."""
        types = {
            **dict.fromkeys(self.table.columns, "string"),
            PAGE: "integer",
            **{item.name: item.type for item in self.adapter.outputs},
            **{name: kind for name, kind in BOOKKEEPING.items() if name != STATE},
        }
        return pa.schema({name: arrow_type(kind) for name, kind in types.items()})

    def fingerprint(self, bundle_of: Callable[[ModelSpec], Bundle]) -> RunFingerprint:
        declared = Options.declared()
        settings = {name: value for name, value in self.given.items() if declared[name].fingerprint == "settings"}
        prompts = [self.given.get(name) for name, item in declared.items() if item.fingerprint == "prompt"]
        settings.update({"embeds": True} if self.adapter.embeds else {})
        settings.update(self.spec.for_fingerprint())
        checkpoints = identities(self.spec, bundle_of)
        table = self.table
        fingerprint = RunFingerprint(
            checkpoints, prompts, [settings, table.columns, self.choices_column], table.sources, [table.key]
        )
        return replace(fingerprint, source=table.location)

    def job(self, bundle_of: Callable[[ModelSpec], Bundle]) -> Job:
        return Job(
            self.fingerprint(bundle_of),
            resume=not self.overwrite,
            overwrite=self.overwrite,
            prune=self.prune,
            redo=bool(self.redo),
            max_error_rate=self.max_error_rate,
            rows_per_step=self.rows_per_step,
            sample=self.sample,
            budget=least_budget(endpoints_in(self.spec)),
            max_prune=self.max_prune,
            needs_overlap=not self.append,
            replaces_file=self.replaces_file,
            recognise=Recognition(self.parts, self.table, self.schema, self.reader.access, self.append),
            migrate_keys=self.table.migration and functools.partial(migrate_keys, self.parts, self.table, self.schema),
        )


# Fits the plan's cascade, if it has one, and says what that took. Its other arguments are those of `Runner.start`.
Fitting = Callable[[Plan, str, bool], tuple[Plan, Usage]]
