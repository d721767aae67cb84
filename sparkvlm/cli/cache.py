"""`sparkvlm cache`."""

from __future__ import annotations

import time
from collections.abc import Callable

import click

from sparkvlm.bundles import upkeep
from sparkvlm.bundles.cache import cache_folder

_DAY = 24 * 3600


@click.group()
def cache() -> None:
    """List, verify or prune this machine's converted models."""


@cache.command("list")
def list_entries() -> None:
    """Show each model, and each runtime's packed copy, with its size and last use."""
    entries = upkeep.entries()
    for entry in entries:
        click.echo(f"{_size(entry.size):>10}  {time.strftime('%Y-%m-%d', time.localtime(entry.used))}  {entry}")
    click.echo(f"{_size(sum(entry.size for entry in entries)):>10}  in {cache_folder()}")


@cache.command()
def verify() -> None:
    """Hash every file, and remove what is damaged, so that it is made again. Exits with 1 if it finds any damage."""
    if _remove(lambda entry: entry.is_damaged(), "damaged"):
        raise SystemExit(1)


@cache.command()
@click.option("--older-than", type=click.FloatRange(0), default=30, show_default=True, metavar="DAYS")
def prune(older_than: float) -> None:
    """Remove models unused for --older-than days, and what killed processes left. Do not run it during a job."""
    since = time.time() - older_than * _DAY
    _remove(lambda entry: entry.used < since or entry.is_leftover, "unused")


def _remove(is_due: Callable[[upkeep.CacheEntry], bool], why: str) -> int:
    entries = upkeep.entries()
    removed = []
    for entry in filter(is_due, entries):
        name = str(entry)  # read now, since removing the entry deletes its manifest
        if entry.remove():
            removed.append(entry)
            click.echo(f"Removed, as {why}: {name}")
    click.echo(f"{len(removed)} of {len(entries)} {why}; {_size(sum(entry.size for entry in removed))} freed.")
    return len(removed)


def _size(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"
