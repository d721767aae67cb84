"""Private. Stages, Params, schemas, the UDF, shipping and persistence; the only importer of pyspark."""

from importlib.util import find_spec

if find_spec("pyspark") is None:
    raise ImportError(
        "sparkvlm's stages need pyspark. Run `pip install pyspark`, or use sparkvlm.load(), which needs no Spark."
    )
