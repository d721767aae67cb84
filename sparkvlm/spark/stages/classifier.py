"""Labels for images that are learnt from examples, as an estimator and its model."""

from __future__ import annotations

import functools
import os
import pickle
from typing import Any, cast

from pyspark.ml import Estimator, Model
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, StringType

from sparkvlm.backends.classifier.descriptor import ClassifierModel, source_of, untrained
from sparkvlm.backends.classifier.learnt import DEFINING, ClassifierSummary, LearntClassifier
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.core.errors import RowError
from sparkvlm.core.options import Batching, Labelling, Loading, Viewing
from sparkvlm.core.request import Result, failure
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.review import classifying
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import task_slots
from sparkvlm.spark.shipping.cluster import SparkCluster
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.stages.annotator import Wiring
from sparkvlm.spark.stages.cascade import pickled_results, random_rows
from sparkvlm.spark.stages.embedders import Embedder
from sparkvlm.spark.stages.image_params import ImageParams
from sparkvlm.spark.stages.params import Setting, integer, string
from sparkvlm.spark.stages.stage import Persistent
from sparkvlm.spark.udf.answers import AnswerFormat
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.writing.failures import plain_errors
from sparkvlm.tasks.questions import Classify

_PUBLIC = "sparkvlm.annotator"
_CHOOSING = (*(Classify.declared()[name] for name in ("choices", "multi_label")), Labelling)
_NOT_ONE = failure(RowError("missing_image", "A label is for one image, and the row has none or several."))


class ImageClassifierModel(Embedder, Model, public=_PUBLIC, task=Classify, options=_CHOOSING):
    """Gives each image one or several of the choices that it has learnt. `ImageClassifier.fit` makes one."""

    _reads = (A.IMAGE,)
    _learnt: LearntClassifier | None = None

    choicesCol = Setting("An array column with those of the learnt choices that each row may get", string)

    @classmethod
    def pretrained(
        cls,
        name: str | os.PathLike[str] | None = None,
        lang: str = "en",
        remote_loc: str | None = None,
        *,
        revision: str | None = None,
    ) -> ImageClassifierModel:
        """Take a folder that `sparkvlm learn --choices` wrote."""
        stage, learnt = cls(), LearntClassifier.in_folder(name) if name else None
        if learnt is None or (lang, remote_loc, revision) != ("en", None, None):
            raise ValueError(f"Pass only a folder that `sparkvlm learn --choices` wrote; got {name}.")
        stage._learnt, stage._source = learnt, source_of(learnt.embedder)
        declared = (Classify.declared()[name] for name in DEFINING)
        return stage.setParams(**{item.param: learnt.options[item.name] for item in declared if item.param})

    @property
    def summary(self) -> ClassifierSummary:
        return self._fitted().summary

    def _fitted(self) -> LearntClassifier:
        if self._learnt is None:
            raise ValueError("This ImageClassifierModel has not been fitted. Get one from ImageClassifier(...).fit.")
        return self._learnt

    def _backend(self) -> ClassifierModel:
        if self._source is None:
            self._fitted()
        plain = super()._model()
        return ClassifierModel.of(plain.source, plain.loading, self._learnt)

    def _model(self) -> LocalModel:
        return self._backend().embedder

    def _answer_format(self) -> AnswerFormat:
        return AnswerFormat(label_keys=True)

    def _result_params(self, part: str) -> dict[str, Any]:
        return {**super()._result_params(part), **(self._backend().settings() if part == "settings" else {})}

    def _prepare_save(self, spark: SparkSession) -> dict[str, Any]:
        return {"learnt": self._fitted().stored(), **super()._prepare_save(spark)}

    def _load_data(self, spark: SparkSession, path: str, stored: dict[str, Any]) -> None:
        self._learnt = LearntClassifier.parse(stored["learnt"], path)
        super()._load_data(spark, path, stored)


class ImageClassifier(
    ImageParams,
    Wiring,
    Persistent,
    Estimator,
    public=_PUBLIC,
    options=(*_CHOOSING, Viewing, Batching, Loading, Shipping, classifying.Teaching),
):
    """Trains a head on an embedder's vectors. Pass the unlabelled rows too, with a null in `labelCol`."""

    embedder = Setting("SigLIP, CLIP or DINOv2: a Hugging Face id, or a folder", string, DEFAULT_EMBEDDER)
    labelCol = Setting("Each row's right choice, or with multiLabel an array of them", string, "label")
    seed = Setting("Picks the unlabelled rows", integer, 0)

    def _fit(self, dataset: DataFrame) -> ImageClassifierModel:
        model, teaching = ImageClassifierModel(), classifying.Teaching.taken_from(self._gather("option"))
        model.setParams(**{param.name: value for param, value in self._paramMap.items() if model.hasParam(param.name)})
        model._source = untrained(self._value("embedder"), Loading()).embedder.source
        task = cast(Classify, model._checked(dataset)[1].task)
        field = A.find_field(dataset, self._value("labelCol"), self.uid)
        label = A.column(field.name)
        is_labelled = (
            F.coalesce(F.trim(label) != "", F.lit(False)) if field.dataType == StringType() else label.isNotNull()
        )
        rows = dataset.where(model._wanted(dataset)) if model._value("whenCol") else dataset
        labelled, has_zero_shot = rows.where(is_labelled), model._backend().has_zero_shot

        # The labels are checked before any image is read.
        cells = [row[0] for row in labelled.select(label).limit(classifying.MOST_LABELLED + 1).collect()]
        classifying.check_count(len(cells))
        classifying.read_labels(((f"the column {field.name!r}", c) for c in cells), task, has_zero_shot)

        found = _embedded(model, labelled, field.name)
        answers = classifying.read_labels(((name, cell) for name, _, cell in found), task, has_zero_shot)
        sample, count = random_rows(rows.where(~is_labelled), teaching.unlabelled_rows, self._value("seed"))
        model._learnt = classifying.learn(
            model._backend().reference(self._value("embedder"), SparkCluster(dataset.sparkSession)),
            task,
            teaching,
            [(name, result, answer) for (name, result, _), answer in zip(found, answers, strict=True)],
            [result for _, result, _ in _embedded(model, sample, field.name)] if count else [],
        )
        return model


def _embedded(model: ImageClassifierModel, rows: DataFrame, label: str) -> list[tuple[str, Result, Any]]:
    """Each row's origin, result and label. The workers read the images, and only their vectors come back."""
    call = model._call(rows.repartition(model._value("numPartitions") or task_slots(rows.sparkSession) or 4))
    work = remote_udf(functools.partial(pickled_results, call.inference), BinaryType(), call.broadcasts)
    origin = F.coalesce(F.try_element_at(call.inputs, F.lit(1))["origin"], F.lit(""))
    with plain_errors():
        found = call.table.select(origin.alias("origin"), work(call.row).alias("results"), A.column(label)).collect()
    found.sort(key=lambda row: row[0])  # so that the folds do not depend on the partitions
    results = (pickle.loads(row[1]) for row in found)
    return [(row[0], some[0] if len(some) == 1 else _NOT_ONE, row[2]) for row, some in zip(found, results, strict=True)]
