"""How a job treats its output, as the arguments of `write` or the command's flags say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sparkvlm.core.errors import ERROR_KINDS

MAX_PRUNE, MAX_ERROR_RATE = 0.2, 0.5


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    resume: bool = False
    overwrite: bool = False
    append: bool = False  # whether the command accepts an input that has none of the output's keys
    prune: bool = False
    max_prune: float | None = MAX_PRUNE
    redo: Sequence[str] = ()  # kinds of error
    redo_where: Any = None  # a Spark column
    max_error_rate: float | None = MAX_ERROR_RATE
    rows_per_step: int | None = None
    num_partitions: int | None = None
    sample: int | None = None  # answer only this many of the pending keys

    def __post_init__(self) -> None:
        if self.resumes and self.overwrite:
            raise ValueError("Pass overwrite or resume, not both. redo, prune and --append also resume.")
        for name, share in ("maxErrorRate", self.max_error_rate), ("maxPrune (--max-prune)", self.max_prune):
            if share is not None and not 0 <= share <= 1:
                raise ValueError(f"{name} is a share between 0 and 1; got {share}.")
        if any(count is not None and count < 1 for count in (self.rows_per_step, self.num_partitions, self.sample)):
            raise ValueError("rowsPerStep, numPartitions and a sample must be 1 or more.")
        if unknown := [kind for kind in self.redo if kind not in ERROR_KINDS]:
            kinds = ", ".join(sorted(ERROR_KINDS))
            raise ValueError(f"{unknown[0]!r} is no kind of error to redo. The kinds are: {kinds}.")
        if not self.prune and self.max_prune != MAX_PRUNE:
            raise ValueError("maxPrune (--max-prune) limits prune (--prune). Pass that too, or remove it.")
        if self.prune and self.sample:
            raise ValueError("--prune does not go with --sample, which is a trial and removes nothing. Pass only one.")

    @property
    def redoes(self) -> bool:
        return bool(self.redo) or self.redo_where is not None

    @property
    def resumes(self) -> bool:
        return self.resume or self.append or self.prune or self.redoes
