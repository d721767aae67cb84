"""Says what made a row, and decides whether a run may add to an output. docs/formats.md has the format."""

from __future__ import annotations

import hashlib
import itertools
import json
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.bundles import cache
from sparkvlm.bundles.bundle import Manifest
from sparkvlm.bundles.convert import is_reproducible
from sparkvlm.core.declaration import SpeltDefault
from sparkvlm.questions.field import COMMENT

FORMAT_VERSION = 3
# Raise it when a release asks or reads differently, a changed default included. It is recorded, and never refused.
METHOD = 4
_AMENDS = " amends "


@dataclass(frozen=True)
class Expressions:
    """The Spark columns that a call reads. Each kind of session prints them in its own way, which is its `dialect`."""

    dialect: str
    texts: Sequence[str]
    operators: Sequence[Sequence[str]]  # which every dialect prints alike


@dataclass(frozen=True)
class RunFingerprint:
    models: Sequence[ModelIdentity]
    prompts: object
    settings: object  # those that were set, so that a new option changes no fingerprint
    input: object = None  # which columns the command reads
    key: Sequence[str] = ()
    expressions: Expressions | None = None
    source: str | None = None  # the command's list or table. It may change from run to run.

    def __str__(self) -> str:
        model = _hash([item.manifest.content for item in self.models])
        columns = f" columns={self._columns}" if self._columns else ""
        source = f" source={_hash(self.source)}" if self.source else ""
        return (
            f"v{FORMAT_VERSION} model={model} prompt={_hash(self.prompts)} settings={_hash(self.settings)} "
            f"input={_hash(self.input)} key={self._key}{columns}{source} "
            f"checkpoint={','.join(map(str, self.models))} method={METHOD}"
        )

    @property
    def _key(self) -> str:
        return ",".join(sorted(quote(name.lower(), safe="") for name in self.key))

    @property
    def _columns(self) -> str | None:
        found = self.expressions
        return f"{_hash(found.operators)}:{found.dialect}:{_hash(found.texts)}" if found else None

    def has_other_source(self, found: Iterable[str | None]) -> bool:
        """Whether it is known that no row with those fingerprints came from this run's list or table."""
        sources = {_fields((text or "").split(_AMENDS)[0]).get("source") for text in found}
        return sources.isdisjoint([None, _hash(self.source)])

    def matches(self, text: str, name: str) -> bool:
        return not self._changes(text, name)

    def for_output(self, found: Iterable[str | None], name: str, amending: bool) -> str:
        """The text for this run's rows, in an output whose rows have the fingerprints `found`.

        A run that is `amending` may differ from them. Its rows then name the fingerprint that they stand in for too.
        """
        every = [text.split(_AMENDS) for text in sorted({text or "none" for text in found}, reverse=True)]
        for fingerprint in itertools.chain(*every):
            if fingerprint.partition(" ")[0] not in (f"v{number + 1}" for number in range(FORMAT_VERSION)):
                raise ValueError(f"{name} was not written by this release of sparkvlm. Upgrade, or write elsewhere.")
            if (key := _fields(fingerprint).get("key", self._key)) != self._key:
                raise ValueError(
                    f"{name} was written with the key ({unquote(key)}), and this run's is ({unquote(self._key)}), "
                    "which would merge or double its rows. Use the same key and kind of input, or write elsewhere."
                )
        for fingerprints in every:
            changes = [self._changes(fingerprint, name) for fingerprint in fingerprints]
            if amending and changes[-1]:
                return f"{self}{_AMENDS}{fingerprints[-1]}"
            if not all(changes):
                continue
            raise ValueError(
                f"{name} holds results that differ from this run in their {' and '.join(changes[-1])}, and the two "
                "will not be mixed. Restore what changed, say which rows to redo, or write elsewhere."
            )
        return str(self)

    def _changes(self, fingerprint: str, name: str) -> list[str]:
        found = _fields(fingerprint)
        parts = {"prompt": self.prompts, "settings": self.settings, "input": self.input}
        if found.get("method", "1") == "1":
            parts = _without_comments(parts)
        # Before format 3, a default that was spelt out counted as a setting.
        hashes = {part: (None, _hash(value), _hash(value, keep_defaults=True)) for part, value in parts.items()}
        changes = [part for part in parts if found.get(part) not in hashes[part]]
        if not changes and self._columns and "columns" in found:
            (operators, dialect, texts), theirs = self._columns.split(":"), found["columns"].split(":")
            changes = ["prompt or image column"] * (
                operators != theirs[0] or (dialect == theirs[1] and texts != theirs[2])
            )
        return changes if self._same_model(found, name) else ["model", *changes]

    def _same_model(self, found: dict[str, str], name: str) -> bool:
        if found["model"] in _model_hashes([item.manifest for item in self.models]):
            return True
        if "checkpoint" not in found:
            return self._same_as_in_format_1(found["model"], name)
        named = [item.rpartition("@")[2].split(":") for item in found["checkpoint"].split(",")]
        return len(named) == len(self.models) and all(
            ours.is_named(*theirs) for ours, theirs in zip(self.models, named, strict=True)
        )

    def _same_as_in_format_1(self, model: str, name: str) -> bool:
        """Format 1 has only a hash of the converted files, which converting again can change."""
        for manifests in itertools.product(cache.manifests(), repeat=len(self.models)):
            if model in _model_hashes(manifests):
                pairs = zip(self.models, manifests, strict=True)
                return all(ours.is_named(theirs.revision, theirs.precision) for ours, theirs in pairs)
        if all(is_reproducible(item.manifest) for item in self.models):
            return False
        warnings.warn(
            f"{name} has rows from an earlier release, whose converted model is no longer in the cache. They are "
            f"taken to be from {', '.join(item.manifest.name for item in self.models)}. If they are not, "
            "overwrite the output.",
            stacklevel=1,
        )
        return True


def is_amending(text: str) -> bool:
    return _AMENDS in text


def is_format_1(text: str | None) -> bool:
    return (text or "").startswith("v1 ")


def records_key(text: str | None) -> bool:
    return " key=" in (text or "")


def _fields(fingerprint: str) -> dict[str, str]:
    return dict(part.split("=", 1) for part in fingerprint.split()[1:])


def _without_comments(value: Any) -> Any:
    """Method 1 dropped a schema's comments before it hashed it. A stage holds its schema as JSON text."""
    if isinstance(value, dict):
        return {key: _without_comments(item) for key, item in value.items() if key != COMMENT}
    if isinstance(value, (list, tuple)):
        return [_without_comments(item) for item in value]
    if isinstance(value, str) and value.startswith('{"type": "object"') and f'"{COMMENT}": ' in value:
        return json.dumps(_without_comments(json.loads(value)))
    return value


def _model_hashes(manifests: Sequence[Manifest]) -> set[str]:
    """In format 1, the command hashed its one model without a list around it."""
    contents = [manifest.content for manifest in manifests]
    return {_hash(contents), _hash(contents[0] if len(contents) == 1 else contents)}


def _hash(value: object, keep_defaults: bool = False) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: plain(v) for key, v in item.items() if keep_defaults or not isinstance(v, SpeltDefault)}
        if isinstance(item, (list, tuple)):
            return [None if isinstance(v, SpeltDefault) and not keep_defaults else plain(v) for v in item]
        return item.value if isinstance(item, SpeltDefault) else item

    return hashlib.sha256(json.dumps(plain(value), sort_keys=True, default=str).encode()).hexdigest()[:10]
