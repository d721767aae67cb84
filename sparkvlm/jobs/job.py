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
from sparkvlm.jobs.stats import Tally

MAX_PRUNE = 0.2
EXAMPLES = 3  # of the keys that are gone, in a message


@dataclass(frozen=True)
class Overlap:
    """How many keys the output has, and how many of them the input no longer has."""

    keys: int = 0
    gone: int = 0
    examples: Callable[[], Sequence[str]] = tuple
    clashing: int = 0  # keys of another list's or table's rows, which this one has for different rows


@dataclass(frozen=True)
class Renaming:
    """New keys for the rows that the input has under another name."""

    overlap: Overlap  # once it is applied; it may miss some keys that are gone
    apply: Callable[[], int]  # returns how many keys changed


@dataclass(frozen=True)
class Job:
    fingerprint: RunFingerprint
    resume: bool = False
    overwrite: bool = False
    prune: bool = False
    redo: bool = False  # whether the runner was given rows to redo
    max_error_rate: float | None = 0.5
    rows_per_step: int | None = None
    max_prune: float | None = MAX_PRUNE
    sample: int | None = None  # answer only this many of the pending keys
    needs_overlap: bool = False  # whether an input with none of the output's keys is taken for a mistake
    replaces_file: bool = False  # whether overwriting also replaces a file that the runner does not know of
    # Finds the output rows whose keys have changed, given this run's fingerprint and those in the output.
    recognise: Callable[[RunFingerprint, Collection[str | None]], Renaming] | None = None
    budget: Budget = field(default_factory=Budget)


@dataclass(frozen=True)
class WorkList:
    keys: int
    pending: int
    newest: int  # the latest time in the output, in microseconds
    overlap: Overlap = field(default_factory=Overlap)


@dataclass(frozen=True)
class Step:
    """The pending keys whose positions are above `after`, up to `last`. A position is a hash, so any step is fair."""

    after: int
    last: int
    keys: int


@dataclass(frozen=True)
class Answers:
    """A step's rows, which wait in the scratch space."""

    tallies: Sequence[Tally]
    # Puts them in the output: with True in place of all that it holds, and otherwise in place of their keys' rows.
    # Returns how many keys kept their old rows, by the rule of `queries.KEPT`.
    commit: Callable[[bool], int]


@dataclass(frozen=True)
class Audit:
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
        """Refuse a place that holds anything but a job's output."""

    def is_interrupted(self) -> bool:
        """Whether a killed job left a commit half done."""

    def recover(self) -> None:
        """Finish that commit."""

    def has_rows(self) -> bool: ...

    def fingerprints(self) -> Collection[str | None]:
        """Those in the output. It is not called when that is to be overwritten."""

    def check_columns(self, amending: bool, key_is_recorded: bool) -> None:
        """Refuse an output that cannot take this job's rows."""

    def stage(self, overwrite: bool) -> AbstractContextManager[WorkList]:
        """Read the input, and hold a copy of the pending rows. With `overwrite`, all are pending."""

    def start(self, fingerprint: str, resuming: bool) -> Usage:
        """Make ready to answer, and return what that took. `resuming` says that the output has rows to build on."""

    def prepare(self) -> int:
        """Create the output, or bring its rows up to date. Return how many of them got their first version."""

    def next_step(self, after: int, keys: int) -> Step: ...

    def answer(self, step: Step, fingerprint: str, micros: int, error: RowError | None, spent: Usage) -> Answers:
        """Answer the step's keys, or else give each that error. Raises WorkerDied.

        `spent` is what the job has spent so far.
        """

    def check_workers(self, step: Step) -> None:
        """Raise if a worker dies even on a harmless row."""

    def prune(self) -> None:
        """Remove the keys that the input no longer has."""

    def audit(self, started: int) -> Audit:
        """Compare the output with the work list."""
