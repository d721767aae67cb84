"""A job's totals, and the early stop on too many errors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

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
    without them. `pruned` keys were removed. `served_requests` and `served_tokens` went to endpoints.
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
    _keys: int = field(default=0, repr=False, compare=False)  # those answered; a document's key has several rows
    _unsampled: int = field(default=0, repr=False, compare=False)  # the keys that a sample left for later

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0


@dataclass(frozen=True)
class Tally:
    """Some rows of one `error_kind`, which is None for those that were answered."""

    error_kind: str | None
    fresh: bool  # not rows that were picked for having failed before, which are no sample of the input
    rows: int
    prompt_tokens: int = 0
    output_tokens: int = 0
    example: str | None = None
    served_requests: int = 0
    served_tokens: int = 0


def added(stats: JobStats, tallies: Sequence[Tally]) -> JobStats:
    kinds = Counter(stats.errors_by_kind)
    for tally in _failed(tallies):
        kinds[str(tally.error_kind)] += tally.rows
    return JobStats(
        stats.rows + sum(tally.rows for tally in tallies),
        kinds.total(),
        stats.prompt_tokens + sum(tally.prompt_tokens for tally in tallies),
        stats.output_tokens + sum(tally.output_tokens for tally in tallies),
        skipped=stats.skipped,
        errors_by_kind=dict(kinds.most_common()),
        served_requests=stats.served_requests + sum(tally.served_requests for tally in tallies),
        served_tokens=stats.served_tokens + sum(tally.served_tokens for tally in tallies),
    )


class ErrorWatch:
    """Judges each fair sample as it completes, so that a job which goes bad halfway is stopped too."""

    def __init__(self, max_rate: float | None) -> None:
        self._max_rate = max_rate
        self._sample: list[Tally] = []

    def step(self, tallies: Iterable[Tally]) -> None:
        self._sample += [tally for tally in tallies if tally.fresh]
        if sum(tally.rows for tally in self._sample) >= _FAIR_SAMPLE:
            sample, self._sample = self._sample, []
            self.check(sample)

    def check(self, tallies: Sequence[Tally]) -> None:
        failed = [tally for tally in _failed(tallies) if tally.error_kind != "over_budget"]
        rows, errors = (sum(tally.rows for tally in some) for some in (tallies, failed))
        if self._max_rate is not None and rows >= _FAIR_SAMPLE and errors > self._max_rate * rows:
            example = max(failed, key=lambda tally: tally.rows).example
            raise TooManyErrors(
                f"{errors} of {rows} rows failed, more than the maxErrorRate of {self._max_rate:.0%}. "
                f"One said: {example} Fix the cause and resume, or raise maxErrorRate."
            )


def _failed(tallies: Iterable[Tally]) -> list[Tally]:
    return [tally for tally in tallies if tally.error_kind not in (None, "filtered_out")]
