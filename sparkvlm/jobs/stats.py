"""A job's totals, and the early stop on too many errors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from sparkvlm.core.errors import CHANCE_ERRORS

_MIN_SAMPLE_ROWS = 20


class TooManyErrors(RuntimeError):
    """The share of failed rows passed `maxErrorRate`. What was written so far stays, and can be resumed."""


class BudgetSpent(RuntimeError):
    """The job stopped at an endpoint's budget. What it wrote stays, and can be resumed. `stats` are its totals."""

    def __init__(self, message: str, stats: JobStats) -> None:
        super().__init__(message, stats)
        self.stats = stats

    def __str__(self) -> str:
        return self.args[0]


@dataclass(frozen=True)
class JobStats:
    """Totals of a job. `skipped` keys were done by an earlier run, and count in no other field.

    `startup_seconds` is the time spent reading the input and loading the model, and `steady_rows_per_second` is the
    rate without it. `served_requests` and `served_tokens` count what was sent to endpoints. `pruned` keys were
    removed. `kept` keys failed in this run, and so kept their earlier rows. `versioned` rows had no version, and were
    given the input's. `renamed` keys changed, but their rows were recognised and not answered again.
    """

    rows: int = 0
    errors: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    skipped: int = 0
    errors_by_kind: dict[str, int] = field(default_factory=dict, hash=False)
    startup_seconds: float | None = None
    steady_rows_per_second: float | None = None
    pruned: int = 0
    served_requests: int = 0
    served_tokens: int = 0
    kept: int = 0
    versioned: int = 0
    renamed: int = 0
    _keys: int = field(default=0, repr=False, compare=False)  # keys answered; one key can have a row for each page
    _unsampled: int = field(default=0, repr=False, compare=False)  # the keys that a sample left for later
    _example: str | None = field(default=None, repr=False, compare=False)  # one error's message
    _written: bool = field(default=False, repr=False, compare=False)  # whether the run has changed the output

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0


@dataclass(frozen=True)
class Tally:
    """Totals of a group of rows with the same `error_kind`, which is None for answered rows."""

    error_kind: str | None
    fresh: bool  # False for rows retried after a transient error, which would bias the error rate
    rows: int
    prompt_tokens: int = 0
    output_tokens: int = 0
    example: str | None = None
    served_requests: int = 0
    served_tokens: int = 0


def add_tallies(stats: JobStats, tallies: Sequence[Tally], kept: int) -> JobStats:
    kinds = Counter(stats.errors_by_kind)
    for tally in _failed(tallies):
        kinds[str(tally.error_kind)] += tally.rows
    summed = ("rows", "prompt_tokens", "output_tokens", "served_requests", "served_tokens")
    return replace(
        stats,
        errors=kinds.total(),
        errors_by_kind=dict(kinds.most_common()),
        kept=stats.kept + kept,
        _example=next((tally.example for tally in _failed(tallies)), stats._example),
        **{name: getattr(stats, name) + sum(getattr(tally, name) for tally in tallies) for name in summed},
    )


class ErrorRateMonitor:
    """Checks the error rate after every 20 or more fresh rows, so that a job that goes bad halfway is stopped too.

    `step` and `end` return why the job should stop, or None.
    """

    def __init__(self, max_rate: float | None) -> None:
        self._max_rate = max_rate
        self._sample: list[Tally] = []
        self._all: list[Tally] = []

    def step(self, tallies: Sequence[Tally]) -> str | None:
        self._all += tallies
        self._sample += [tally for tally in tallies if tally.fresh]
        if sum(tally.rows for tally in self._sample) < _MIN_SAMPLE_ROWS:
            return None
        sample, self._sample = self._sample, []
        return self._problem(sample)

    def succeeded(self) -> bool:
        """Whether the rows so far, however few, may overwrite an output.

        Some must have answers, and errors that are not the input's fault must be within the limit.
        """
        rows = sum(tally.rows for tally in self._all)
        unlucky = sum(tally.rows for tally in self._all if tally.error_kind in CHANCE_ERRORS)
        answered = any(tally.error_kind is None for tally in self._all)
        return answered and (self._max_rate is None or unlucky <= self._max_rate * rows)

    def end(self, output: Sequence[Tally]) -> str | None:
        """Check the whole output's error rate. If this run answered nothing, check its rows too, retries included."""
        return self._problem(output) or (self._problem(self._all) if _failed(self._all) == self._all else None)

    def _problem(self, tallies: Sequence[Tally]) -> str | None:
        failed = [tally for tally in _failed(tallies) if tally.error_kind != "over_budget"]
        rows, errors = (sum(tally.rows for tally in some) for some in (tallies, failed))
        if self._max_rate is None or rows < _MIN_SAMPLE_ROWS or errors <= self._max_rate * rows:
            return None
        return (
            f"{errors} of {rows} rows failed, more than the maxErrorRate of {self._max_rate:.0%}. "
            f"One said: {max(failed, key=lambda tally: tally.rows).example} Fix the cause and run again, or raise "
            "maxErrorRate."
        )


def _failed(tallies: Iterable[Tally]) -> list[Tally]:
    return [tally for tally in tallies if tally.error_kind not in (None, "filtered_out")]
