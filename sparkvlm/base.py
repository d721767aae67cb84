"""The stages around an annotator, under Spark NLP's import path."""

from sparkvlm.spark.annotations import Annotation, AnnotationImage
from sparkvlm.spark.stages.document_assembler import DocumentAssembler
from sparkvlm.spark.stages.finisher import Finisher
from sparkvlm.spark.stages.image_assembler import ImageAssembler
from sparkvlm.spark.stages.light import LightPipeline

__all__ = [
    "Annotation",
    "AnnotationImage",
    "DocumentAssembler",
    "Finisher",
    "ImageAssembler",
    "LightPipeline",
]
