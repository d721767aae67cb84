"""SigLIP, CLIP, DINOv2, ViT and text embedders as stages."""

from __future__ import annotations

from typing import Any, cast

from sparkvlm.core.options import Batching, Choosing, Labelling, Prefixing, TextLimit, Viewing
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.models.bert import Bert
from sparkvlm.models.dual_encoder import DualEncoder
from sparkvlm.models.image_encoder import ImageEncoder
from sparkvlm.models.sentence_config import DEFAULT_TEXT_EMBEDDER
from sparkvlm.models.vit_classifier import VitClassifier
from sparkvlm.spark import annotations as A
from sparkvlm.spark.stages.image_params import ImageParams
from sparkvlm.spark.stages.local import LocalAnnotator
from sparkvlm.spark.stages.params import Setting, boolean, string
from sparkvlm.spark.udf.answers import AnswerFormat
from sparkvlm.tasks.embed import Embed
from sparkvlm.tasks.questions import Classify

_PUBLIC = "sparkvlm.annotator"


class Embedder(ImageParams, LocalAnnotator, options=(Viewing, Batching)):
    _family = ImageEncoder
    _default_model = DEFAULT_EMBEDDER
    _each_image = True


class CLIPForZeroShotClassification(Embedder, public=_PUBLIC, task=Classify, options=(Choosing, Labelling)):
    """Gives each image the nearest of some labels, with SigLIP or CLIP."""

    _family = DualEncoder
    _reads = (A.IMAGE,)

    candidateLabels = Setting.of(Choosing.declared()["choices"])
    choicesCol = Setting("An array column with each row's own labels", string)

    def _answer_format(self) -> AnswerFormat:
        return AnswerFormat(label_keys=True)

    def _result_params(self, part: str) -> dict[str, Any]:
        rules = self._backend().task_settings(self._config().task) if part == "settings" else {}
        return {**super()._result_params(part), **rules}


class ViTForImageClassification(Embedder, public=_PUBLIC, task=Classify, options=(Choosing.declared()["choices"],)):
    """Gives each image one of the labels that a ViT checkpoint was trained on, or all that apply."""

    _family = VitClassifier
    _default_model = "google/vit-base-patch16-224"
    _reads = (A.IMAGE,)

    choicesCol = Setting("An array column with those of the model's labels that each row may get", string)
    multiLabel = Setting("Whether each label is scored by itself; by default as trained", boolean, option="multi_label")

    def getClasses(self) -> list[str]:
        """The model's labels, in the order of its outputs."""
        return list(dict.fromkeys(cast(VitClassifier, self._model().family).labels))

    def _answer_format(self) -> AnswerFormat:
        return AnswerFormat(label_keys=True, most_scores=10)


class VectorAnnotator(LocalAnnotator, task=Embed, options=(TextLimit,)):
    def _answers_empty_texts(self) -> bool:
        return True

    def _column_metadata(self) -> dict[str, Any]:
        """Spark NLP's trainable stages read these."""
        model = self._model()
        return {"dimension": cast(ImageEncoder | Bert, model.family).dimension, "ref": model.name}


class ImageEmbeddings(Embedder, VectorAnnotator, public=_PUBLIC):
    """Gives each image a unit vector. SigLIP and CLIP also embed documents, in the same space; DINOv2 does not."""

    _reads = (A.IMAGE, A.DOCUMENT)


class TextEmbeddings(VectorAnnotator, public=_PUBLIC, options=(Prefixing, Batching)):
    """Gives each document a unit vector, with a sentence-transformers checkpoint of type BERT."""

    _family = Bert
    _default_model = DEFAULT_TEXT_EMBEDDER
    _reads = (A.DOCUMENT,)

    def _keywords(self) -> dict[str, Any]:
        return {name: value for name, value in super()._keywords().items() if name != "max_image_bytes"}
