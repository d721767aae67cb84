"""`sparkvlm convert`."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

import click

from sparkvlm.backends import hardware
from sparkvlm.bundles.source import Source


@click.command()
@click.argument("model")
@click.option("--precision", type=click.Choice(["auto", *hardware.PRECISIONS]), default="auto", show_default=True)
@click.option("--revision", help="A branch, tag or commit on the Hugging Face hub.")
@click.option("--output", "-o", type=click.Path(path_type=Path), help="Also copy the bundle to this new folder.")
def convert(model: str, precision: str, revision: str | None, output: Path | None) -> None:
    """Make a bundle from MODEL, a Hugging Face id or a checkpoint folder, and print where it is."""
    if output and output.exists() and (output.is_file() or any(output.iterdir())):
        raise click.ClickException(f"{output} exists already. Remove it, or choose another --output.")
    source = Source.resolve(model, revision)
    folder = source.bundle(hardware.choose_precision(precision, source, "cpu")).folder
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            Path(shutil.copytree(folder, Path(scratch) / "bundle")).replace(output)
    click.echo(output or folder)
