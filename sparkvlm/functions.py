"""Inference as a column function, for sessions and jobs without pyspark.ml."""

from sparkvlm.spark.udf.function import embed, generate, register

__all__ = ["embed", "generate", "register"]
