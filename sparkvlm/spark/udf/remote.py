"""Runs one of our functions on the executors, as an iterator pandas UDF."""

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql.functions import pandas_udf
from pyspark.sql.types import DataType, StructType

from sparkvlm.core.logs import LOGGER, log_to_stderr
from sparkvlm.core.version import __version__

Work = Callable[..., Iterator[Any]]


def remote_udf(work: Work, returns: DataType, *attachments: Any, several_arguments: bool = False) -> Any:
    """`work(frames, *attachments)` gets the UDF's one struct argument as data frames, or else tuples of them all.

    `work` must pickle. `attachments` are for broadcasts, which only Spark's own pickling can carry.
    """
    sparkvlm = _guarded(work, attachments)
    # Spark tells the kind of UDF by these hints.
    takes = Iterator[tuple[pd.Series, ...]] if several_arguments else Iterator[pd.DataFrame]
    gives = Iterator[pd.DataFrame] if isinstance(returns, StructType) else Iterator[pd.Series]
    sparkvlm.__annotations__ = {"frames": takes, "return": gives}
    # Otherwise the optimiser may copy the call into a filter, or into each use of its result.
    return pandas_udf(sparkvlm, returns).asNondeterministic()  # type: ignore[call-overload]


def remote_map(df: DataFrame, work: Work, returns: StructType) -> DataFrame:
    """For `work(frames)` that gives any number of rows."""
    return df.mapInPandas(_guarded(work, ()), returns)


def _logging(level: int, work: Work, *arguments: Any) -> Iterator[Any]:
    log_to_stderr(level)
    return work(*arguments)


def _guarded(work: Work, attachments: Sequence[Any]) -> Any:
    # A worker logs to its standard error, at the level that the driver has when it builds the query.
    payload, version = pickle.dumps(functools.partial(_logging, LOGGER.getEffectiveLevel(), work)), __version__

    # This closure names nothing of sparkvlm, so that it unpickles where sparkvlm is missing, and can say so.
    def sparkvlm(frames: Any) -> Any:
        import importlib
        import socket
        import sys

        try:
            found = "sparkvlm " + importlib.import_module("sparkvlm").__version__
        except ImportError as error:
            found = f"no working sparkvlm ({error})"
        if found != f"sparkvlm {version}":
            raise RuntimeError(
                f"The driver runs sparkvlm {version}, but {sys.executable} on the executor "
                f"{socket.gethostname()} has {found}. Install sparkvlm {version} on every node, or point "
                "PYSPARK_PYTHON at an environment that has it."
            )
        return pickle.loads(payload)(frames, *attachments)

    return sparkvlm
