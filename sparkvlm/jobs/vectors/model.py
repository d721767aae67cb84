"""The model that made a table's vectors, as its rows' fingerprints record it."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from sparkvlm.backends.local_model import LocalModel
from sparkvlm.backends.model import Model
from sparkvlm.bundles import cache
from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError
from sparkvlm.core.options import Loading
from sparkvlm.core.request import Request
from sparkvlm.jobs.fingerprint import checkpoints_in
from sparkvlm.jobs.vectors.documents import DocumentDetector
from sparkvlm.jobs.vectors.groups import Closeness
from sparkvlm.models.dual_encoder import DualEncoder
from sparkvlm.tasks.embed import Embed

GivenModel = Model | str | os.PathLike[str] | None
# By the checkpoint's type. docs/duplicates.md says where each comes from.
THRESHOLDS = {"siglip": 0.86, "dinov2": 0.85, "clip": 0.95}


@dataclass(frozen=True)
class VectorSpace:
    """What a table tells of its vectors."""

    dimension: int | None  # None if no row has a vector
    recorded: list[tuple[str, str, str]]  # each model's name, revision and precision; a pipeline may have several
    name: str | None  # the model's, if a stage has put it in a column's metadata

    @classmethod
    def of(cls, lengths: Iterable[int], fingerprints: Iterable[str | None], name: str | None = None) -> VectorSpace:
        """From the rows that have a vector. Raises if their vectors cannot be compared."""
        runs = [found for text in sorted(set(filter(None, fingerprints))) if (found := checkpoints_in(text))]
        remedy = "Only vectors of one model can be compared. Filter the rows, or embed them again."
        if len({frozenset(revision for _, revision, _ in run) for run in runs}) > 1:
            models = sorted({f"{model}@{revision}" for run in runs for model, revision, _ in run})
            raise ValueError(f"The table mixes rows of different models: {', '.join(models)}. {remedy}")
        if len(lengths := sorted(set(lengths))) > 1:
            raise ValueError(f"The table mixes vectors of {lengths[0]} and {lengths[-1]} numbers. {remedy}")
        recorded = list({item[1]: item for item in runs[0]}.values()) if runs else []
        return cls(lengths[0] if lengths else None, [item for item in recorded if item[0] == name] or recorded, name)

    def closeness(self, threshold: float | None, margin: float, model: GivenModel) -> Closeness:
        """A threshold that is given holds for every row. The model's default holds for all but documents."""
        if threshold is not None and model is not None:
            raise ValueError("The model serves only to choose the threshold. Pass one of the two.")
        if threshold is not None or self.dimension is None:
            return Closeness(1.0 if threshold is None else threshold, margin)
        embedder = self._embedder(model, "the model that made them (-m), or a threshold (--threshold)")
        if (kind := embedder.family.model_types[0]) not in THRESHOLDS:
            raise ValueError(
                f"{embedder.name} has no default threshold, since texts that differ in a name or a number get nearly "
                "the same vector. Pass a threshold (--threshold): 1 groups only exact copies."
            )
        embed = functools.partial(_vectors, model if isinstance(model, Model) else Model(embedder))
        return Closeness(THRESHOLDS[kind], margin, DocumentDetector.of(embed, isinstance(embedder.family, DualEncoder)))

    def query(self, text: str | None, image: Any, model: GivenModel) -> Array:
        """The unit vector of a text or of an image."""
        embedder = self._embedder(model, "the model that made them (-m)")
        loaded = model if isinstance(model, Model) else Model(embedder)
        options: dict[str, Any] = {} if embedder.reads_images else {"embed_as": "query"}
        return _vectors(loaded, [Request(text, [] if image is None else [image])], **options)[0]

    def _embedder(self, given: GivenModel, wanted: str) -> LocalModel:
        if isinstance(given, Model):
            found = given._descriptor
        elif given is not None:
            found = LocalModel.named(given, Loading(), None)
        else:
            found = self._find(wanted)
        if not isinstance(found, LocalModel) or Embed not in found.tasks:
            raise ValueError(f"{found.name} {Embed.if_unsupported}")
        if self.recorded and not any(_has_revision(found, revision) for _, revision, _ in self.recorded):
            models = " and ".join(f"{name}@{revision}" for name, revision, _ in self.recorded)
            raise ValueError(
                f"The vectors were made by {models}, and this {found.name} is another model or revision. "
                "Pass the one that made them."
            )
        if self.dimension not in (None, dimension := cast(Any, found.family).dimension):
            raise ValueError(
                f"The table's vectors have {self.dimension} numbers, and those of {found.name} have {dimension}. "
                "Pass the model that made them."
            )
        return found

    def _find(self, wanted: str) -> LocalModel:
        """A converted model is looked for first: it has the right revision, and a folder's path is not recorded."""
        if len(self.recorded) > 1 or not (self.recorded or self.name):
            raise ValueError(f"The table does not say which model made its vectors. Pass {wanted}.")
        name, revision, precision = self.recorded[0] if self.recorded else (str(self.name), "", "")
        converted = {
            folder: manifest
            for folder, manifest in cache.manifests().items()
            if manifest.name == name and manifest.revision.startswith(revision) and manifest.precision != "fp16"
        }
        try:
            if len({manifest.revision for manifest in converted.values()}) == 1:
                folder = min(converted, key=lambda folder: (converted[folder].precision != precision, folder))
                return LocalModel.named(folder, Loading(), None)
            latest = LocalModel.named(name, Loading(), None)
            return latest if _has_revision(latest, revision) else LocalModel.named(name, Loading(), revision)
        except (CheckpointError, ValueError, OSError) as error:
            raise ValueError(f"The vectors were made by {name}, which was not found. Pass {wanted}.") from error


def check_query(text: object, image: object, k: object) -> None:
    if (text is None) == (image is None):
        raise ValueError("Search for either a text or an image.")
    if not (text is None or isinstance(text, str)):
        raise TypeError(f"The text is a string, not {type(text).__name__}. Pass an image as image=.")
    if text is not None and not text.strip():
        raise ValueError("The text is empty. Give some words to search for.")
    if not (isinstance(k, int) and k >= 1):
        raise ValueError(f"k must be a whole number, 1 or more; got {k!r}.")


def _vectors(model: Model, queries: Sequence[Request], **options: Any) -> Array:
    results = list(model.embed(queries, **options))
    if error := next((result.error for result in results if result.error), None):
        raise ValueError(f"The query got no vector. {error}")
    if any(result.finish_reason == "length" for result in results):
        warnings.warn("The text is too long for the model, so only its start is searched for.", stacklevel=2)
    return np.array([result.embedding for result in results], np.float32)


def _has_revision(model: LocalModel, revision: str) -> bool:
    """A folder's recorded revision is a hash of its files, which only its bundle knows."""
    if model.source.revision.startswith(revision):
        return True
    is_on_hub = model.source.base is not None and model.source.base.repo and not model.source.adapter
    return not is_on_hub and model.bundle().manifest.revision.startswith(revision)
