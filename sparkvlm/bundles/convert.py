"""Turns a checkpoint into a bundle."""

from __future__ import annotations

import functools
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
from rich.console import Console
from rich.progress import Progress

from sparkvlm.bundles.bundle import EMBEDDINGS, FileEntry, Manifest, version_for
from sparkvlm.bundles.checkpoint import StoredWeights
from sparkvlm.core.decoding import Array
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.store import WeightStore
from sparkvlm.models.assets import SIDE_TENSORS
from sparkvlm.models.family import DECODER, BaseFamily

_EMBEDDING_ROWS = 4096  # copied at a time
# Raise it whenever a checkpoint converts to different bytes. Resuming an output in format 1 relies on that.
CONVERTER_REVISION = 1


def revision_mark() -> str:
    """A suffix for a bundle's name in the cache, so that a fixed converter converts cached models again."""
    return "" if CONVERTER_REVISION == 1 else f"-r{CONVERTER_REVISION}"


def is_reproducible(manifest: Manifest) -> bool:
    """Whether the first release made these same files. Quantised ones vary with numpy and the processor."""
    return CONVERTER_REVISION == 1 and manifest.precision == "fp32"


@dataclass(frozen=True)
class _Counted:
    weights: StoredWeights
    advance: Callable[[int], None]

    def __contains__(self, name: str) -> bool:
        return name in self.weights

    def shape(self, name: str) -> tuple[int, ...]:
        return self.weights.shape(name)

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        values = self.weights.read(name, rows)
        self.advance(values.size)
        return values


def convert(family: BaseFamily, target: Path, weights: StoredWeights, name: str, revision: str, precision: str) -> None:
    with Progress(console=Console(stderr=True)) as progress:
        task = progress.add_task(f"Converting {Path(name).name} to {precision}", total=weights.values)
        counted = _Counted(weights, functools.partial(progress.advance, task))

        for file_name, forward in family.graphs().items():
            # A tower is compute-bound and not memory-bound, so 4 bits would cost it both speed and accuracy.
            stored_as = "int8" if precision == "int4" and file_name != DECODER else precision
            store = (target / file_name).with_suffix(".bin")
            with store.open("wb") as file:
                graph = Graph(counted, WeightStore(file, store.name), stored_as)
                with family.assets.translate_config_errors():
                    output = forward(graph)
                family.check_output(graph, file_name, output)
                (target / file_name).write_bytes(graph.finish(output).SerializeToString())

        table = _copy_table(weights, family.embedding, target) if family.embedding else ("", 0)
        if side := family.side_tensors(weights):
            (target / SIDE_TENSORS).write_bytes(safetensors.numpy.save(side))
        weights.check_used()
        for asset, path in family.assets.files().items():
            shutil.copyfile(path, target / asset)
        files = {path.name: FileEntry.of(path) for path in sorted(target.iterdir())}
        Manifest(name, revision, precision, *table, files, version_for(precision)).write(target)
        progress.update(task, completed=weights.values)


def _copy_table(weights: StoredWeights, name: str, target: Path) -> tuple[str, int]:
    """Return the token table's type and width."""
    tokens, width = weights.shape(name)
    with (target / EMBEDDINGS).open("wb") as file:
        for at in range(0, tokens, _EMBEDDING_ROWS):
            rows = weights.read_stored(name, slice(at, min(at + _EMBEDDING_ROWS, tokens)))
            file.write(rows.tobytes())
    return rows.dtype.name, width
