"""The bookkeeping of a resumable output, which Spark and the in-process runner both write."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

FORMAT_VERSION = 1
STAMP, STATE = "sparkvlm_run", "sparkvlm_state"  # columns; the second partitions the output
DONE, RETRY = "done", "retry"
# Faults of the surroundings and not of the row. A resumed run tries such rows again.
TRANSIENT_ERRORS = ("access_denied", "not_allowed", "read_failed", "server_error", "timeout", "unreachable")
# Options that change how a job runs, but not what a row's answer is.
OPERATIONAL = frozenset(
    {
        "batch_size",
        "kv_cache_bytes",
        "reuse_bytes",
        "multibyte",
        "on_error",
        "allowed_roots",
        "allowed_hosts",
        "fetch_timeout",
        "fetch_retries",
    }
)
_FAIR_SAMPLE = 20
_FIRST_STEP, _STEPS = 100, 20


class TooManyErrors(RuntimeError):
    """The share of failed rows passed `maxErrorRate`. What was written so far stays, and can be resumed."""


@dataclass(frozen=True)
class JobStats:
    """Totals of a job. `skipped` rows were there from an earlier run, and count in no other field."""

    rows: int = 0
    errors: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    skipped: int = 0

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds if self.seconds else 0.0


def stamp(model: object, prompt: object, settings: object) -> str:
    """Says what produced a row, in three short hashes."""
    parts = {"model": model, "prompt": prompt, "settings": settings}
    hashes = {
        name: hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]
        for name, value in parts.items()
    }
    return " ".join([f"v{FORMAT_VERSION}", *(f"{name}={value}" for name, value in hashes.items())])


def check_stamps(found: Iterable[str | None], wanted: str, target: str) -> None:
    for other in set(found) - {wanted}:
        version, *parts = (other or "none").split()
        if version != f"v{FORMAT_VERSION}":
            raise ValueError(f"{target} was not written by this release of sparkvlm. Upgrade, or write elsewhere.")
        changed = " and ".join(part.partition("=")[0] for part in parts if part not in wanted.split())
        raise ValueError(
            f"{target} holds results that differ from this run in their {changed}, and the two will not be "
            "mixed. Restore what changed, or write elsewhere."
        )


def step_ends(pending: int, workers: int, rows_per_step: int | None) -> Iterator[int]:
    """The first step is small, to catch a broken job early. The rest are few, as each scans the input."""
    end = rows_per_step or _FIRST_STEP * workers
    size = rows_per_step or max(end, -(-pending // _STEPS))
    yield from range(end, pending, size)
    if pending:
        yield pending


def check_limits(max_error_rate: float | None, *counts: int | None) -> None:
    if max_error_rate is not None and not 0 <= max_error_rate <= 1:
        raise ValueError(f"maxErrorRate is a share between 0 and 1; got {max_error_rate}.")
    if any(count is not None and count < 1 for count in counts):
        raise ValueError("rowsPerStep and numPartitions must be 1 or more.")


class ErrorWatch:
    """Judges each fair sample as it completes, so that a job which goes bad halfway is stopped too."""

    def __init__(self, max_rate: float | None, pending: int, retried: int) -> None:
        self._max_rate = max_rate
        # Rows that have failed before are no sample of the input.
        self._fair = retried * 2 < pending
        self._judged = JobStats()

    def step(self, so_far: JobStats, example: str | None) -> None:
        rows, errors = so_far.rows - self._judged.rows, so_far.errors - self._judged.errors
        if self._fair and rows >= _FAIR_SAMPLE:
            self._judged = so_far
            self.check(rows, errors, example)

    def check(self, rows: int, errors: int, example: str | None) -> None:
        if self._max_rate is not None and rows >= _FAIR_SAMPLE and errors > self._max_rate * rows:
            raise TooManyErrors(
                f"{errors} of {rows} rows failed, more than the maxErrorRate of {self._max_rate:.0%}. "
                f"One said: {example} Mend the cause and resume, or raise maxErrorRate."
            )
