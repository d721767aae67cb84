"""The step loop. It makes a work list, answers it a step at a time, and checks the output against it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

from sparkvlm.core.errors import ERROR_KINDS, RowError, WorkerDied
from sparkvlm.core.usage import Budget, Usage
from sparkvlm.jobs.claim import Claim, JobError, machine_lock
from sparkvlm.jobs.stamp import Stamp, is_amending, is_format_1
from sparkvlm.jobs.stats import BudgetSpent, ErrorWatch, JobStats, Tally, added

STEP_SECONDS = 600
_FIRST_STEP = 100  # keys for each worker: enough to catch a broken job, and to time a working one
_LAST_POSITION = 2**63 - 1
_GROWTH = 10  # a small sample can miss the slow rows
_DIED = RowError(
    "worker_died",
    "This row killed its worker or ran it out of memory, also when it ran alone. Shrink or replace the file, or "
    "give workers more memory; then redo it.",
)


@dataclass(frozen=True)
class Job:
    stamp: Stamp
    resume: bool = False
    overwrite: bool = False
    prune: bool = False
    redo: bool = False  # whether the runner was given rows to redo
    max_error_rate: float | None = 0.5
    rows_per_step: int | None = None
    sample: int | None = None  # answer only this many of the pending keys
    migrate_keys: Callable[[], None] | None = None  # brings format 1's keys up to date
    budget: Budget = field(default_factory=Budget)
    spent: Usage = field(default_factory=Usage)  # before the first step


@dataclass(frozen=True)
class WorkList:
    keys: int
    pending: int
    newest: int  # the latest time in the output, in microseconds


@dataclass(frozen=True)
class Step:
    """The pending keys whose positions are above `after`, up to `last`. A position is a hash, so any step is fair."""

    after: int
    last: int
    keys: int


@dataclass(frozen=True)
class Audit:
    missing: int
    doubled: int
    pruned: int
    tallies: Sequence[Tally]  # of the whole output


class Runner(Protocol):
    """An input, the workers that answer it, and the sink that takes their rows."""

    name: str  # the output's, for messages
    claim: Claim

    @property
    def identity(self) -> str: ...

    @property
    def workers(self) -> int: ...

    def stamps(self, overwrite: bool) -> Collection[str | None]:
        """Those in the output. Refuse an output that is not ours. When it is to be overwritten, they do not matter."""

    def check_columns(self, amending: bool) -> None:
        """Refuse an output that cannot take this job's rows."""

    def stage(self, resume: bool) -> AbstractContextManager[WorkList]:
        """Read the input, and hold a copy of the pending rows. Without `resume`, all are pending."""

    def prepare(self, clear: bool) -> None:
        """Make the output ready for rows."""

    def next_step(self, after: int, keys: int) -> Step: ...

    def commit(self, step: Step, stamp: str, micros: int, error: RowError | None, spent: Usage) -> Sequence[Tally]:
        """Answer the step's keys, or else give each that error, and add the rows to the output. Raises WorkerDied.

        `spent` is what the job has spent so far.
        """

    def check_workers(self, step: Step) -> None:
        """Raise if a worker dies even on a harmless row."""

    def finish(self, prune: bool, started: int) -> Audit:
        """Remove the rows that were replaced or pruned, and compare what is left with the work list."""


def check_arguments(max_error_rate: float | None, kinds: Sequence[str], *counts: int | None) -> None:
    if max_error_rate is not None and not 0 <= max_error_rate <= 1:
        raise ValueError(f"maxErrorRate is a share between 0 and 1; got {max_error_rate}.")
    if any(count is not None and count < 1 for count in counts):
        raise ValueError("rowsPerStep, numPartitions and a sample must be 1 or more.")
    if unknown := [kind for kind in kinds if kind not in ERROR_KINDS]:
        raise ValueError(
            f"{unknown[0]!r} is no kind of error to redo. The kinds are: {', '.join(sorted(ERROR_KINDS))}."
        )


def run(job: Job, runner: Runner, progress: Callable[[JobStats], object] | None = None) -> JobStats:
    pace = _Pace(job.rows_per_step, runner.workers, job.sample is not None)
    with machine_lock(runner.identity, runner.name):
        found = runner.stamps(job.overwrite)
        if found and not job.resume:
            raise ValueError(
                f"{runner.name} exists already. Pass resume=True to continue it, or overwrite=True to replace it."
            )
        stamp = job.stamp.for_output(found, runner.name, job.redo)
        if found:
            runner.check_columns(is_amending(stamp))
        with runner.claim.held():
            if job.migrate_keys and any(map(is_format_1, found)):
                job.migrate_keys()
            with runner.stage(job.resume) as work:
                runner.claim.check()
                runner.prepare(job.overwrite)
                return _Loop(job, runner, stamp, work, pace).run(progress)


def lost_rows(step: Step, found: int) -> JobError:
    return JobError(
        f"A step of {step.keys} keys came back with {found}, so it was not written. Check that the driver and "
        "every executor see the output's path, and resume."
    )


class _Pace:
    """Sizes steps by time, and tells start-up from the steady rate."""

    def __init__(self, fixed: int | None, workers: int, sampling: bool) -> None:
        self._fixed = fixed
        self._began = time.monotonic()
        self._first: tuple[float, float, int] | None = None  # the first step's start, seconds and rows
        self._later_seconds, self._later_rows = 0.0, 0
        self._least = workers
        self._sampling = sampling
        # A sample's first step does little but load the model, so that the others give the steady rate.
        self.keys = fixed or (1 if sampling else _FIRST_STEP) * workers

    def note(self, step: Step, began: float, rows: int) -> None:
        seconds = max(time.monotonic() - began, 1e-6)
        if self._first is None:
            self._first = (began - self._began, seconds, rows)
        else:
            self._later_seconds, self._later_rows = self._later_seconds + seconds, self._later_rows + rows
        if self._sampling and not self._later_rows:
            self.keys = self._fixed or _FIRST_STEP * self._least
            return
        self.keys = self._fixed or max(self._least, int(step.keys * min(_GROWTH, STEP_SECONDS / seconds)))

    def timed(self, stats: JobStats) -> JobStats:
        stats = replace(stats, seconds=time.monotonic() - self._began)
        if self._first is None:
            return replace(stats, startup_seconds=stats.seconds)
        before, seconds, rows = self._first
        if not self._later_rows:
            return replace(stats, startup_seconds=before, steady_rows_per_second=rows / seconds)
        # The first step loads the model: that is the time that its rows do not account for.
        rate = self._later_rows / self._later_seconds
        return replace(stats, startup_seconds=before + max(0.0, seconds - rows / rate), steady_rows_per_second=rate)


class _Loop:
    def __init__(self, job: Job, runner: Runner, stamp: str, work: WorkList, pace: _Pace) -> None:
        self._job, self._runner, self._stamp, self._work, self._pace = job, runner, stamp, work, pace
        self._micros = work.newest
        self._workers_checked, self._spent = False, job.spent

    def run(self, progress: Callable[[JobStats], object] | None) -> JobStats:
        job, runner, work, pace = self._job, self._runner, self._work, self._pace
        stats, watch, started = JobStats(skipped=work.keys - work.pending), ErrorWatch(job.max_error_rate), self._now()
        unsampled = max(0, work.pending - (job.sample or work.pending))
        after, left = -1, work.pending - unsampled
        try:
            while left > 0:
                began, before = time.monotonic(), stats.rows
                is_last = pace.keys >= left and not unsampled
                step = Step(after, _LAST_POSITION, left) if is_last else runner.next_step(after, min(pace.keys, left))
                if not step.keys:  # the work list has lost rows, which the audit reports
                    break
                for tallies in self._isolating(step):
                    stats = added(stats, tallies)
                    self._spent = job.spent + Usage(stats.served_requests, stats.served_tokens)
                    if progress:
                        progress(pace.timed(stats))
                    watch.step(tallies)
                pace.note(step, began, stats.rows - before)
                after, left = step.last, left - step.keys
                self._keep_to_budget(stats, work.pending - unsampled - left, left)
        except Exception:
            self._tidy_after_failure(started)
            raise
        audit = runner.finish(job.prune, started)
        if (missing := audit.missing - unsampled) or audit.doubled:
            raise JobError(
                f"{runner.name} does not match the job's {work.keys} keys: {missing} are missing, and "
                f"{audit.doubled} are there twice. Check that nothing else changes it, and resume."
            )
        if work.pending:
            watch.check(audit.tallies)
        return replace(pace.timed(stats), pruned=audit.pruned, _keys=work.pending - unsampled, _unsampled=unsampled)

    def _keep_to_budget(self, stats: JobStats, done: int, left: int) -> None:
        """Stop, or take no more keys in the next step than the budget will pay for."""
        budget, unpaid = self._job.budget.less(self._spent), stats.errors_by_kind.get("over_budget", 0)
        if unpaid or (left and min(budget.requests, budget.tokens) <= 0):
            raise BudgetSpent(
                f"The budget is spent, after {self._spent.requests:,} requests and {self._spent.tokens:,} tokens. "
                f"{self._runner.name} still lacks the answers of {left + unpaid:,} rows. Resume to go on. "
                "A row's questions, and a document's pages, must all fit in one worker's share of one run.",
                self._pace.timed(stats),
            )
        affordable = done * budget.times(Usage(stats.served_requests, stats.served_tokens))
        self._pace.keys = int(min(self._pace.keys, affordable + 1))

    def _isolating(self, step: Step, again: bool = False) -> Iterator[Sequence[Tally]]:
        """Commit a step. If a worker dies, halve it until the row at fault is alone."""
        try:
            tallies = self._runner.commit(step, self._stamp, self._now(), None, self._spent)
        except WorkerDied:
            pass
        else:
            yield tallies
            return
        if not self._workers_checked or again:
            self._runner.check_workers(step)
            self._workers_checked = True
        if step.keys > 1:
            first = self._runner.next_step(step.after, step.keys // 2)
            yield from self._isolating(first)
            if first.last < step.last:
                yield from self._isolating(Step(first.last, step.last, step.keys - first.keys))
        elif again:
            yield self._runner.commit(step, self._stamp, self._now(), _DIED, self._spent)
        else:  # once could be chance
            yield from self._isolating(step, again=True)

    def _tidy_after_failure(self, started: int) -> None:
        """Leave each key once, if that can still be done. Otherwise the next run does it."""
        with contextlib.suppress(Exception):
            self._runner.finish(False, started)

    def _now(self) -> int:
        """Later than every row so far, whatever this machine's clock says: the latest row of a key is the one kept."""
        self._micros = max(self._micros + 1, time.time_ns() // 1000)
        return self._micros
