"""Private. The `sparkvlm` command."""

from __future__ import annotations

from typing import Any

import click

from sparkvlm.cli.cache import cache
from sparkvlm.cli.chunk import chunk
from sparkvlm.cli.convert import convert
from sparkvlm.cli.doctor import doctor
from sparkvlm.cli.evaluate import evaluate
from sparkvlm.cli.learn import learn
from sparkvlm.cli.report import report
from sparkvlm.cli.run import embed, extract, ocr, parse, run
from sparkvlm.cli.vectors import duplicates, search
from sparkvlm.cli.verbosity import verbosity_flags
from sparkvlm.core.errors import WorkerDied
from sparkvlm.core.version import __version__
from sparkvlm.jobs.claim import JobError
from sparkvlm.jobs.stats import BudgetSpent, TooManyErrors


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ValueError, OSError, MemoryError, TooManyErrors, BudgetSpent, JobError, WorkerDied) as error:
            # Their messages name the cause and the remedy.
            raise click.ClickException(str(error)) from error


@click.group(
    cls=_Commands,
    commands=[
        *map(verbosity_flags, (run, embed, parse, ocr, chunk, extract, learn)),
        duplicates,
        search,
        convert,
        report,
        evaluate,
        cache,
        doctor,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="sparkvlm")
def main() -> None:
    """Ask vision-language models about images, on Spark or without it."""
