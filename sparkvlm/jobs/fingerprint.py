"""Records the model, prompt and settings behind each row, and decides whether a run may resume an output.

docs/formats.md describes the fingerprint's text.
"""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.core.declaration import SpeltDefault

FORMAT_VERSION = 3
# Raise it when a release changes how it prompts a model or reads its answers, or changes a default.
# It is recorded in each row, but a difference never stops a resume.
METHOD = 6
AMENDS = " amends "


class OtherResults(ValueError):
    """The output was made with another model, prompt, settings or input columns."""


@dataclass(frozen=True)
class Expressions:
    """The Spark expressions that a column function reads. `dialect` names the kind of session that printed them."""

    dialect: str
    texts: Sequence[str]
    operators: Sequence[Sequence[str]]  # the parts of each text that are the same in every dialect


@dataclass(frozen=True)
class RunFingerprint:
    """A job resumes only with the same model, prompt, settings and input columns."""

    models: Sequence[ModelIdentity]
    prompts: object
    settings: object  # only those that the user set, so that a new option changes no fingerprint
    input: object = None  # which columns the command reads
    key: Sequence[str] = ()
    expressions: Expressions | None = None
    source: str | None = None  # the path of the command's list or table, which may change between runs

    def __str__(self) -> str:
        columns = f" columns={self._columns}" if self._columns else ""
        source = f" source={short_hash(self.source)}" if self.source else ""
        return (
            f"v{FORMAT_VERSION} model={self._model_hash} prompt={short_hash(self.prompts)} "
            f"settings={short_hash(self.settings)} input={short_hash(self.input)} key={self._key}{columns}{source} "
            f"checkpoint={','.join(map(str, self.models))} method={METHOD}"
        )

    @property
    def _model_hash(self) -> str:
        return short_hash([item.manifest.content for item in self.models])

    @property
    def _key(self) -> str:
        return ",".join(sorted(quote(name.lower(), safe="") for name in self.key))

    @property
    def _columns(self) -> str | None:
        found = self.expressions
        return f"{short_hash(found.operators)}:{found.dialect}:{short_hash(found.texts)}" if found else None

    def has_other_source(self, found: Iterable[str | None]) -> bool:
        """Whether the fingerprints `found` all name a list or table, and none of them names this run's."""
        sources = {_fields((text or "").split(AMENDS)[0]).get("source") for text in found}
        return sources.isdisjoint([None, short_hash(self.source)])

    def matches(self, text: str, name: str) -> bool:
        return not self._changes(text, name)

    def for_output(self, found: Iterable[str | None], name: str, amending: bool) -> str:
        """Return the text to store in this run's rows, or raise if they cannot join rows with the fingerprints `found`.

        A run that redoes rows (`amending`) may differ from those. Its text then ends with the original fingerprint,
        so that the original job can still resume.
        """
        every = [text.split(AMENDS) for text in sorted({text or "none" for text in found}, reverse=True)]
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
                return f"{self}{AMENDS}{fingerprints[-1]}"
            if not all(changes):
                continue
            raise OtherResults(
                f"{name} holds results that differ from this run in their {' and '.join(changes[-1])}, and the two "
                "will not be mixed. Restore what changed, say which rows to redo, or write elsewhere."
            )
        return str(self)

    def _changes(self, fingerprint: str, name: str) -> list[str]:
        """The parts in which this run differs from a stored fingerprint. `name` is the output's, for a warning."""
        from sparkvlm.jobs import format_1  # which imports this module, and pyarrow

        found = _fields(fingerprint)
        parts = {"prompt": self.prompts, "settings": self.settings, "input": self.input}
        if found.get("method", "1") == "1":
            parts = format_1.without_comments(parts)
        # Before format 3, an option that was explicitly set to its default was part of the hash.
        hashes = {
            part: (None, short_hash(value), short_hash(value, keep_defaults=True)) for part, value in parts.items()
        }
        changes = [part for part in parts if found.get(part) not in hashes[part]]
        if not changes and self._columns and "columns" in found:
            (operators, dialect, texts), theirs = self._columns.split(":"), found["columns"].split(":")
            changes = ["prompt or image column"] * (
                operators != theirs[0] or (dialect == theirs[1] and texts != theirs[2])
            )
        if "checkpoint" in found:
            same_model = self._is_same_model(found)
        else:
            same_model = format_1.is_same_model(found["model"], self.models, name)
        return changes if same_model else ["model", *changes]

    def _is_same_model(self, found: dict[str, str]) -> bool:
        if found["model"] == self._model_hash:
            return True
        named = [item.rpartition("@")[2].split(":") for item in found["checkpoint"].split(",")]
        return len(named) == len(self.models) and all(
            ours.is_named(*theirs) for ours, theirs in zip(self.models, named, strict=True)
        )


def is_amending(text: str) -> bool:
    return AMENDS in text


def records_key(text: str | None) -> bool:
    return " key=" in (text or "")


def key_in(text: str | None) -> list[str]:
    """The key's columns in lower case, or none if the fingerprint does not record them."""
    return [unquote(name) for name in _fields(text or "").get("key", "").split(",") if name]


def _fields(fingerprint: str) -> dict[str, str]:
    return dict(part.split("=", 1) for part in fingerprint.split()[1:])


def short_hash(value: object, keep_defaults: bool = False) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: plain(v) for key, v in item.items() if keep_defaults or not isinstance(v, SpeltDefault)}
        if isinstance(item, (list, tuple)):
            return [None if isinstance(v, SpeltDefault) and not keep_defaults else plain(v) for v in item]
        return item.value if isinstance(item, SpeltDefault) else item

    return hashlib.sha256(json.dumps(plain(value), sort_keys=True, default=str).encode()).hexdigest()[:10]
