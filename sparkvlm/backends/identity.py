"""What a run's fingerprint records of one model."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from urllib.parse import quote

from sparkvlm.bundles.bundle import FileEntry, Manifest

_REVISION_LENGTH = 12


@dataclass(frozen=True)
class ModelIdentity:
    manifest: Manifest
    revision: str  # as this machine knows the source, which for a folder is not the manifest's

    @classmethod
    def by_name(cls, name: str) -> ModelIdentity:
        """For a model that has no files here. A job can then resume after the model's server has moved."""
        digest = hashlib.sha256(json.dumps(name).encode()).hexdigest()[:10]
        return cls(Manifest(name, digest, "served", "", 0, {"name": FileEntry(0, digest)}), digest)

    def __str__(self) -> str:
        return f"{quote(self.manifest.name)}@{self.manifest.revision[:_REVISION_LENGTH]}:{self.manifest.precision}"

    def is_named(self, revision: str, precision: str) -> bool:
        known = (self.revision[:_REVISION_LENGTH], self.manifest.revision[:_REVISION_LENGTH])
        return revision[:_REVISION_LENGTH] in known and precision == self.manifest.precision
