"""The models as Spark ML stages, under Spark NLP's import path."""

from sparkvlm.spark.stages.annotators import (
    EvaByteTransformer,
    GPT2Transformer,
    Phi3Vision,
    Qwen2VLTransformer,
    SmolVLMTransformer,
)
from sparkvlm.spark.stages.evaluator import AnswerEvaluator

__all__ = [
    "AnswerEvaluator",
    "EvaByteTransformer",
    "GPT2Transformer",
    "Phi3Vision",
    "Qwen2VLTransformer",
    "SmolVLMTransformer",
]
