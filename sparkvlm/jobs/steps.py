"""The step loop. It makes a work list, answers it a step at a time, and checks the output against it."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from sparkvlm.core.errors import RowError, WorkerDied
from sparkvlm.core.logs import duration
from sparkvlm.core.usage import Usage
from sparkvlm.jobs.claim import JobError, machine_lock
from sparkvlm.jobs.fingerprint import OtherResults, is_amending, records_key
from sparkvlm.jobs.guards import check_overlap
from sparkvlm.jobs.job import Answers, Job, Runner, Step, WorkList
from sparkvlm.jobs.pace import StepTimer
from sparkvlm.jobs.stats import BudgetSpent, ErrorRateMonitor, JobStats, TooManyErrors, add_tallies

T = TypeVar("T")
_log = logging.getLogger(__name__)
_LAST_POSITION = 2**63 - 1
_DIED = RowError(
    "worker_died",
    "This row killed its worker or ran it out of memory, also when it ran alone. Shrink or replace the file, or "
    "give workers more memory; then redo it.",
)


def run(job: Job, runner: Runner, progress: Callable[[JobStats], object] | None = None) -> JobStats:
    options, name = job.options, runner.name
    pace = StepTimer(options.rows_per_step, runner.workers, options.sample is not None)
    with machine_lock(runner.identity, name):
        runner.check_output()
        if runner.is_interrupted():
            with runner.claim.held():
                runner.recover()
        found = () if options.overwrite else runner.fingerprints()
        if found and not options.resumes:
            raise ValueError(
                f"{name} exists already. Pass resume=True to continue it, or overwrite=True to replace it."
            )
        has_old_rows = options.overwrite and (job.replaces_file or runner.has_rows())
        if has_old_rows and options.sample:
            raise ValueError(f"--overwrite with --sample would replace all of {name} by a sample. Write it elsewhere.")
        fingerprint = job.fingerprint.for_output(found, name, options.redoes)
        if job.is_fallback:
            _log.warning(f"{name} was made without OCR, so this run uses none. For OCR's speed, write a new output.")
        if found:
            runner.check_columns(is_amending(fingerprint), any(map(records_key, found)))
        with runner.claim.held():
            renamed = 0
            if job.recognise and found:
                renaming = job.recognise(job.fingerprint, found)
                check_overlap(job, name, renaming.overlap)
                renamed = renaming.apply()
            with runner.stage(options.overwrite) as work:
                check_overlap(job, name, work.overlap, not work.keys)
                if has_old_rows and not work.keys:
                    raise ValueError(f"The input is empty, so {name} is not overwritten. Check the input's path.")
                _log_work_list(work, options.sample)
                _log.debug(f"Workers: {runner.workers}. Fingerprint: {fingerprint}")
                spent = runner.start(fingerprint, bool(found)) if work.pending else Usage()
                runner.claim.check()
                stats = JobStats(skipped=work.keys - work.pending, versioned=runner.prepare(), renamed=renamed)
                return _StepLoop(job, runner, fingerprint, work, pace, spent, has_old_rows).run(stats, progress)


def run_or_fall_back(attempt: Callable[[T], JobStats], asked: T, fallback: T | None) -> JobStats:
    """Run the job as it was asked for. If the output refuses it, and takes its fallback, run that."""
    try:
        return attempt(asked)
    except OtherResults:
        if fallback:
            with contextlib.suppress(OtherResults):
                return attempt(fallback)
        raise


def lost_rows(step: Step, found: int) -> JobError:
    return JobError(
        f"A step of {step.keys} keys came back with {found}, so it was not written. Check that the driver and "
        "every executor see the output's path, and resume."
    )


def _log_work_list(work: WorkList, sample: int | None) -> None:
    to_answer = min(work.pending, sample or work.pending)
    sampled = f", sampled from {work.pending:,}" if to_answer < work.pending else ""
    _log.info(
        f"Input rows: {work.keys:,}. Done earlier: {work.keys - work.pending:,}. To answer: {to_answer:,}{sampled}."
    )


def _log_step(number: int, before: JobStats, after: JobStats, seconds: float, step: Step, left: int) -> None:
    rows, errors = after.rows - before.rows, Counter(after.errors_by_kind) - Counter(before.errors_by_kind)
    kinds = ", ".join(f"{kind}: {count:,}" for kind, count in errors.most_common())
    failed = f"{errors.total():,} failed ({kinds})" if errors else "none failed"
    remaining = f"{left:,}, about {duration(left * seconds / step.keys)}" if left else "0"
    _log.info(
        f"Step {number}: {rows:,} rows in {duration(seconds)} ({rows / seconds:.2f} rows/s), {failed}. "
        f"Input rows left: {remaining}."
    )


class _StepLoop:
    def __init__(
        self,
        job: Job,
        runner: Runner,
        fingerprint: str,
        work: WorkList,
        pace: StepTimer,
        spent: Usage,
        has_old_rows: bool,
    ) -> None:
        self._job, self._runner, self._fingerprint, self._work, self._pace = job, runner, fingerprint, work, pace
        self._micros, self._errors = work.newest, ErrorRateMonitor(job.options.max_error_rate)
        self._workers_checked = False
        self._spent = self._spent_at_start = spent
        self._has_old_rows = has_old_rows  # whether the output still has rows that are to be overwritten
        self._waiting: list[Answers] = []  # steps held back until enough rows have succeeded to overwrite those

    def run(self, stats: JobStats, progress: Callable[[JobStats], object] | None) -> JobStats:
        options, runner, work, pace, started = self._job.options, self._runner, self._work, self._pace, self._now()
        unsampled = max(0, work.pending - (options.sample or work.pending))
        after, left = -1, work.pending - unsampled
        number = 0
        while left > 0:
            number, began, before = number + 1, time.monotonic(), stats
            is_last = pace.keys >= left and not unsampled
            step = Step(after, _LAST_POSITION, left) if is_last else runner.next_step(after, min(pace.keys, left))
            if not step.keys:  # the work list has lost rows, which the audit reports
                break
            _log.debug(f"Step {number} starts. Input rows: {step.keys:,}.")
            for answers in self._answer(step):
                problem = self._errors.step(answers.tallies)
                if problem and self._has_old_rows:
                    raise TooManyErrors(f"{runner.name} was not overwritten. {problem}")
                stats = add_tallies(stats, answers.tallies, self._commit(answers))
                self._spent = self._spent_at_start + Usage(stats.served_requests, stats.served_tokens)
                if progress:
                    progress(pace.with_times(stats))
                if problem:
                    raise TooManyErrors(problem)
            seconds = pace.record(step, began, stats.rows - before.rows)
            after, left = step.last, left - step.keys
            _log_step(number, before, stats, seconds, step, left)
            self._keep_to_budget(stats, work.pending - unsampled - left, left)
        if self._waiting:
            raise TooManyErrors(
                f"{stats.errors} of {stats.rows} rows failed, so {runner.name} was not overwritten. "
                f"One said: {stats._example}"
            )
        pruned = work.overlap.gone if options.prune else 0
        if pruned:
            runner.prune()
        audit = runner.audit(started)
        if (missing := audit.missing - unsampled - stats.kept) or audit.doubled:
            raise JobError(
                f"{runner.name} does not match the job's {work.keys} keys: {missing} are missing, and "
                f"{audit.doubled} are there twice. Check that nothing else changes it, and resume."
            )
        if work.pending and (problem := self._errors.end(audit.tallies)):
            raise TooManyErrors(problem)
        return replace(pace.with_times(stats), pruned=pruned, _keys=work.pending - unsampled, _unsampled=unsampled)

    def _commit(self, answers: Answers) -> int:
        """Write a step, unless it must wait before overwriting. Return how many keys kept their old rows."""
        if not self._has_old_rows:
            return answers.commit(False)
        self._waiting.append(answers)
        if not self._errors.succeeded():
            return 0
        self._waiting.pop().commit(True)
        self._has_old_rows = False
        while self._waiting:
            self._waiting.pop().commit(False)
        return 0

    def _keep_to_budget(self, stats: JobStats, done: int, left: int) -> None:
        """Raise if the budget is spent. Otherwise limit the next step to the keys that it can still pay for."""
        budget, unpaid = self._job.budget.less(self._spent), stats.errors_by_kind.get("over_budget", 0)
        if unpaid or (left and min(budget.requests, budget.tokens) <= 0):
            state = (
                "was not overwritten, since too few rows got an answer. Raise the budget, or lower rowsPerStep."
                if self._has_old_rows
                else f"still lacks the answers of {left + unpaid:,} rows. Resume to go on."
            )
            raise BudgetSpent(
                f"The budget is spent, after {self._spent.requests:,} requests and {self._spent.tokens:,} tokens. "
                f"{self._runner.name} {state} "
                "A row's questions, and a document's pages, must all fit in one worker's share of one run.",
                replace(self._pace.with_times(stats), _written=bool(stats.rows) and not self._has_old_rows),
            )
        affordable = done * budget.times(Usage(stats.served_requests, stats.served_tokens))
        self._pace.keys = int(min(self._pace.keys, affordable + 1))

    def _answer(self, step: Step, again: bool = False) -> Iterator[Answers]:
        """Answer a step. If a worker dies, halve it until the row at fault is alone."""
        try:
            answers = self._runner.answer(step, self._fingerprint, self._now(), None, self._spent)
        except WorkerDied:  # its message is left out, since Spark's can quote a row
            if step.keys > 1:
                _log.warning(f"A worker died on {step.keys:,} input rows. Trying each half, to find the row at fault.")
            elif again:
                _log.warning("A worker died twice on the same input row.")
            else:
                _log.warning("A worker died on a single input row. Trying it once more.")
        else:
            yield answers
            return
        if not self._workers_checked or again:
            self._runner.check_workers(step)
            self._workers_checked = True
        if step.keys > 1:
            first = self._runner.next_step(step.after, step.keys // 2)
            yield from self._answer(first)
            if first.last < step.last:
                yield from self._answer(Step(first.last, step.last, step.keys - first.keys))
        elif again:
            yield self._runner.answer(step, self._fingerprint, self._now(), _DIED, self._spent)
        else:  # one death may have had another cause
            yield from self._answer(step, again=True)

    def _now(self) -> int:
        """A time later than every row so far, even if this machine's clock is behind, since a key's latest row wins."""
        self._micros = max(self._micros + 1, time.time_ns() // 1000)
        return self._micros
