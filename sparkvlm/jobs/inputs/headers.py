"""Finds the columns of a list or a table by their usual names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from sparkvlm.jobs.columns import RESERVED

PATH_NAMES = ("path", "url", "uri", "file", "filename", "filepath", "imagepath", "imageurl", "image", "photo", "link")
PROMPT_NAMES = ("prompt", "question")


def find(names: Sequence[str], chosen: str | None, usual: Iterable[str]) -> str | None:
    """The column named `chosen`, or without it the first with a `usual` name. Ignores case and punctuation."""
    by_key = {plain(name): name for name in reversed(names)}
    return next((by_key[key] for key in ([plain(chosen)] if chosen else usual) if key in by_key), None)


def require(names: Sequence[str], chosen: str | None, usual: Iterable[str], flag: str) -> str:
    if found := find(names, chosen, usual):
        return found
    wanted = f"no column {chosen!r}" if chosen else "no column of images"
    raise ValueError(f"The input has {wanted}. Name one of these with {flag}: {', '.join(names)}.")


def prompt_column(names: Sequence[str], chosen: str | None) -> str | None:
    """If `chosen` is None, look for the usual names. An empty string means no prompt column."""
    if chosen is None:
        return find(names, None, PROMPT_NAMES)
    return require(names, chosen, (), "--prompt-col") if chosen else None


def output_names(names: Iterable[str]) -> dict[str, str]:
    """Map output names to input columns. A column whose name is reserved or taken becomes input_<name>."""
    taken, mapping = set(RESERVED), {}
    for name in names:
        shown = name
        while shown.lower() in taken or shown.startswith("_"):
            shown = f"input_{shown}"
        taken.add(shown.lower())
        mapping[shown] = name
    return mapping


def plain(name: str) -> str:
    """The name in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()
