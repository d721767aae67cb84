"""Fits the command's cascade on this machine, and keeps the fit beside the output for a resume."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from dataclasses import replace

from sparkvlm.backends.cascade.spec import CascadeSpec
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.process import ChildProcess
from sparkvlm.core.usage import Usage
from sparkvlm.jobs import storage
from sparkvlm.jobs.fingerprint import is_amending
from sparkvlm.jobs.local.worker import Worker
from sparkvlm.jobs.plan import Plan
from sparkvlm.review.fitting import Fit, Sample, fit

SUFFIX = ".cascade.json"
_JOB = "job"  # in the stored fit: the fingerprint of the job that it was made for


def fitted(
    bundle_of: Callable[[ModelSpec], Bundle],
    output: str,
    tell: Callable[[str], object],
    plan: Plan,
    fingerprint: str,
    resuming: bool,
) -> tuple[Plan, Usage]:
    """With its first three arguments given, it is a `Fitting`. The job holds its claim on the output by then."""
    if not isinstance(spec := plan.spec, CascadeSpec):
        return plan, Usage()
    (store, path), found, amending = storage.open_location(output), None, is_amending(fingerprint)
    path, size, spent = path.rstrip("/") + SUFFIX, spec.agreement.sample_size, Usage()
    if resuming and not amending:
        with contextlib.suppress(FileNotFoundError), store.open_input_stream(path) as file:
            stored = json.loads(file.read())
            # A fit from before format 3 names no job, and is taken to be this output's.
            if plan.fingerprint(bundle_of).matches(stored.get(_JOB, fingerprint), output):
                found = Fit.parse(stored, path)
    # One that had too few rows is made again when there are more.
    if found is None or (found.routing.cutoff is None and found.summary.sample_rows < min(size, plan.table.count)):
        found = _fit(plan, spec, bundle_of, tell)
        spent = Usage(found.summary.served_requests, found.summary.served_tokens)
        if not amending:  # otherwise the other rows are still those of the stored fit
            with store.open_output_stream(f"{path}.partial") as file:
                file.write(json.dumps({**found.stored(), _JOB: fingerprint}).encode())
            store.move(f"{path}.partial", path)
    tell(str(found.summary))
    return replace(plan, spec=replace(spec, routing=found.routing)), spent


def _fit(plan: Plan, spec: CascadeSpec, bundle_of: Callable[[ModelSpec], Bundle], tell: Callable[[str], object]) -> Fit:
    worker = Worker.of(replace(plan, adapter=replace(plan.adapter, tally_file=None)), bundle_of)
    table, access = replace(plan.table, migration=None), plan.reader.access
    with contextlib.closing(ChildProcess()) as child:
        places = child.call(worker.pick, table, access, spec.agreement.sample_size)

        def ask() -> Sample:
            tell(f"Fitting the cascade: both models answer {len(places):,} rows, on this machine.")
            return child.call(worker.sample, table, access, places)

        return fit(spec, bool(plan.choices_column), len(places), ask)
