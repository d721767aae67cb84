"""Prints the command's messages."""

from __future__ import annotations

import click

from sparkvlm.core.logs import printable


def say(heading: str, *lines: str, err: bool = False) -> None:
    """Print a heading and indented lines, without the control characters that file names and answers may hold."""
    click.echo("\n  ".join(map(printable, (heading, *lines))), err=err)
