"""Which of a table's columns hold its vectors, its key and the preference between duplicates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sparkvlm.jobs.columns import PAGE
from sparkvlm.jobs.fingerprint import key_in
from sparkvlm.tasks.chunk import CHUNK_INDEX


def vector_column(arrays: Sequence[str], given: str | None) -> str:
    """`arrays` are the columns that hold arrays of floats."""
    if not arrays:
        raise ValueError(
            "The table has no column of vectors. Make them with `sparkvlm embed`, `sparkvlm chunk --embed`, "
            "or an embeddings stage."
        )
    if given is not None:
        return find_column(arrays, given, "vectors")
    ours = [name for name in arrays if name.endswith("embedding")] or arrays
    if len(ours) > 1:
        raise ValueError(f"The table has several columns of vectors: {', '.join(ours)}. Pass column (--column).")
    return ours[0]


def key_columns(names: Sequence[str], given: Sequence[str], fingerprints: Iterable[str | None]) -> list[str]:
    """The given key. Or else the job's, with the number of the chunk or the page, or none if that is not known."""
    if given:
        return [find_column(names, name, "keys") for name in given]
    lower = {name.lower(): name for name in names}
    key = max(map(key_in, fingerprints), default=[]) or ["path"]
    if not lower.keys() >= set(key):
        return []
    part = [name for name in (CHUNK_INDEX, PAGE) if name in lower][:1]
    return [lower[name] for name in dict.fromkeys([*key, *part])]


def find_column(names: Sequence[str], wanted: str, holding: str) -> str:
    found = [name for name in names if name == wanted] or [name for name in names if name.lower() == wanted.lower()]
    if not found:
        raise ValueError(f"There is no column {wanted!r} of {holding}. Choose from: {', '.join(names) or 'none'}.")
    return found[0]


def check_free(names: Sequence[str], added: Sequence[str]) -> None:
    if taken := [name for name in names if name.lower() in added]:
        raise ValueError(f"The result needs a column {taken[0]!r}, and the table has one. Rename it, or drop it.")


def not_unique(key: Sequence[str], value: str) -> ValueError:
    return ValueError(
        f"Several rows have the key ({', '.join(key)}) = {value!r}. Pass as key (--key) columns that tell rows apart."
    )


NO_KEY = "The table does not say what its key is. Pass as key (--key) the columns that tell its rows apart."
