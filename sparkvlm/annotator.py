"""The models as Spark ML stages, under Spark NLP's import path."""

from sparkvlm.spark.stages.cascade import Cascade, CascadeModel
from sparkvlm.spark.stages.chunker import DocumentChunker
from sparkvlm.spark.stages.classifier import ImageClassifier, ImageClassifierModel
from sparkvlm.spark.stages.embedders import (
    CLIPForZeroShotClassification,
    ImageEmbeddings,
    TextEmbeddings,
    ViTForImageClassification,
)
from sparkvlm.spark.stages.endpoint import EndpointTransformer
from sparkvlm.spark.stages.evaluator import AnswerEvaluator
from sparkvlm.spark.stages.extractor import FieldExtractor, FieldExtractorModel
from sparkvlm.spark.stages.generators import (
    EvaByteTransformer,
    GPT2Transformer,
    Phi3Vision,
    Qwen2VLTransformer,
    Qwen3VLTransformer,
    SmolVLMTransformer,
)
from sparkvlm.spark.stages.ocr import ImageToText
from sparkvlm.spark.stages.parser import DocumentParser

__all__ = [
    "AnswerEvaluator",
    "CLIPForZeroShotClassification",
    "Cascade",
    "CascadeModel",
    "DocumentChunker",
    "DocumentParser",
    "EndpointTransformer",
    "EvaByteTransformer",
    "FieldExtractor",
    "FieldExtractorModel",
    "GPT2Transformer",
    "ImageClassifier",
    "ImageClassifierModel",
    "ImageEmbeddings",
    "ImageToText",
    "Phi3Vision",
    "Qwen2VLTransformer",
    "Qwen3VLTransformer",
    "SmolVLMTransformer",
    "TextEmbeddings",
    "ViTForImageClassification",
]
