"""Turns a checkpoint into a bundle."""

from __future__ import annotations

import shutil
from pathlib import Path

import safetensors.numpy
from rich.console import Console
from rich.progress import Progress

from sparkvlm.bundles.bundle import EMBEDDINGS, FileEntry, Manifest
from sparkvlm.bundles.checkpoint import Checkpoint
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.store import WeightStore
from sparkvlm.models import family_for
from sparkvlm.models.assets import ASSET_NAMES, SIDE_TENSORS, Assets
from sparkvlm.models.family import DECODER

_EMBEDDING_ROWS = 4096  # copied at a time
# Raise it when a checkpoint converts to other bytes than before. Outputs in format 1 resume only if this is true.
CONVERTER_REVISION = 1


def is_reproducible(manifest: Manifest) -> bool:
    """Whether the first release made these same files. Quantised ones vary with numpy and the processor."""
    return CONVERTER_REVISION == 1 and manifest.precision == "fp32"


def convert(source: Path, target: Path, name: str, revision: str, precision: str) -> None:
    family = family_for(Assets(source))
    with Progress(console=Console(stderr=True)) as progress:
        task = progress.add_task(f"Converting {Path(name).name} to {precision}")
        weights = Checkpoint(source, family.tensor_name, lambda values: progress.advance(task, values))
        progress.update(task, total=weights.values)

        for file_name, forward in family.graphs().items():
            # A tower is bound by arithmetic and not by memory, so 4 bits would cost it both speed and accuracy.
            stored_as = "int8" if precision == "int4" and file_name != DECODER else precision
            store = (target / file_name).with_suffix(".bin")
            with store.open("wb") as file:
                graph = Graph(weights, WeightStore(file, store.name), stored_as)
                with family.assets.blamed():
                    output = forward(graph)
                family.check_output(graph, file_name, output)
                (target / file_name).write_bytes(graph.finish(output).SerializeToString())

        tokens, width = weights.shape(family.embedding)
        with (target / EMBEDDINGS).open("wb") as file:
            for at in range(0, tokens, _EMBEDDING_ROWS):
                rows = weights.read_stored(family.embedding, slice(at, min(at + _EMBEDDING_ROWS, tokens)))
                file.write(rows.tobytes())

        if side := family.side_tensors(weights):
            (target / SIDE_TENSORS).write_bytes(safetensors.numpy.save(side))
        for asset in ASSET_NAMES:
            if (source / asset).is_file():
                shutil.copyfile(source / asset, target / asset)
        files = {path.name: FileEntry.of(path) for path in sorted(target.iterdir())}
        Manifest(name, revision, precision, rows.dtype.name, width, files).write(target)
        progress.update(task, completed=weights.values)
