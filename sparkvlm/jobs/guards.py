"""Checks that refuse a job before it changes anything: bad arguments, or a risk of losing or duplicating rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sparkvlm.core.errors import ERROR_KINDS
from sparkvlm.jobs.columns import STATE
from sparkvlm.jobs.job import MAX_PRUNE, Job, Overlap

_FREE_TO_PRUNE = 10  # this many keys may always be pruned, whatever maxPrune is


def check_arguments(max_error_rate: float | None, kinds: Sequence[str], *counts: int | None) -> None:
    _check_share("maxErrorRate", max_error_rate)
    if any(count is not None and count < 1 for count in counts):
        raise ValueError("rowsPerStep, numPartitions and a sample must be 1 or more.")
    if unknown := [kind for kind in kinds if kind not in ERROR_KINDS]:
        raise ValueError(
            f"{unknown[0]!r} is no kind of error to redo. The kinds are: {', '.join(sorted(ERROR_KINDS))}."
        )


def check_pruning(prune: bool, max_prune: float | None, sample: int | None = None) -> None:
    _check_share("maxPrune (--max-prune)", max_prune)
    if not prune and max_prune != MAX_PRUNE:
        raise ValueError("maxPrune (--max-prune) limits prune (--prune). Pass that too, or remove it.")
    if prune and sample:
        raise ValueError("--prune does not go with --sample, which is a trial and removes nothing. Pass one of them.")


def check_folder(output: str, names: Iterable[str]) -> None:
    """Refuse a folder whose entries, `names`, are not all a job's. Hidden ones are allowed, as readers skip them."""
    if foreign := [name for name in names if not name.startswith((f"{STATE}=", "_", "."))]:
        raise ValueError(
            f"{output} holds {min(foreign)!r}, which was not written by sparkvlm, so it is left as it is. "
            "Move that away, or write elsewhere."
        )


def check_overlap(job: Job, output: str, overlap: Overlap, input_is_empty: bool = False) -> None:
    """Refuse an input that has so little in common with the output that it is probably the wrong one."""
    keys, gone, most = overlap.keys, overlap.gone, 1 if job.max_prune is None else job.max_prune
    if not (gone or overlap.clashing):
        return

    def examples() -> str:
        return ", ".join(overlap.examples())

    if job.prune and input_is_empty:
        raise ValueError(
            f"The input is empty, so prune would remove all {keys:,} keys of {output}, such as {examples()}. "
            "Nothing was changed. Check that the input is mounted, and its path."
        )
    if job.prune and gone > _FREE_TO_PRUNE and gone > most * keys:
        raise ValueError(
            f"prune would remove {gone:,} of the {keys:,} keys of {output}, such as {examples()}. That is more than "
            f"the maxPrune of {most:.0%}, so nothing was changed. Check that the whole input is mounted and listed. "
            "If those keys are really gone, raise maxPrune (--max-prune), up to 1."
        )
    if job.prune and most == 1:
        return
    if overlap.clashing and (not job.needs_overlap or gone + overlap.clashing == keys):
        raise ValueError(
            f"{output} was made from another list or table, and {overlap.clashing:,} of its row_ids stand for other "
            f"rows in this one, such as {examples()}. Nothing was changed. To have the rows of both, pass a folder "
            "that holds both tables, or a list with whole paths. To replace the old ones, pass --prune --max-prune 1."
        )
    if job.needs_overlap and gone == keys:
        raise ValueError(
            f"None of the {keys:,} keys of {output} is in the input any more, such as {examples()}. If the same "
            "images have other names now, this run would answer them all again and double the table, so nothing was "
            "changed. Name the input as the earlier runs did; or pass --append to add its rows to the old ones, or "
            "--prune --max-prune 1 to replace those."
        )


def _check_share(name: str, share: float | None) -> None:
    if share is not None and not 0 <= share <= 1:
        raise ValueError(f"{name} is a share between 0 and 1; got {share}.")
