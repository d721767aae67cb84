"""`sparkvlm convert`."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

import click

from sparkvlm.backends.local_model import LocalModel
from sparkvlm.core.options import PRECISIONS, Loading


@click.command()
@click.argument("model")
@click.option("--precision", type=click.Choice(["auto", *PRECISIONS]), default="auto", show_default=True)
@click.option("--revision", help="A branch, tag or commit on the Hugging Face hub.")
@click.option("--output", "-o", type=click.Path(path_type=Path), help="Also copy the bundle to this new folder.")
def convert(model: str, precision: str, revision: str | None, output: Path | None) -> None:
    """Make a bundle from MODEL, a Hugging Face id or a checkpoint folder, and print where it is."""
    if output and output.exists() and (output.is_file() or any(output.iterdir())):
        raise click.ClickException(f"{output} exists already. Remove it, or choose another --output.")
    folder = LocalModel.named(model, Loading(precision=precision), revision).bundle().folder
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            Path(shutil.copytree(folder, Path(scratch) / "bundle")).replace(output)
    click.echo(output or folder)
