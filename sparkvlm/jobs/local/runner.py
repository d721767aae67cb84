"""`sparkvlm run` without Spark. It writes the same files, so either way can resume the other."""

from __future__ import annotations

import itertools
import random
import shutil
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkvlm.backends import hardware
from sparkvlm.backends.model import Model
from sparkvlm.backends.options import reader_from
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.request import Request
from sparkvlm.images import pages
from sparkvlm.jobs import ledger
from sparkvlm.jobs.columns import choices_in
from sparkvlm.jobs.inputs.parquet import open_dataset, parquet_rows
from sparkvlm.jobs.ledger import JobStats
from sparkvlm.jobs.local.arrow_types import arrow_type
from sparkvlm.jobs.plan import IMAGE, PROMPT, Plan
from sparkvlm.questions import templates

Row = Mapping[str, Any]


def run(plan: Plan, bundle: Bundle, advance: Callable[[], object]) -> JobStats:
    started, table, stamp = time.monotonic(), plan.table, plan.stamp(bundle.manifest)
    done, retried = _reopen(plan, stamp)
    rows: Iterable[Row]
    if table.rows is None:
        assert table.parquet is not None
        rows = parquet_rows(table.parquet)
    else:
        rows = random.Random(0).sample(table.rows, len(table.rows))  # so that each step is a fair sample
    stats = JobStats(skipped=sum(row[table.key] in done for row in table.rows) if table.rows else len(done))
    pending = table.count - stats.skipped
    watch = ledger.ErrorWatch(plan.max_error_rate, pending, retried)
    model = Model(bundle, hardware.choose_engine(plan.engine, plan.device), plan.device, hardware.cores())
    answered = _answers(plan, model, (row for row in rows if row[table.key] not in done), advance)
    keys = (list(group) for _, group in itertools.groupby(answered, lambda row: row[table.key]))
    outputs = {item.name: arrow_type(item.type) for item in plan.outputs}
    schema = pa.schema(
        {**dict.fromkeys(table.columns, pa.string()), "page": pa.int32(), **outputs, ledger.STAMP: pa.string()}
    )
    example = None
    while step := list(itertools.islice(keys, plan.rows_per_step or 100)):
        _commit(Path(plan.parts), step, schema, stamp)
        written = [row for group in step for row in group]
        errors = [row["error"] for row in written if row["error"]]
        example = errors[-1] if errors else example
        tokens = {
            name: getattr(stats, name) + sum(row[name] for row in written)
            for name in ("prompt_tokens", "output_tokens")
        }
        stats = replace(stats, rows=stats.rows + len(written), errors=stats.errors + len(errors), **tokens)
        watch.step(stats, example)
    if stats.rows:
        found = open_dataset(plan.parts).to_table(columns=["error"])["error"]
        watch.check(len(found), len(found) - found.null_count, example)
    return replace(stats, seconds=time.monotonic() - started)


def _reopen(plan: Plan, stamp: str) -> tuple[set[str], int]:
    """Return the keys that are done, and how many rows were cleared to be tried again."""
    if not any(Path(plan.parts).glob(f"{ledger.STATE}=*/*.parquet")):
        return set(), 0
    dataset = open_dataset(plan.parts)
    ledger.check_stamps(dataset.to_table(columns=[ledger.STAMP])[0].unique().to_pylist(), stamp, plan.parts)
    keys, states = dataset.to_table(columns=[plan.table.key, ledger.STATE]).to_pydict().values()
    shutil.rmtree(Path(plan.parts) / f"{ledger.STATE}={ledger.RETRY}", ignore_errors=True)
    return {key for key, state in zip(keys, states, strict=True) if state == ledger.DONE}, states.count(ledger.RETRY)


def _answers(plan: Plan, model: Model, rows: Iterable[Row], advance: Callable[[], object]) -> Iterator[dict[str, Any]]:
    waiting: deque[Row] = deque()

    def requests() -> Iterator[Request]:
        for row, page, images in _images(plan, rows):
            waiting.append({**{name: row.get(name) for name in plan.table.columns}, "page": page})
            values = {name: row.get(column) for name, column in plan.fields.items()}
            cell = plan.choices_column
            choices = choices_in(row.get(cell), plan.options.get("choices")) if cell else None
            yield Request(templates.own_text(row.get(PROMPT), values), images, values=values, choices=choices)

    for result in model.generate(requests(), **plan.options):
        advance()
        yield {**waiting.popleft(), **{item.name: item.value(result) for item in plan.outputs}}


def _images(plan: Plan, rows: Iterable[Row]) -> Iterator[tuple[Row, int | None, list[object]]]:
    if not plan.table.has_files:
        yield from ((row, None, [row[IMAGE]]) for row in rows)
        return
    reader = reader_from(plan.reading)
    ahead, behind = itertools.tee(rows)
    for located, row in zip(pages.locate(reader, ([row[IMAGE]] for row in ahead)), behind, strict=True):
        rendered = pages.render(reader, located)
        if reader.paging.mode == "each":
            yield from ((row, page.number, [page.source]) for page in rendered)
        else:
            yield row, None, [page.source for page in rendered]


def _commit(parts: Path, step: list[list[dict[str, Any]]], schema: pa.Schema, stamp: str) -> None:
    by_state: dict[str, list[Row]] = {}
    for group in step:
        again = any(row["error_kind"] in ledger.TRANSIENT_ERRORS for row in group)
        by_state.setdefault(ledger.RETRY if again else ledger.DONE, []).extend(
            {**row, ledger.STAMP: stamp} for row in group
        )
    for state, rows in by_state.items():
        folder, name = parts / f"{ledger.STATE}={state}", f"part-{uuid.uuid4()}"
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows, schema), folder / f".{name}")  # readers skip a hidden file
        (folder / f".{name}").rename(folder / f"{name}.parquet")
