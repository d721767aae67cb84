"""Duplicates and search on a stored output, without Spark."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkvlm.core import hardware
from sparkvlm.core.decoding import Array
from sparkvlm.jobs import storage
from sparkvlm.jobs.columns import BOOKKEEPING, FINGERPRINT, VERSION
from sparkvlm.jobs.inputs import table_formats
from sparkvlm.jobs.vectors import columns, groups, neighbours
from sparkvlm.jobs.vectors.groups import GROUP, IS_DOCUMENT, KEEP, SIMILARITY, SIZE
from sparkvlm.jobs.vectors.model import GivenModel, VectorSpace, check_query

_WORKING_BYTES = 2000  # for each row, beside its vector


class StoredVectors:
    """A Parquet table with a column of vectors. Results have its other columns, less any bookkeeping and images."""

    def __init__(self, location: str, column: str | None) -> None:
        if kind := table_formats.format_of(location):  # its files include the rows that were replaced
            raise ValueError(f"{location} is in the {kind} format. Read it with Spark, and call the Python function.")
        try:
            self._dataset = storage.open_dataset(location)
        except (FileNotFoundError, pa.ArrowInvalid):
            raise ValueError(
                f"There is no Parquet table at {location}. Pass the --output of `sparkvlm embed` or `chunk --embed`."
            ) from None
        self._names = self._dataset.schema.names
        arrays = [item.name for item in self._dataset.schema if _is_vector(item.type)]
        self._column = columns.vector_column(arrays, column)
        heavy = re.compile(r"binary|embeddings: ")  # images, and annotations
        self._shown = [
            item.name
            for item in self._dataset.schema
            if item.name not in (*arrays, *BOOKKEEPING) and not heavy.search(str(item.type))
        ]
        self._fingerprints: set[str | None] = set()
        lengths, runs = set(), set()
        for batch in storage.batches(self._dataset, self._present(self._column, FINGERPRINT)):
            filled = batch.filter(pa.array(_lengths(batch[self._column]) > 0))
            lengths |= set(_lengths(filled[self._column]).tolist())
            if FINGERPRINT in self._names:
                runs |= set(filled[FINGERPRINT].unique().to_pylist())
                self._fingerprints |= set(batch[FINGERPRINT].unique().to_pylist())
        self._space = VectorSpace.of(lengths, runs)

    def key(self, given: Sequence[str] = ()) -> list[str]:
        return columns.key_columns(self._names, given, self._fingerprints)

    def duplicates(
        self, key: Sequence[str], threshold: float | None, margin: float, prefer: str | None, model: GivenModel
    ) -> pa.Table:
        """Every row, in the order of the groups. A group's kept row comes first."""
        columns.check_free(self._names, groups.COLUMNS)
        closeness = self._space.closeness(threshold, margin, model)
        if not (key := self.key(key)):
            raise ValueError(columns.NO_KEY)
        prefer = None if prefer is None else columns.find_column(self._shown, prefer, "numbers, times or booleans")
        count, dimension = self._dataset.count_rows(), self._space.dimension or 1
        if (needed := count * (4 * dimension + _WORKING_BYTES)) > (free := hardware.free_memory()):
            raise MemoryError(
                f"{count:,} vectors need {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
                "Use sparkvlm.duplicates in Spark, or a larger machine."
            )
        vectors, parts, start = np.empty((count, dimension), np.float32), [], 0
        for rows, matrix in self._batches([*key, VERSION]):
            vectors[start : (start := start + len(rows))] = matrix
            parts.append(rows)
        table = pa.concat_tables(parts or [self._empty(key)])
        cells = zip(*(table[name].to_pylist() for name in key), strict=True)
        names = [groups.KEY_SEPARATOR.join(str(cell) for cell in row if cell is not None) for row in cells]
        if len(set(names)) < count:
            raise columns.not_unique(key, Counter(names).most_common(1)[0][0])

        found = groups.group(vectors, names, _preference(table, prefer), closeness)
        added = {
            GROUP: pa.array(names, pa.large_string()).take(found.kept),
            SIZE: pa.array(found.sizes),
            KEEP: pa.array(found.kept == np.arange(count)),
            SIMILARITY: pa.array(found.similarities, from_pandas=True),
            IS_DOCUMENT: pa.array(found.is_document, pa.bool_()),
        }
        table = pa.table({**added, **{name: table[name] for name in self._present(*key, *self._shown)}})
        order = [(SIZE, "descending"), (GROUP, "ascending"), (KEEP, "descending")]
        return table.sort_by([*order, *((name, "ascending") for name in key)])

    def search(self, text: str | None, image: Any, k: int, model: GivenModel) -> pa.Table:
        """The nearest rows first. It holds one batch of rows at a time."""
        check_query(text, image, k)
        columns.check_free(self._names, [SIMILARITY])
        best = self._empty(key := self.key()).add_column(0, SIMILARITY, pa.array([], pa.float64()))
        if self._space.dimension is None:
            return best
        query = self._space.query(text, image, model)
        order = [(SIMILARITY, "descending"), *((name, "ascending") for name in key)]
        for rows, matrix in self._batches(key):
            scores = pa.array(neighbours.similarities(matrix, query), from_pandas=True)
            best = pa.concat_tables([best, rows.add_column(0, SIMILARITY, scores).filter(scores.is_valid())])
            best = best.take(pc.sort_indices(best, order)[:k])
        return best

    def _present(self, *names: str) -> list[str]:
        return [name for name in dict.fromkeys(names) if name in self._names]

    def _empty(self, more: Sequence[str]) -> pa.Table:
        return self._dataset.schema.empty_table().select(self._present(*more, *self._shown))

    def _batches(self, more: Sequence[str]) -> Iterator[tuple[pa.Table, Array]]:
        """The rows, and their vectors. A row with no vector gets zeros."""
        names = self._present(*more, *self._shown)
        for batch in storage.batches(self._dataset, [*names, self._column]):
            cells, matrix = batch[self._column], np.zeros((len(batch), self._space.dimension or 1), np.float32)
            matrix[_lengths(cells) > 0] = cells.flatten().to_numpy(zero_copy_only=False).reshape(-1, matrix.shape[1])
            yield pa.Table.from_batches([batch]).select(names), matrix


def _is_vector(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return is_list and pa.types.is_floating(kind.value_type)


def _lengths(cells: pa.Array) -> Array:
    return pc.list_value_length(cells).fill_null(0).to_numpy()


def _preference(table: pa.Table, prefer: str | None) -> Array:
    if prefer is None:
        versions = table[VERSION].to_pylist() if VERSION in table.column_names else [None] * len(table)
        sizes = (re.match(groups.FILE_SIZE, version or "") for version in versions)
        return np.array([float(size[1]) if size else np.nan for size in sizes])
    cells, kinds = table[prefer], [pa.float64()]
    if pa.types.is_temporal(cells.type):
        kinds = [pa.timestamp("us")]
    elif pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):  # the commands copy cells as text
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        kinds += [pa.bool_(), pa.timestamp("us"), pa.timestamp("us", "UTC")]
    for kind in kinds:
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values = cells.cast(kind, safe=False)
            values = values.cast(pa.int64()) if pa.types.is_temporal(kind) else values
            return values.cast(pa.float64(), safe=False).to_numpy()
    raise ValueError(
        f"The column {prefer!r} does not hold numbers, booleans, or times such as 2018-12-25. "
        "Give --prefer one that does."
    )
