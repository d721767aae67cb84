"""The parser's output as the input of `sparkvlm chunk`, with one row for each document."""

from __future__ import annotations

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkvlm.backends.chunker.pages import document_json, page_columns
from sparkvlm.images.redaction import redact
from sparkvlm.images.sources import Access
from sparkvlm.jobs import storage
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import FINGERPRINT, VERSION
from sparkvlm.jobs.fingerprint import is_amending, key_in
from sparkvlm.jobs.inputs import table_formats
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, Row, RowIdentity, Split, Table
from sparkvlm.tasks.chunk import CHUNK_ID

_PAGES_IN_A_SPLIT = 5_000  # which a worker holds in memory
_ROW_ID = "row_id"  # the output's key, where the input's has several columns


class DocumentTable(Table):
    """A row's PROMPT is its document, and its VERSION a hash of the pages."""

    @property
    def has_files(self) -> bool:
        return False


@dataclass(frozen=True)
class _Pages:
    """How to read the table's files."""

    location: str
    schema: pa.Schema
    key: Sequence[str]

    def rows(self, file: table_formats.DataFile, names: Collection[str], keys: Collection[str] = ()) -> Iterator[Row]:
        """Those columns of the rows of those documents, or else of all. The column "" has the document's key."""
        store, wanted = storage.open_location(self.location)[0], dict.fromkeys([*self.key, *names])
        numbers = itertools.count()
        for batch in storage.file_batches(store, file.path, pa.schema(map(self.schema.field, wanted))):
            found = [self._key_of({**row, **file.partition}) for row in batch.select(self.key).to_pylist()]
            live = [at for at in range(len(found)) if next(numbers) not in file.deleted]
            picked = [at for at in live if not keys or found[at] in keys]
            for at, row in zip(picked, batch.take(pa.array(picked, pa.int64())).to_pylist(), strict=True):
                yield {**row, **file.partition, "": found[at]}

    def _key_of(self, row: Row) -> str:
        if any(row[name] is None for name in self.key):
            raise ValueError(f"The key {', '.join(self.key)} is null in some pages. Pass another --key.")
        return json.dumps([str(row[name]) for name in self.key]) if len(self.key) > 1 else str(row[self.key[0]])


@dataclass(frozen=True)
class _Documents(Split):
    pages: _Pages
    files: Sequence[table_formats.DataFile]
    documents: frozenset[str]
    key: str  # the output's
    columns: Sequence[str]
    fields: Mapping[str, str]  # as `page_columns` gives them
    earlier: str | None  # an output whose vectors may be used again

    def keys(self, key: str, access: Access) -> Iterator[tuple[str, str | None]]:
        return ((row[key], row[VERSION]) for row, _ in self._read().values())

    def rows(self, access: Access) -> Iterator[Row]:
        documents = self._read()
        vectors = self._vectors({key: row[VERSION] for key, (row, _) in documents.items()})
        for key, (row, pages) in documents.items():
            values = [row[name] for name in self.pages.key]
            yield {**row, IMAGE: None, PROMPT: document_json(values, pages, vectors.get(key, {}))}

    def _read(self) -> dict[str, tuple[Row, list[str]]]:
        """Each document's cells, which are those of its first page, and its pages as JSON."""
        copied = [name for name in self.columns if name in self.pages.schema.names]
        found = defaultdict[str, list[tuple[int, str, Row]]](list)
        for file in self.files:
            for row in self.pages.rows(file, [*copied, *self.fields.values()], self.documents):
                page = {field: row[name] for field, name in self.fields.items()}
                cells: Row = {name: None if row[name] is None else str(row[name]) for name in copied}
                found[row[""]].append((page.get("page") or 0, json.dumps(page), cells))
        documents = dict[str, tuple[Row, list[str]]]()
        for key, pages in found.items():
            pages.sort(key=lambda page: page[:2])
            texts, cells = [text for _, text, _ in pages], pages[0][2]
            version = digest(json.dumps([cells, texts]))
            documents[key] = ({**dict.fromkeys(self.columns), **cells, self.key: key, VERSION: version}, texts)
        return documents

    def _vectors(self, versions: Mapping[str, str]) -> dict[str, dict[str, list[float]]]:
        """The stored vectors of the documents that have changed. Those from a redo may be another model's."""
        vectors = defaultdict[str, dict[str, list[float]]](dict)
        if self.earlier is None:
            return vectors
        store, names = storage.open_location(self.earlier)[0], (self.key, VERSION, FINGERPRINT, CHUNK_ID)
        labels = pa.schema(dict.fromkeys(names, pa.string()))

        def is_wanted(row: Row) -> bool:
            return versions.get(row[self.key], row[VERSION]) != row[VERSION] and not is_amending(row[FINGERPRINT])

        schema = labels.append(pa.field("embedding", pa.list_(pa.float32())))
        for path in storage.files_in(self.earlier):
            if not any(map(is_wanted, storage.file_rows(store, path, labels, names))):
                continue
            for batch in storage.file_batches(store, path, schema):
                for row in batch.filter(list(map(is_wanted, batch.select(names).to_pylist()))).to_pylist():
                    vectors[row[self.key]][row[CHUNK_ID]] = row["embedding"]
        return vectors


@dataclass(frozen=True)
class _ByKey(RowIdentity):
    """A document is known by its key alone, which is a part of its chunks' ids."""

    key: str
    documents: Collection[str]

    def has(self, key: str) -> bool:
        return key in self.documents

    def is_current(self, row: Row, is_other_source: bool) -> bool:
        return self.has(row[self.key])

    def rows(self, is_new: Callable[[str], bool], access: Access) -> Iterator[Row]:
        return iter(())

    def signatures(self, row: Row) -> Sequence[Hashable]:
        return ()


def parsed_table(
    location: str, key: Sequence[str], keep: Sequence[str], page: str | None, earlier: str | None
) -> Table:
    """By default `key` is the one that the pages were written with. `earlier` is the output that is being resumed."""
    table, shown = table_formats.snapshot(location), redact(location)
    names = table.schema.names
    if not table.files:
        raise ValueError(f"{shown} has no pages. Pass the output of `sparkvlm parse`.")
    if any(name != stored for name, stored in table.stored_names.items()):
        raise ValueError(f"{shown} maps its columns' names. Read it with Spark, and use DocumentChunker.")
    annotations = [item.name for item in table.schema if f"{item.name}_confidence" in names and _is_annotation(item)]
    fields = page_columns(names, page or "page", next(iter(annotations), None))
    key = sorted(key or _recorded_key(_Pages(location, table.schema, ()), table.files) or ["path"])
    if absent := [name for name in (*key, *keep, *filter(None, [page])) if name not in names]:
        raise ValueError(
            f"{shown} has no column {absent[0]!r}, but only: {', '.join(names)}. Check --key, --keep and --page-col."
        )
    pages, files, counts = _Pages(location, table.schema, key), defaultdict[str, set[int]](set), Counter[str]()
    for number, file in enumerate(table.files):
        for row in pages.rows(file, ()):
            files[row[""]].add(number)
            counts[row[""]] += 1
    own_key = key[0] if len(key) == 1 else _ROW_ID
    if len(key) > 1 and _ROW_ID in (*key, *keep):
        raise ValueError(f"A key of several columns is written as {_ROW_ID!r}. Rename the input's column of that name.")
    columns, splits = list(dict.fromkeys([own_key, "path", *key, *keep])), []
    before = dict(zip(counts, itertools.accumulate(counts.values(), initial=0), strict=False))
    for _, group in itertools.groupby(counts, lambda document: before[document] // _PAGES_IN_A_SPLIT):
        documents = frozenset(group)
        read = [table.files[number] for number in sorted(set().union(*map(files.__getitem__, documents)))]
        splits.append(_Documents(pages, read, documents, own_key, columns, fields, earlier))
    return DocumentTable(own_key, columns, len(counts), splits, _ByKey(own_key, counts), key, has_documents=False)


def _is_annotation(field: Any) -> bool:
    return pa.types.is_list(field.type) and "annotatorType" in str(field.type)


def _recorded_key(pages: _Pages, files: Sequence[table_formats.DataFile]) -> list[str]:
    """Earlier releases recorded none. Their command's key was `row_id` wherever there is such a column."""
    names, store = {name.lower(): name for name in pages.schema.names}, storage.open_location(pages.location)[0]
    label = pa.schema({FINGERPRINT: pa.string()})
    rows = (row for file in files for row in storage.file_rows(store, file.path, label, [FINGERPRINT]))
    recorded = key_in(next(rows, {}).get(FINGERPRINT)) or [_ROW_ID] * (_ROW_ID in names)
    return [names.get(name, name) for name in recorded]
