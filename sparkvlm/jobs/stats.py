"""A job's totals, and the early stop on too many errors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from sparkvlm.core.errors import CHANCE_ERRORS

_FAIR_SAMPLE = 20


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
    """Totals of a job. `skipped` keys were there from an earlier run, and count in no other field.

    `startup_seconds` went on reading the input and loading the model, and `steady_rows_per_second` is the rate
    without them. `pruned` keys were removed. `served_requests` and `served_tokens` went to endpoints. `kept` keys
    failed in this run, and so kept their earlier rows. `versioned` rows had no version, and were given the input's.
    `renamed` keys were recognised under another name.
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
    _keys: int = field(default=0, repr=False, compare=False)  # those answered; a document's key has several rows
    _unsampled: int = field(default=0, repr=False, compare=False)  # the keys that a sample left for later
    _example: str | None = field(default=None, repr=False, compare=False)  # of the errors
    _written: bool = field(default=False, repr=False, compare=False)  # whether the run has changed the output

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0


@dataclass(frozen=True)
class Tally:
    """Some rows of one `error_kind`, which is None for those that were answered."""

    error_kind: str | None
    fresh: bool  # false for rows that are tried again after a transient error, which are no sample of the input
    rows: int
    prompt_tokens: int = 0
    output_tokens: int = 0
    example: str | None = None
    served_requests: int = 0
    served_tokens: int = 0


def added(stats: JobStats, tallies: Sequence[Tally], kept: int) -> JobStats:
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


class ErrorWatch:
    """Judges each fair sample as it completes, so that a job which goes bad halfway is stopped too.

    `step` and `end` return why the job should stop, or None.
    """

    def __init__(self, max_rate: float | None) -> None:
        self._max_rate = max_rate
        self._sample: list[Tally] = []
        self._all: list[Tally] = []

    def step(self, tallies: Sequence[Tally]) -> str | None:
        self._all += tallies
        self._sample += [tally for tally in tallies if tally.fresh]
        if sum(tally.rows for tally in self._sample) < _FAIR_SAMPLE:
            return None
        sample, self._sample = self._sample, []
        return self._problem(sample)

    def succeeded(self) -> bool:
        """Whether the steps so far have answers, and few enough errors that are not their input's, however small."""
        rows = sum(tally.rows for tally in self._all)
        unlucky = sum(tally.rows for tally in self._all if tally.error_kind in CHANCE_ERRORS)
        answered = any(tally.error_kind is None for tally in self._all)
        return answered and (self._max_rate is None or unlucky <= self._max_rate * rows)

    def end(self, output: Sequence[Tally]) -> str | None:
        """Judge the whole output. Rows that were tried again count here too, if the run answered none at all."""
        return self._problem(output) or (self._problem(self._all) if _failed(self._all) == self._all else None)

    def _problem(self, tallies: Sequence[Tally]) -> str | None:
        failed = [tally for tally in _failed(tallies) if tally.error_kind != "over_budget"]
        rows, errors = (sum(tally.rows for tally in some) for some in (tallies, failed))
        if self._max_rate is None or rows < _FAIR_SAMPLE or errors <= self._max_rate * rows:
            return None
        return (
            f"{errors} of {rows} rows failed, more than the maxErrorRate of {self._max_rate:.0%}. "
            f"One said: {max(failed, key=lambda tally: tally.rows).example} Fix the cause and run again, or raise "
            "maxErrorRate."
        )


def _failed(tallies: Iterable[Tally]) -> list[Tally]:
    return [tally for tally in tallies if tally.error_kind not in (None, "filtered_out")]
