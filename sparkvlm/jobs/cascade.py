"""Fits the command's cascade on this machine, and keeps the fit beside the output for a resume."""

from __future__ import annotations

import contextlib
import heapq
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from sparkvlm.backends.cascade.spec import CascadeSpec
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.process import ChildProcess
from sparkvlm.core.usage import Usage
from sparkvlm.jobs import storage
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.local.worker import Worker
from sparkvlm.jobs.plan import Plan
from sparkvlm.review.fitting import CascadeSummary, Fit, Sample, fit

SUFFIX = ".cascade.json"


def fitted(
    plan: Plan, bundle_of: Callable[[ModelSpec], Bundle], output: str, tell: Callable[[str], object]
) -> tuple[Plan, CascadeSummary]:
    spec, stamp, (store, path) = cast(CascadeSpec, plan.spec), plan.stamp(bundle_of), storage.open_location(output)
    path, stored = path.rstrip("/") + SUFFIX, None
    if not plan.overwrite and _exists(plan.parts):
        with contextlib.suppress(FileNotFoundError), store.open_input_stream(path) as file:
            stored = json.loads(file.read())
    if stored and stamp.for_output([stored["stamp"]], output, bool(plan.redo)) == str(stamp):
        found = Fit.parse(stored, path)
        if found.routing.cutoff is not None or found.summary.sample_rows >= _count(plan):
            return replace(plan, spec=replace(spec, routing=found.routing)), found.summary

    def ask() -> Sample:
        tell(f"Fitting the cascade: both models answer {_count(plan):,} rows, on this machine.")
        return _sample(plan, Worker.of(plan, bundle_of))

    found = fit(spec, bool(plan.choices_column), _count(plan), ask)
    if not (stored and plan.redo):  # the other rows are still those of the stored fit
        store.create_dir(path.rpartition("/")[0])
        with store.open_output_stream(f"{path}.partial") as file:
            file.write(json.dumps({**found.stored(), "stamp": str(stamp)}).encode())
        store.move(f"{path}.partial", path)
    spent = Usage(found.summary.served_requests, found.summary.served_tokens)
    return replace(plan, spec=replace(spec, routing=found.routing), spent=spent), found.summary


def _exists(location: str) -> bool:
    store, path = storage.open_location(location)
    return bool(store.get_file_info(path).type)


def _count(plan: Plan) -> int:
    return min(plan.table.count, cast(CascadeSpec, plan.spec).agreement.sample_size)


def _sample(plan: Plan, worker: Worker) -> Sample:
    """By another hash than the job's own order, so that `--sample` shows rows that the fit did not favour."""
    table, access, picked = plan.table, plan.reader.access, defaultdict(set)
    keys = (
        (digest(f"fit {key}"), number, key)
        for number, split in enumerate(table.splits)
        for key, _ in split.keys(table.key, access)
    )
    for _, number, key in heapq.nsmallest(_count(plan), keys):
        picked[number].add(key)
    with contextlib.closing(ChildProcess()) as child:
        splits = [(table.splits[number], some) for number, some in sorted(picked.items())]
        return child.call(worker.sample, splits, access)
