"""The models as Spark ML stages, under Spark NLP's import path."""

from sparkvlm.spark.annotators import GPT2Transformer, SmolVLMTransformer

__all__ = ["GPT2Transformer", "SmolVLMTransformer"]
