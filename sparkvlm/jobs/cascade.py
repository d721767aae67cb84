"""Fits the command's cascade on this machine, and keeps the fit beside the output for a resume."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from sparkvlm.backends.cascade.spec import CascadeSpec
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.process import ChildProcess
from sparkvlm.core.usage import Usage
from sparkvlm.jobs import storage
from sparkvlm.jobs.columns import STAMP
from sparkvlm.jobs.local.worker import Worker
from sparkvlm.jobs.plan import Plan
from sparkvlm.jobs.stamp import is_amending
from sparkvlm.review.fitting import CascadeSummary, Fit, Sample, fit

SUFFIX = ".cascade.json"


def fitted(
    plan: Plan, bundle_of: Callable[[ModelSpec], Bundle], output: str, tell: Callable[[str], object]
) -> tuple[Plan, CascadeSummary]:
    spec, stamp, (store, path) = cast(CascadeSpec, plan.spec), plan.stamp(bundle_of), storage.open_location(output)
    path, stored, earlier = path.rstrip("/") + SUFFIX, None, () if plan.overwrite else _stamps(plan.parts)
    amending = is_amending(stamp.for_output(earlier, output, bool(plan.redo)))  # refuses now, before anything is paid
    if earlier and not amending:
        with contextlib.suppress(FileNotFoundError), store.open_input_stream(path) as file:
            stored = Fit.parse(json.loads(file.read()), path)
    size, access, worker = spec.agreement.sample_size, plan.reader.access, Worker.of(plan, bundle_of)
    # One that had too few rows is made again when there are more.
    if stored and (stored.routing.cutoff is not None or stored.summary.sample_rows >= min(size, plan.table.count)):
        return replace(plan, spec=replace(spec, routing=stored.routing)), stored.summary

    with contextlib.closing(ChildProcess()) as child:
        places = child.call(worker.pick, plan.table, access, size)

        def ask() -> Sample:
            tell(f"Fitting the cascade: both models answer {len(places):,} rows, on this machine.")
            return child.call(worker.sample, plan.table, access, places)

        found = fit(spec, bool(plan.choices_column), len(places), ask)
    if not amending:  # otherwise the other rows are still those of the stored fit
        store.create_dir(path.rpartition("/")[0])
        with store.open_output_stream(f"{path}.partial") as file:
            file.write(json.dumps(found.stored()).encode())
        store.move(f"{path}.partial", path)
    spent = Usage(found.summary.served_requests, found.summary.served_tokens)
    return replace(plan, spec=replace(spec, routing=found.routing), spent=spent), found.summary


def _stamps(parts: str) -> set[str | None]:
    try:
        dataset = storage.open_dataset(parts)
    except FileNotFoundError:
        return set()
    batches = storage.batches(dataset, [STAMP]) if STAMP in dataset.schema.names else ()
    return {stamp for batch in batches for stamp in batch[STAMP].unique().to_pylist()}
