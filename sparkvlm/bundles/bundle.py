"""A converted model on disk: graphs, weights, the publisher's configs, and a manifest."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from sparkvlm.core.decoding import Array
from sparkvlm.core.errors import CheckpointError, LaterFormat
from sparkvlm.models.assets import Assets

FORMAT_VERSION = 2
MANIFEST = "sparkvlm.json"
EMBEDDINGS = "embeddings.bin"


def version_for(precision: str) -> int:
    """The oldest format version that supports the precision, so that older releases can read the bundle."""
    return 2 if precision == "fp16" else 1


@dataclass(frozen=True)
class FileEntry:
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> FileEntry:
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return cls(path.stat().st_size, digest.hexdigest())


@dataclass(frozen=True)
class Manifest:
    name: str
    revision: str
    precision: str
    embedding_dtype: str
    embedding_width: int
    files: dict[str, FileEntry]
    format_version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        return cls.parse(Assets(folder).json(MANIFEST), folder)

    @classmethod
    def parse(cls, fields: dict[str, Any], folder: object) -> Manifest:
        if fields.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise LaterFormat(
                f"The bundle in {folder} has format version {fields.get('format_version')}, and this "
                f"sparkvlm reads versions up to {FORMAT_VERSION}. Upgrade sparkvlm."
            )
        if stray := [name for name in fields["files"] if Path(name).name != name]:
            raise CheckpointError(f"The bundle in {folder} lists a file outside itself: {stray[0]}.")
        try:
            return cls(**{**fields, "files": {name: FileEntry(**entry) for name, entry in fields["files"].items()}})
        except TypeError as error:
            raise CheckpointError(f"The bundle in {folder} has a damaged {MANIFEST}. Convert it again.") from error

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @property
    def digest(self) -> str:
        """Names the bundle by its content."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:32]

    @property
    def content(self) -> list[str]:
        """The files' hashes, which decide the answers whatever the checkpoint's name or location."""
        return [entry.sha256 for _, entry in sorted(self.files.items())]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.files.values())


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Bundle:
        bundle = cls(folder, Manifest.read(folder))
        for name, entry in bundle.manifest.files.items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != entry.size:
                raise bundle.damaged(name, "is missing or truncated")
        return bundle

    def embeddings(self) -> Array:
        """The token table, [vocabulary, width], mapped from disk in the checkpoint's own type."""
        name = self.manifest.embedding_dtype
        table = np.asarray(np.memmap(self.folder / EMBEDDINGS, np.uint8, "r"))
        return table.view(getattr(ml_dtypes, name, name)).reshape(-1, self.manifest.embedding_width)

    def damaged(self, name: str, fault: str = "does not match its hash") -> CheckpointError:
        return CheckpointError(
            f"The bundle in {self.folder} is damaged: {name} {fault}. Delete it, then convert or copy it again."
        )
