"""Vision-language models as Spark ML stages, in pure Python.

The public API is what this module, `sparkvlm.base`, `sparkvlm.annotator` and `sparkvlm.functions` export.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkvlm.backends.model import Model, connect, load
from sparkvlm.core.errors import CheckpointError, EndpointError, RowError
from sparkvlm.core.request import Request, Result
from sparkvlm.core.version import __version__
from sparkvlm.jobs.stats import BudgetSpent, JobStats, TooManyErrors

if TYPE_CHECKING:
    from sparkvlm.base import DocumentAssembler, Finisher, ImageAssembler  # noqa: F401
    from sparkvlm.jobs.evaluation import evaluate  # noqa: F401
    from sparkvlm.spark.listing import list_images  # noqa: F401
    from sparkvlm.spark.notebook import display  # noqa: F401
    from sparkvlm.spark.session import start  # noqa: F401
    from sparkvlm.spark.vectors import duplicates, search  # noqa: F401
    from sparkvlm.spark.writing.outcome import measure  # noqa: F401
    from sparkvlm.spark.writing.write import write  # noqa: F401

__all__ = [
    "BudgetSpent",
    "CheckpointError",
    "EndpointError",
    "JobStats",
    "Model",
    "Request",
    "Result",
    "RowError",
    "TooManyErrors",
    "__version__",
    "connect",
    "load",
    "version",
]

# These need pyspark, which is optional, or pyarrow, which is slow to load. So they are imported on first use.
_LAZY_NAMES = {
    "evaluate": "sparkvlm.jobs.evaluation",
    "start": "sparkvlm.spark.session",
    "list_images": "sparkvlm.spark.listing",
    "display": "sparkvlm.spark.notebook",
    "duplicates": "sparkvlm.spark.vectors",
    "search": "sparkvlm.spark.vectors",
    "write": "sparkvlm.spark.writing.write",
    "measure": "sparkvlm.spark.writing.outcome",
    "DocumentAssembler": "sparkvlm.base",
    "Finisher": "sparkvlm.base",
    "ImageAssembler": "sparkvlm.base",
}


def version() -> str:
    return __version__


def __getattr__(name: str) -> Any:
    if name in ("annotator", "base", "functions"):
        return import_module(f"sparkvlm.{name}")
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'sparkvlm' has no attribute {name!r}")
    return getattr(import_module(_LAZY_NAMES[name]), name)
