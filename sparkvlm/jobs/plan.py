"""What `sparkvlm run` is to do, whichever way it is run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from sparkvlm.bundles.bundle import Manifest
from sparkvlm.bundles.source import Source
from sparkvlm.jobs import ledger
from sparkvlm.jobs.columns import OutputColumn

IMAGE, PROMPT = "_image", "_prompt"  # columns that feed the model and are not written out
FieldPath = tuple[str, ...]  # a column, and a field of it if it is a struct


@dataclass(frozen=True)
class ParquetInput:
    # Takes credentials and the query from a URL, in both Java's and Python's regular expressions.
    REDACTION: ClassVar[tuple[str, str]] = (r"(?<=://)[^/]*@|[?][^/]*=.*|(?<=;base64,).*", "")

    location: str
    depth: int  # path segments from the table's root to its files
    image: FieldPath
    path: FieldPath | None
    prompt: FieldPath | None
    others: Mapping[str, str]  # output names to the table's
    lists: Sequence[str]  # those of the table's that hold lists of strings, which are written as JSON


@dataclass(frozen=True)
class Table:
    """The input: rows listed on the driver, or a Parquet table that is read where it lies."""

    key: str
    columns: Sequence[str]  # those that are written out, all strings
    count: int
    rows: Sequence[Mapping[str, str | None]] | None = None
    parquet: ParquetInput | None = None
    roots: Sequence[str] = ()  # where the rows' paths may be read
    skipped: Sequence[str] = ()
    has_files: bool = True  # rather than decoded pixels, which have no pages


@dataclass(frozen=True)
class Plan:
    table: Table
    source: Source
    engine: str
    precision: str
    device: str
    options: Mapping[str, Any]  # keywords of `Model.generate`
    reading: Mapping[str, Any]  # those about fetching and pages
    fields: Mapping[str, str]  # the prompt's, to the table's columns
    choices_column: str | None
    outputs: Sequence[OutputColumn]
    parts: str  # the folder of Parquet files to write
    max_error_rate: float | None
    rows_per_step: int | None
    partitions: int | None

    def stamp(self, manifest: Manifest) -> str:
        settings = {
            key: value for key, value in {**self.options, **self.reading}.items() if key not in ledger.OPERATIONAL
        }
        prompts = [settings.pop(key, None) for key in ("prompt", "system_prompt", "questions")]
        return ledger.stamp(manifest.content, prompts, [settings, self.table.columns, self.choices_column])
