"""Private. The `sparkvlm` command."""

from __future__ import annotations

from typing import Any

import click

from sparkvlm.cli.convert import convert
from sparkvlm.cli.doctor import doctor
from sparkvlm.cli.report import report
from sparkvlm.cli.run import run
from sparkvlm.core.version import __version__
from sparkvlm.jobs.ledger import TooManyErrors


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MemoryError, TooManyErrors) as error:  # their messages name cause and remedy
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands, commands=[run, convert, report, doctor], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="sparkvlm")
def main() -> None:
    """Ask vision-language models about images, on Spark or without it."""
