"""What a job is asked to do, and what the step loop needs from a runner to do it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from sparkvlm.core.errors import RowError
from sparkvlm.core.usage import Budget, Usage
from sparkvlm.jobs.claim import Claim
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.jobs.options import JobOptions
from sparkvlm.jobs.stats import Tally

EXAMPLES = 3  # of the keys that are gone, in a message


@dataclass(frozen=True)
class Overlap:
    """How many keys the output has, and how many of them are `gone` from the input."""

    keys: int = 0
    gone: int = 0
    examples: Callable[[], Sequence[str]] = tuple
    clashing: int = 0  # keys that came from another list or table, and mean different rows in this input


@dataclass(frozen=True)
class Renaming:
    """New keys for the output rows that the input now has under a different key."""

    overlap: Overlap  # as it will be after `apply`; `gone` may be too low
    apply: Callable[[], int]  # returns how many keys changed


@dataclass(frozen=True)
class Job:
    fingerprint: RunFingerprint
    options: JobOptions
    budget: Budget = field(default_factory=Budget)
    replaces_file: bool = False  # whether overwriting also replaces a file that the runner does not see, such as a CSV
    # The command's way to find output rows whose keys have changed, given this run's fingerprint and the output's.
    recognise: Callable[[RunFingerprint, Collection[str | None]], Renaming] | None = None
    is_fallback: bool = False  # whether it leaves out the OCR that `auto` chose


@dataclass(frozen=True)
class WorkList:
    keys: int  # in the input
    pending: int  # how many of them are to be answered
    newest: int  # the latest time in the output, in microseconds
    overlap: Overlap = field(default_factory=Overlap)


@dataclass(frozen=True)
class Step:
    """The pending keys with `after` < position <= `last`. A position is a hash, so a step is a random sample."""

    after: int
    last: int
    keys: int


@dataclass(frozen=True)
class Answers:
    """A step's rows, which wait in the scratch space."""

    tallies: Sequence[Tally]
    # Writes them to the output. With True they replace all of it; with False, only the old rows of their keys.
    # Returns how many keys kept their old rows instead; see `queries.KEPT`.
    commit: Callable[[bool], int]


@dataclass(frozen=True)
class Audit:
    """How many of the work list's keys are missing from the output, and how many are there twice."""

    missing: int
    doubled: int
    tallies: Sequence[Tally]  # of the whole output


class Runner(Protocol):
    """An input, the workers that answer it, and the sink that takes their rows."""

    name: str  # the output's, for messages
    claim: Claim

    @property
    def identity(self) -> str: ...

    @property
    def workers(self) -> int: ...

    def check_output(self) -> None:
        """Refuse a folder or table that holds anything but a job's output."""

    def is_interrupted(self) -> bool:
        """Whether a killed job left a commit half done."""

    def recover(self) -> None:
        """Finish that commit."""

    def has_rows(self) -> bool: ...

    def fingerprints(self) -> Collection[str | None]:
        """The distinct fingerprints of the output's rows. Not called when overwriting."""

    def check_columns(self, amending: bool, key_is_recorded: bool) -> None:
        """Refuse an output that cannot take this job's rows."""

    def stage(self, overwrite: bool) -> AbstractContextManager[WorkList]:
        """Read the input, and hold a copy of the pending rows. With `overwrite`, all are pending."""

    def start(self, fingerprint: str, resuming: bool) -> Usage:
        """Get ready to answer, as by fitting a cascade, and return the endpoint usage that this cost."""

    def prepare(self) -> int:
        """Create the output, or bring its rows up to date. Return how many of them got their first version."""

    def next_step(self, after: int, keys: int) -> Step: ...

    def answer(self, step: Step, fingerprint: str, micros: int, error: RowError | None, spent: Usage) -> Answers:
        """Answer the step's keys, or with `error`, make a failed row for each. Raises WorkerDied.

        `micros` is the time to store in the rows. `spent` is the job's endpoint usage so far.
        """

    def check_workers(self, step: Step) -> None:
        """Raise if a worker dies even on a harmless row."""

    def prune(self) -> None:
        """Remove the keys that the input no longer has."""

    def audit(self, started: int) -> Audit:
        """Compare the output with the work list. A pending key's rows must be no older than `started`."""
