"""The stages around an annotator, under Spark NLP's import path."""

from sparkvlm.spark.annotations import Annotation, AnnotationImage
from sparkvlm.spark.document_assembler import DocumentAssembler
from sparkvlm.spark.finisher import Finisher
from sparkvlm.spark.image_assembler import ImageAssembler
from sparkvlm.spark.light import LightPipeline

__all__ = [
    "Annotation",
    "AnnotationImage",
    "DocumentAssembler",
    "Finisher",
    "ImageAssembler",
    "LightPipeline",
]
