"""Sizes each step to take about ten minutes, and separates a job's start-up time from its steady rate."""

from __future__ import annotations

import time
from dataclasses import replace

from sparkvlm.jobs.job import Step
from sparkvlm.jobs.stats import JobStats

STEP_SECONDS = 600
_FIRST_STEP = 100  # keys for each worker: enough to catch a broken job, and to time a working one
_GROWTH = 10  # the most that a step may grow over the last, since a small step can miss the slow rows


class StepTimer:
    def __init__(self, fixed: int | None, workers: int, sampling: bool) -> None:
        self._fixed = fixed
        self._began = time.monotonic()
        self._first: tuple[float, float, int] | None = None  # the first step's start, seconds and rows
        self._later_seconds, self._later_rows = 0.0, 0
        self._workers = workers
        self._sampling = sampling
        # A sample's first step does little but load the model, so that the others give the steady rate.
        self.keys = fixed or (1 if sampling else _FIRST_STEP) * workers

    def record(self, step: Step, began: float, rows: int) -> float:
        """Size the next step by the one that has just ended, and return the seconds that it took."""
        seconds = max(time.monotonic() - began, 1e-6)
        if self._first is None:
            self._first = (began - self._began, seconds, rows)
        else:
            self._later_seconds, self._later_rows = self._later_seconds + seconds, self._later_rows + rows
        if self._sampling and not self._later_rows:
            self.keys = self._fixed or _FIRST_STEP * self._workers
        else:
            self.keys = self._fixed or max(self._workers, int(step.keys * min(_GROWTH, STEP_SECONDS / seconds)))
        return seconds

    def with_times(self, stats: JobStats) -> JobStats:
        """The stats with their times and steady rate filled in."""
        stats = replace(stats, seconds=time.monotonic() - self._began)
        if self._first is None:
            return replace(stats, startup_seconds=stats.seconds)
        before, seconds, rows = self._first
        if not self._later_rows:
            return replace(stats, startup_seconds=before, steady_rows_per_second=rows / seconds)
        # The first step also loads the model. Whatever it took beyond the steady rate counts as start-up.
        rate = self._later_rows / self._later_seconds
        return replace(stats, startup_seconds=before + max(0.0, seconds - rows / rate), steady_rows_per_second=rate)
