"""The models as Spark ML stages, under Spark NLP's import path."""

from sparkvlm.spark.stages.embedders import CLIPForZeroShotClassification, ImageEmbeddings
from sparkvlm.spark.stages.evaluator import AnswerEvaluator
from sparkvlm.spark.stages.generators import (
    EvaByteTransformer,
    GPT2Transformer,
    Phi3Vision,
    Qwen2VLTransformer,
    SmolVLMTransformer,
)

__all__ = [
    "AnswerEvaluator",
    "CLIPForZeroShotClassification",
    "EvaByteTransformer",
    "GPT2Transformer",
    "ImageEmbeddings",
    "Phi3Vision",
    "Qwen2VLTransformer",
    "SmolVLMTransformer",
]
