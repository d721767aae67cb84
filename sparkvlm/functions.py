"""Inference as a column function, for sessions and jobs without pyspark.ml."""

from sparkvlm.spark.udf.function import generate, register

__all__ = ["generate", "register"]
