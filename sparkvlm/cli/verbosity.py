"""`--verbose` and `--quiet`: how much a job prints while it runs."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from sparkvlm.core.logs import LOGGER, log_to_stderr


def verbosity_flags(command: click.Command) -> click.Command:
    """Add both flags to a command. Its own function does not receive them."""
    function = command.callback
    assert function is not None

    def callback(verbose: bool, quiet: bool, **flags: Any) -> None:
        if verbose and quiet:
            raise click.UsageError("Pass --verbose or --quiet, not both.")
        # On a terminal, the progress bar takes the place of the log.
        level = logging.DEBUG if verbose else logging.ERROR if quiet or sys.stderr.isatty() else logging.INFO
        with _logging(level), _silenced() if quiet else contextlib.nullcontext():
            function(**flags)

    command.callback = callback
    command.params += [
        click.Option(["--verbose"], is_flag=True, help="Print the log on a terminal too, with more detail."),
        click.Option(["--quiet"], is_flag=True, help="Print only errors: no log, progress bar or summary."),
    ]
    return command


@contextlib.contextmanager
def _logging(level: int) -> Iterator[None]:
    """Restores the logger, for a program that calls the command in its own process."""
    old_level, old_handlers, old_propagate = LOGGER.level, list(LOGGER.handlers), LOGGER.propagate
    log_to_stderr(level)
    try:
        yield
    finally:
        LOGGER.setLevel(old_level)
        LOGGER.handlers, LOGGER.propagate = old_handlers, old_propagate


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Drop all that Python prints, download bars included. An error is an exception, which click prints afterwards."""
    with contextlib.ExitStack() as stack:
        null = stack.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))
        stack.enter_context(contextlib.redirect_stdout(null))
        stack.enter_context(contextlib.redirect_stderr(null))
        if "PYTHONWARNINGS" not in os.environ:  # worker processes write to the real standard error
            os.environ["PYTHONWARNINGS"] = "ignore"
            stack.callback(os.environ.pop, "PYTHONWARNINGS")
        yield
