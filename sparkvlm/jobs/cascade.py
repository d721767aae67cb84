"""Fits the command's cascade on this machine, and keeps the fit beside the output for a resume."""

from __future__ import annotations

import contextlib
import json
from dataclasses import replace
from typing import cast

from sparkvlm.backends.cascade.descriptor import ModelCascade
from sparkvlm.core.process import ChildProcess
from sparkvlm.core.usage import Usage
from sparkvlm.jobs import storage
from sparkvlm.jobs.fingerprint import is_amending
from sparkvlm.jobs.local.worker import Worker
from sparkvlm.jobs.plan import Plan
from sparkvlm.review.fitting import Fit, Sample, fit

SUFFIX = ".cascade.json"
_JOB = "job"  # in the stored fit: the fingerprint of the job that it was made for


def fitted(plan: Plan, fingerprint: str, resuming: bool) -> tuple[Plan, Usage]:
    """Return the plan with its cascade fitted, and what that cost. The job must hold its claim on the output."""
    if not plan.fits_cascade:
        return plan, Usage()
    cascade = cast(ModelCascade, plan.config.backend)
    (store, path), found, amending = storage.open_location(plan.output), None, is_amending(fingerprint)
    path, size, spent = path.rstrip("/") + SUFFIX, cascade.agreement.sample_size, Usage()
    if resuming and not amending:
        with contextlib.suppress(FileNotFoundError), store.open_input_stream(path) as file:
            stored = json.loads(file.read())
            # A fit from before format 3 names no job, and is taken to be this output's.
            if plan.fingerprint().matches(stored.get(_JOB, fingerprint), plan.output):
                found = Fit.parse(stored, path)
    # A fit that had too few rows is made again when there are more.
    if found is None or (found.routing.cutoff is None and found.summary.sample_rows < min(size, plan.table.count)):
        found = _fit(plan, cascade)
        spent = Usage(found.summary.served_requests, found.summary.served_tokens)
        if not amending:  # otherwise the other rows are still those of the stored fit
            with store.open_output_stream(f"{path}.partial") as file:
                file.write(json.dumps({**found.stored(), _JOB: fingerprint}).encode())
            store.move(f"{path}.partial", path)
    plan.tell(str(found.summary))
    return replace(plan, config=replace(plan.config, backend=replace(cascade, routing=found.routing))), spent


def _fit(plan: Plan, cascade: ModelCascade) -> Fit:
    worker = Worker.of(replace(plan, config=replace(plan.config, tally_file=None)))
    table, access = plan.table, plan.reader.access
    with contextlib.closing(ChildProcess()) as child:
        places = child.call(worker.pick, table, access, cascade.agreement.sample_size)

        def ask() -> Sample:
            plan.tell(f"Fitting the cascade: both models answer {len(places):,} rows, on this machine.")
            return child.call(worker.sample, table, access, places)

        return fit(cascade, bool(plan.choices_column), len(places), ask)
