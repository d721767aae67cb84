"""Spark's daemon, with the slow imports done before it forks. The tests start hundreds of workers."""

import importlib
import sys

SLOW = ["pandas", "pyarrow.compute", "pyspark.sql.pandas.functions", "pyspark.ml", "sparkvlm.spark.udf.worker"]

if __name__ == "__main__":
    # The installed pyspark is the same, and compiled. Each task would also read these archives' indexes again.
    sys.path[:] = [path for path in sys.path if not path.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()
    for name in SLOW:
        importlib.import_module(name)
    importlib.import_module("pyspark.daemon").manager()
