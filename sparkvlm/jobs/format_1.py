"""Lets a job resume an output in format 1, whose fingerprints and keys were made differently."""

from __future__ import annotations

import functools
import itertools
import json
import re
import warnings
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.bundles import cache
from sparkvlm.bundles.bundle import Manifest
from sparkvlm.bundles.convert import is_reproducible
from sparkvlm.images.sources import is_uri, origin_of
from sparkvlm.jobs import storage
from sparkvlm.jobs.columns import FINGERPRINT, PAGE
from sparkvlm.jobs.fingerprint import short_hash
from sparkvlm.jobs.inputs.listed import ListedSplit
from sparkvlm.jobs.inputs.row_groups import RowGroups
from sparkvlm.jobs.inputs.table import Row, Table
from sparkvlm.questions.cells import cell_to_text
from sparkvlm.questions.field import COMMENT


def is_same_model(stored_hash: str, models: Sequence[ModelIdentity], output: str) -> bool:
    """Format 1 stored only a hash of the converted files, and converting a checkpoint again can change them."""

    def has_that_hash(manifests: Sequence[Manifest]) -> bool:
        contents = [manifest.content for manifest in manifests]
        # The command hashed its one model without a list around it.
        return stored_hash in (short_hash(contents), short_hash(contents[0] if len(contents) == 1 else contents))

    if has_that_hash([model.manifest for model in models]):
        return True
    for cached in filter(has_that_hash, itertools.product(cache.manifests().values(), repeat=len(models))):
        return all(model.is_named(old.revision, old.precision) for model, old in zip(models, cached, strict=True))
    if all(is_reproducible(model.manifest) for model in models):
        return False
    warnings.warn(
        f"{output} has rows from an earlier release, whose converted model is no longer in the cache. They are "
        f"taken to be from {', '.join(model.manifest.name for model in models)}. If they are not, "
        "overwrite the output.",
        stacklevel=1,
    )
    return True


def without_comments(value: Any) -> Any:
    """Format 1 dropped a schema's comments before hashing it. A stage holds its schema as JSON text."""
    if isinstance(value, dict):
        return {key: without_comments(item) for key, item in value.items() if key != COMMENT}
    if isinstance(value, (list, tuple)):
        return [without_comments(item) for item in value]
    if isinstance(value, str) and value.startswith('{"type": "object"') and f'"{COMMENT}": ' in value:
        return json.dumps(without_comments(json.loads(value)))
    return value


def current_keys(table: Table, rows: Iterable[Row]) -> Iterator[str | None]:
    """The key that each output row has in `table`, or its stored key if that cannot be decided."""
    converter = functools.cache(lambda: _key_converter(table))
    for row in rows:
        key = row.get(table.key)
        may_be_old = FINGERPRINT not in row or _is_format_1(row[FINGERPRINT])  # an exported file has no fingerprints
        yield (convert(row) or key) if key and may_be_old and (convert := converter()) else key


def migrate_keys(output: str, table: Table, schema: pa.Schema, fingerprints: Iterable[str | None]) -> None:
    """Rewrite the output's format 1 rows with their current keys.

    A row is removed if it could have several keys, or if another row gets the same key. The job then answers those
    keys again.
    """
    if not any(map(_is_format_1, fingerprints)) or not (convert := _key_converter(table)):
        return
    store, files = storage.open_location(output)[0], storage.open_dataset(output).files

    def keys_in(path: str) -> Iterator[tuple[str, str | None, int | None]]:
        """Each row's stored key, current key and page."""
        for row in storage.file_rows(store, path, schema, [*table.columns, PAGE, FINGERPRINT]):
            yield row[table.key], convert(row) if _is_format_1(row[FINGERPRINT]) else row[table.key], row[PAGE]

    changed = Counter(hash((new, page)) for path in files for old, new, page in keys_in(path) if new not in (old, None))
    for path in files:
        found = list(keys_in(path))
        in_file = Counter((new, page) for _, new, page in found)
        keys = [
            None if (changed[hash((new, page))] if new != old else in_file[new, page]) > 1 else new
            for old, new, page in found
        ]
        if keys != [old for old, _, _ in found]:
            rows, column = storage.read_file(store, path, schema), pa.array(keys, pa.string())
            rows = rows.set_column(schema.get_field_index(table.key), table.key, column)
            storage.replace_file(store, path, rows.filter(column.is_valid()))


def _is_format_1(fingerprint: str | None) -> bool:
    return (fingerprint or "").startswith("v1 ")


def _key_converter(table: Table) -> Callable[[Row], str | None] | None:
    """Only Parquet tables and object stores had other keys. The function returns None for an ambiguous key."""
    if row_groups := [split for split in table.splits if isinstance(split, RowGroups)]:
        return _ParquetIds(row_groups).current_key
    listed = [split for split in table.splits if isinstance(split, ListedSplit)]
    return _object_key_converter(listed) if listed and is_uri(table.roots[0]) else None


def _object_key_converter(splits: Sequence[ListedSplit]) -> Callable[[Row], str | None]:
    """Format 1 cut an object's name at the first `#` or `?`, as if it were a URL."""
    whole_names = defaultdict[str, list[str]](list)
    for name in (row["path"] for split in splits for row in split.listed()):
        whole_names[re.split("[?#]", name)[0]].append(name)

    def current_key(row: Row) -> str | None:
        first, *others = whole_names.get(row["path"], [row["path"]])
        return None if others else first

    return current_key


class _ParquetIds:
    """A row id is `file:index`, and format 1 could keep only the end of the file's path.

    The right file is the one with that ending, the row's partition values, and the row's text cells at that index.
    """

    def __init__(self, splits: Sequence[RowGroups]) -> None:
        self._splits: dict[str, dict[str, list[RowGroups]]] = defaultdict(lambda: defaultdict(list))
        for split in splits:
            self._splits[split.file.name.rpartition("/")[2]][split.file.name].append(split)
        roles, partitions = splits[0].roles, {name for split in splits for name in split.file.partition}
        self._partitions = {name: source for name, source in roles.others.items() if source in partitions}
        self._texts = [name for name in roles.texts if name not in self._partitions]
        self._candidates, self._hashes = functools.cache(self._files_ending_in), functools.cache(self._hashes_of_file)

    def current_key(self, row: Row) -> str | None:
        ending, _, index = row["row_id"].rpartition(":")
        files = self._candidates(ending, tuple(map(row.get, self._partitions)))
        if files in ([], [ending]):
            return row["row_id"]
        wanted = [self._hash(row)]
        found = [name for name in files if self._hashes(name)[int(index) : int(index) + 1].tolist() == wanted]
        if len(found) > 1 or (not found and ending in files):
            return None
        return f"{found[0] if found else ending}:{index}"

    def _files_ending_in(self, ending: str, partition_cells: tuple[str | None, ...]) -> list[str]:
        files = (splits[0].file for splits in self._splits[ending.rpartition("/")[2]].values())
        partition = list(zip(self._partitions.values(), partition_cells, strict=True))
        return [
            file.name
            for file in files
            if f"/{file.path}".endswith(f"/{ending}")
            and all(_is_same_value(file.partition.get(name), text) for name, text in partition)
        ]

    def _hashes_of_file(self, name: str) -> array[int]:
        splits = self._splits[name.rpartition("/")[2]][name]
        return array("q", (self._hash(row) for split in splits for row in split.cells(images=False)))

    def _hash(self, row: Row) -> int:
        """Covers what every release wrote alike: the text cells, and the path's file name without a query."""
        path = re.split("[?#]", origin_of(row.get("path") or ""))[0]
        name = "" if path.startswith(("data:", "(inline")) else path.rpartition("/")[2].rpartition("@")[2][:200]
        return hash((name, *map(row.get, self._texts)))


def _is_same_value(value: object, text: str | None) -> bool:
    """Spark and Arrow read a partition folder such as `price=1.50` as different types."""
    try:
        return cell_to_text(value) == text or float(str(value)) == float(str(text))
    except ValueError:
        return False
