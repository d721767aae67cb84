"""Checks that refuse a job before it changes anything, where it could lose or duplicate rows."""

from __future__ import annotations

from collections.abc import Iterable

from sparkvlm.jobs.columns import STATE
from sparkvlm.jobs.job import Job, Overlap

_FREE_TO_PRUNE = 10  # this many keys may always be pruned, whatever maxPrune is


def check_folder(output: str, names: Iterable[str]) -> None:
    """Refuse a folder whose entries, `names`, are not all a job's. Hidden ones are allowed, as readers skip them."""
    if foreign := [name for name in names if not name.startswith((f"{STATE}=", "_", "."))]:
        raise ValueError(
            f"{output} holds {min(foreign)!r}, which was not written by sparkvlm, so it is left as it is. "
            "Move that away, or write elsewhere."
        )


def check_overlap(job: Job, output: str, overlap: Overlap, input_is_empty: bool = False) -> None:
    """Refuse an input that has so little in common with the output that it is probably the wrong one."""
    keys, gone, options = overlap.keys, overlap.gone, job.options
    most = 1 if options.max_prune is None else options.max_prune
    if not (gone or overlap.clashing):
        return

    def examples() -> str:
        return ", ".join(overlap.examples())

    if options.prune and input_is_empty:
        raise ValueError(
            f"The input is empty, so prune would remove all {keys:,} keys of {output}, such as {examples()}. "
            "Nothing was changed. Check that the input is mounted, and its path."
        )
    if options.prune and gone > _FREE_TO_PRUNE and gone > most * keys:
        raise ValueError(
            f"prune would remove {gone:,} of the {keys:,} keys of {output}, such as {examples()}. That is more than "
            f"the maxPrune of {most:.0%}, so nothing was changed. Check that the whole input is mounted and listed. "
            "If those keys are really gone, raise maxPrune (--max-prune), up to 1."
        )
    if options.prune and most == 1:
        return
    if overlap.clashing and (options.append or gone + overlap.clashing == keys):
        raise ValueError(
            f"{output} was made from another list or table, and {overlap.clashing:,} of its row_ids stand for other "
            f"rows in this one, such as {examples()}. Nothing was changed. To have the rows of both, pass a folder "
            "that holds both tables, or a list with whole paths. To replace the old ones, pass --prune --max-prune 1."
        )
    if job.recognise and not options.append and gone == keys:
        raise ValueError(
            f"None of the {keys:,} keys of {output} is in the input any more, such as {examples()}. If the same "
            "images have other names now, this run would answer them all again and double the table, so nothing was "
            "changed. Name the input as the earlier runs did; or pass --append to add its rows to the old ones, or "
            "--prune --max-prune 1 to replace those."
        )
