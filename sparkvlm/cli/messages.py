"""Prints the command's messages."""

from __future__ import annotations

import click


def say(heading: str, *lines: str, err: bool = False) -> None:
    """File names and answers may hold control characters, which a terminal would obey."""
    shown = ("".join(char if char.isprintable() else "?" for char in line) for line in (heading, *lines))
    click.echo("\n  ".join(shown), err=err)
