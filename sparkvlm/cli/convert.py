"""`sparkvlm convert`."""

from __future__ import annotations

import shutil
from pathlib import Path

import click

from sparkvlm.backends.local_model import LocalModel
from sparkvlm.bundles.bundle import MANIFEST, Bundle
from sparkvlm.core.options import PRECISIONS, Loading


@click.command()
@click.argument("model")
@click.option("--precision", type=click.Choice(["auto", *PRECISIONS]), default="auto", show_default=True)
@click.option("--revision", help="A branch, tag or commit on the Hugging Face hub.")
@click.option(
    "--output", "-o", type=click.Path(path_type=Path), help="Also copy the bundle to this new or empty folder."
)
def convert(model: str, precision: str, revision: str | None, output: Path | None) -> None:
    """Make a bundle from MODEL, a Hugging Face id or a checkpoint folder, and print where it is."""
    if output and output.exists() and (output.is_file() or any(output.iterdir())):
        raise click.ClickException(f"{output} exists already. Remove it, or choose another --output.")
    bundle = LocalModel.named(model, Loading(precision=precision), revision).bundle()
    if output:
        _copy(bundle, output)
    click.echo(output or bundle.folder)


def _copy(bundle: Bundle, output: Path) -> None:
    """Write only inside `output`, which may be a volume's root. The manifest goes last, so half a copy never loads."""
    names = [*bundle.manifest.files, MANIFEST]
    output.mkdir(parents=True, exist_ok=True)
    try:
        for name in names:
            shutil.copyfile(bundle.folder / name, output / name)
    except BaseException:
        for name in names:
            (output / name).unlink(missing_ok=True)
        raise
