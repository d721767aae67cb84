"""Runs one of our functions on the executors, as an iterator pandas UDF."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from pyspark.sql.functions import pandas_udf
from pyspark.sql.types import DataType

from sparkvlm._version import __version__

Work = Callable[..., Iterator[pd.Series]]


def remote_udf(work: Work, returns: DataType, *attachments: Any) -> Any:
    """`work(frames, *attachments)` gets the UDF's one struct argument as data frames.

    `work` must pickle. `attachments` are for broadcasts, which only Spark's own pickling can carry.
    """
    payload, version = pickle.dumps(work), __version__

    # This closure names nothing of sparkvlm, so that it unpickles where sparkvlm is missing, and can say so.
    def sparkvlm(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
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

    # Otherwise the optimiser may copy the call into a filter, or into each use of its result.
    return pandas_udf(sparkvlm, returns).asNondeterministic()  # type: ignore[call-overload]
