"""Between a pandas UDF's batches and plain rows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from sparkvlm.engine.scheduler import FIRST_WAVE

Record = Mapping[str, Any]
_CHUNK_ROWS, _CHUNK_BYTES, _CHUNK_SECONDS = 256, 16 << 20, 1.0


def records(frames: Iterable[pd.DataFrame]) -> Iterator[Record]:
    for frame in frames:
        frame = frame.astype(object).where(frame.notna(), None)
        for values in frame.itertuples(index=False, name=None):
            yield dict(zip(frame.columns, values, strict=True))


def items(array: Any) -> list[Any]:
    return [] if array is None else [item for item in array if item is not None]


def in_series(values: Iterable[Any], size: Callable[[Any], int]) -> Iterator[pd.Series]:
    return (pd.Series(chunk, dtype=object) for chunk in _chunks(values, size))


def in_frames(rows: Iterable[Record], size: Callable[[Any], int] = lambda _: 0) -> Iterator[pd.DataFrame]:
    for chunk in _chunks(rows, size):
        yield pd.DataFrame({name: pd.Series([row[name] for row in chunk], dtype=object) for name in chunk[0]})


def _chunks(values: Iterable[Any], size: Callable[[Any], int]) -> Iterator[list[Any]]:
    """Hand rows back promptly, but not singly when they come fast: each chunk has its cost."""
    chunk, held, since = [], 0, time.monotonic()
    for count, value in enumerate(values, 1):
        chunk.append(value)
        held += size(value)
        full = count == FIRST_WAVE or len(chunk) == _CHUNK_ROWS or held > _CHUNK_BYTES
        if full or time.monotonic() - since > _CHUNK_SECONDS:
            yield chunk
            chunk, held, since = [], 0, time.monotonic()
    if chunk:
        yield chunk
