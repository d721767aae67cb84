"""Spark's daemon for a local session on Linux. It does the slow imports once, and then forks its workers.

No runtime is imported here. The only threads are OpenBLAS's and jemalloc's, and both of those handle a fork.
"""

import gc
import importlib
import sys
from pathlib import Path

_SLOW = ["pandas", "pyarrow.compute", "pyspark.sql.pandas.functions", "pyspark.worker", "sparkvlm.spark.udf.worker"]

if __name__ == "__main__":
    # An installed pyspark puts zipped copies of itself first on the path, and those are compiled at each import.
    installed = [Path(path, "pyspark") for path in sys.path]
    sys.path[:] = [path for path in sys.path if not any(folder in Path(path).parents for folder in installed)]
    sys.path_importer_cache.clear()
    for name in _SLOW:
        importlib.import_module(name)
    gc.freeze()  # Spark collects garbage after each task, which would visit and so copy all of this
    importlib.import_module("pyspark.daemon").manager()
