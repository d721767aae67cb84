"""Turns the pipeline, columns or function that `write` was given into the work that Spark's runner does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.core.outcome import DETAILS
from sparkvlm.core.usage import Usage
from sparkvlm.jobs.columns import BOOKKEEPING
from sparkvlm.jobs.fingerprint import RunFingerprint
from sparkvlm.spark import annotations as A
from sparkvlm.spark.udf.worker import OUTCOME_PREFIX
from sparkvlm.spark.writing.file_input import FileInput
from sparkvlm.spark.writing.outcome import outcome_columns
from sparkvlm.spark.writing.work import Work
from sparkvlm.spark.writing.work_list import FrameInput


class Answering(ABC):
    reads: Collection[str]  # the input's columns that it may need
    writes: Collection[str]  # the columns that it sets, at least where the input has one of that name
    page: str | None  # the column that tells a key's rows apart
    has_foreign_code: bool  # the user's own, which may drop or multiply rows
    backends: Sequence[Descriptor]

    @abstractmethod
    def transform(self, rows: DataFrame, key: Sequence[str], tasks: int) -> DataFrame:
        """Add the answers, and their outcome by `with_outcome`."""

    @abstractmethod
    def fingerprint(self, kept: Sequence[str]) -> RunFingerprint: ...

    def fallback(self) -> Answering | None:
        """The same with each backend's fallback, if any has one."""
        return None

    def input_of(self, df: DataFrame, key: Sequence[str], version: Sequence[str]) -> tuple[DataFrame, Sequence[str]]:
        """The job's input, which has one row for each key, and its version columns."""
        return df, version

    def start(self, fingerprint: str, resuming: bool) -> Usage:
        """As `Runner.start`."""
        return Usage()


def work_of(
    answering: Answering, df: DataFrame, key: Sequence[str], kept: Sequence[str], version: Sequence[str]
) -> Work:
    """Also checks the wiring, before any job starts."""
    df, version = answering.input_of(df, key, version)
    needed, written = ({name.lower() for name in names} for names in ([*kept, *answering.reads], answering.writes))
    inputs = [name for name in df.columns if name.lower() in needed]
    answered = answering.transform(df.select(*map(A.column, inputs)).repartition(2), key, 2)
    if lost := [name for name in kept if name.lower() in written or name not in answered.columns]:
        raise ValueError(f"The job replaces or drops {lost[0]!r}, which is in key or keep. Rename one of the two.")
    added = [
        item.name
        for item in answered.schema
        if (item.name not in inputs or item.name.lower() in written)
        and not (item.name.startswith(OUTCOME_PREFIX) or A.is_annotation(item.dataType, A.IMAGE))
    ]
    names = {name.lower() for name in (*kept, *added)}
    outcome = [name for name in outcome_columns(answering.backends) if not (name == "finish_reason" and name in names)]
    if taken := names & {*outcome, *BOOKKEEPING}:
        raise ValueError(f"write adds a column {taken.pop()!r} of its own. Rename yours.")

    def written_of(rows: DataFrame) -> DataFrame:
        return rows.select(
            *map(A.column, [*kept, *added]), *(F.col(OUTCOME_PREFIX + name).alias(name) for name in outcome)
        )

    return Work(
        source := FrameInput(df, key, version, inputs),
        key,
        kept,
        lambda rows, tasks: written_of(answering.transform(rows, key, tasks)),
        written_of(answered).schema,
        page=answering.page if answering.page in added else None,
        version=version,
        files=FileInput.of(source, kept),
        backends=answering.backends,
        start=answering.start,
        has_foreign_code=answering.has_foreign_code,
        required=[name for name in added if name in df.columns and not name.endswith(DETAILS)],
    )
