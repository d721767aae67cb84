"""What Spark's runner is given to do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.core.usage import Usage
from sparkvlm.spark.writing.file_input import FileInput
from sparkvlm.spark.writing.work_list import Input

_PAGES_A_KEY = 20


@dataclass(frozen=True)
class Work:
    """What a job reads, and what it makes of each row."""

    input: Input
    key: Sequence[str]
    kept: Sequence[str]  # the input's columns that are written, the key among them
    # From some of the input's rows, and a number of tasks, to the output's rows without their bookkeeping.
    transform: Callable[[DataFrame, int], DataFrame]
    schema: StructType  # of what that returns
    page: str | None = None  # the column that tells a key's rows apart
    has_foreign_code: bool = False  # which may drop or multiply rows
    version: Sequence[str] = ()
    files: FileInput | None = None  # the input, if each step can read its own images from it
    required: Sequence[str] = ()  # columns that an existing output must have
    backends: Sequence[Descriptor] = ()
    start: Callable[[str, bool], Usage] = lambda fingerprint, resuming: Usage()  # as `Runner.start`

    def likely_rows(self, keys: int) -> int:
        """A guess, for planning only."""
        return keys * (_PAGES_A_KEY if self.page else 1)
