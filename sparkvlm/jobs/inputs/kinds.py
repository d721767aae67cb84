"""Decides whether a command's INPUT is a folder, archives, a list or a Parquet table, and opens it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from sparkvlm.images import sources
from sparkvlm.images.limits import Limits
from sparkvlm.images.redaction import redact
from sparkvlm.jobs.inputs import archives, folders, lists, parquet, table_formats
from sparkvlm.jobs.inputs.table import Table


def table_of(
    source: str,
    image_col: str | None,
    prompt_col: str | None,
    max_bytes: int | None = None,
    videos: bool | None = False,
) -> Table:
    """`videos` says whether they are read. With None, they are if a list names one, or a folder has nothing else.

    An input that is itself a video is always read.
    """
    table = _table_of(source, image_col, prompt_col, max_bytes, videos)
    return replace(table, has_videos=True) if videos else table


def _table_of(
    source: str, image_col: str | None, prompt_col: str | None, max_bytes: int | None, videos: bool | None
) -> Table:
    path = Path(source)
    is_table = source.rstrip("/").lower().endswith(".parquet") and (sources.is_uri(source) or path.exists())
    if is_table or ((sources.is_uri(source) or path.is_dir()) and table_formats.format_of(source)):
        return parquet.parquet_table(source, image_col, prompt_col)
    if path.suffix.lower() in lists.SUFFIXES and path.is_file():
        return lists.list_table(path, image_col, prompt_col, videos is None)
    table = (folders.store_table if sources.is_uri(source) else folders.local_table)(source, videos)
    if not table.count and table.archives:
        if image_col:
            raise ValueError("--image-col is for a list or a table. Every image in an archive gets a row.")
        return archives.archive_table(table, prompt_col, Limits(max_bytes or Limits.bytes))
    is_guess = videos is None and table.has_videos  # a table may have videos beside its files
    if (is_guess or not table.count) and path.is_dir() and any(path.rglob("*.parquet")):
        return parquet.parquet_table(source, image_col, prompt_col)
    if image_col or prompt_col:
        raise ValueError("--image-col and --prompt-col are for a list or a table, not a folder.")
    why = "an archive beside loose images; to read it, pass it or a glob of archives as the input"
    packed = [f"{redact(item, is_whole_name=True)} ({why})" for item in table.archives]
    return replace(table, skipped=[*packed, *table.skipped])
