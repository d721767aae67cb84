"""Fields from documents, as an estimator and its model."""

from __future__ import annotations

import functools
import os
import pickle
from typing import Any, cast

from pyspark.ml import Estimator, Model
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from sparkvlm.backends.extractor.descriptor import Extractor
from sparkvlm.backends.ocr.descriptor import OcrChoice
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.options import ErrorHandling, Loading, PixelLimit
from sparkvlm.fields.learnt import LearningSummary, Learnt
from sparkvlm.review import learning
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import task_slots
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.stages.annotator import OCR_FOLDER, Annotator, Wiring
from sparkvlm.spark.stages.cascade import inner_annotator, pickled_results
from sparkvlm.spark.stages.ocr import OcrAnnotator
from sparkvlm.spark.stages.params import HasSettings, Setting
from sparkvlm.spark.stages.stage import Persistent
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.writing.failures import plain_errors
from sparkvlm.tasks.extract import DEFINING, Extract

_PUBLIC = "sparkvlm.annotator"
_DEFINING = [Extract.declared()[name] for name in DEFINING]


class _Extracting(HasSettings, options=(*_DEFINING, Loading, Shipping, PixelLimit, ErrorHandling)):
    fallback = Setting("An annotator that is asked about the fields that are unsure", inner_annotator, fingerprint=None)

    def _inner_stages(self) -> dict[str, Any]:
        return {"fallback": stage} if (stage := self._value("fallback")) else {}

    def _set_inner_stages(self, stages: dict[str, Any]) -> None:
        self.setParams(**stages)


class FieldExtractorModel(_Extracting, OcrAnnotator, Model, public=_PUBLIC, task=Extract):
    """Points at a schema's fields in each row's document. `FieldExtractor.fit` makes one."""

    _learnt: Learnt | None = None
    _only_reads = False

    @classmethod
    def pretrained(cls, folder: str | os.PathLike[str]) -> FieldExtractorModel:
        """Take a folder that `sparkvlm learn` wrote."""
        stage = cls()
        stage._learnt = Learnt.in_folder(folder)
        if stage._learnt is None:
            raise ValueError(f"{folder} is not a folder that `sparkvlm learn --schema` wrote. Check the path.")
        options = {str(item.param): stage._learnt.options[item.name] for item in _DEFINING}
        return stage.setParams(**options, ocr=stage._learnt.ocr)

    @property
    def summary(self) -> LearningSummary | None:
        """What was learnt, or None if there were no labels."""
        return self._learnt.summary if self._learnt else None

    def _backend(self) -> Extractor:
        stage: Annotator | None = None if self._only_reads else self._value("fallback")
        model = {"model": stage._backend(), "model_keywords": _fallback_keywords(stage)} if stage else {}
        loading = Loading.taken_from(self._gather("option"))
        return Extractor.of(self._ocr_name(), loading, self._learnt, only_reads=self._only_reads, **model)

    def _result_params(self, part: str) -> dict[str, Any]:
        return {**super()._result_params(part), **(self._backend().settings() if part == "settings" else {})}

    def _bundles(self, spark: SparkSession) -> dict[str, Bundle | None]:
        return {OCR_FOLDER: model.bundle if (model := self._backend().ocr) else None}

    def _prepare_save(self, spark: SparkSession) -> dict[str, Any]:
        return {**super()._prepare_save(spark), "learnt": self._learnt and self._learnt.stored()}

    def _load_data(self, spark: SparkSession, path: str, stored: dict[str, Any]) -> None:
        super()._load_data(spark, path, stored)
        self._learnt = stored["learnt"] and Learnt.parse(stored["learnt"], path)


class FieldExtractor(
    _Extracting, Wiring, Persistent, Estimator, public=_PUBLIC, options=(OcrChoice, learning.Accuracy)
):
    """Learns from the table's columns that are named like the schema's fields. With none, `fit` reads nothing."""

    def _fit(self, dataset: DataFrame) -> FieldExtractorModel:
        model, accuracy = FieldExtractorModel(), learning.Accuracy.taken_from(self._gather("option"))
        model.setParams(**{param.name: value for param, value in self._paramMap.items() if model.hasParam(param.name)})
        task = cast(Extract, model._checked(dataset)[1].task)
        columns = {name.lower(): name for name in dataset.columns}
        labels = {item.name: columns[item.name.lower()] for item in task.root.fields if item.name.lower() in columns}
        if labels:
            learning.check_installed()
            model._learnt = learning.learn(task, accuracy, _labelled(model, dataset, labels))
        return model


def _fallback_keywords(stage: Annotator) -> dict[str, Any]:
    """The extractor has its own default for the limit, which gives way only to one that the user set."""
    keywords = stage._keywords()
    is_default = keywords.get("max_new_tokens") and not stage.isSet("maxOutputLength")
    return {**keywords, "max_new_tokens": None} if is_default else keywords


def _labelled(model: FieldExtractorModel, dataset: DataFrame, labels: dict[str, str]) -> list[Any]:
    """The workers read the labelled documents, and only their words come back."""
    reader = model.copy()
    reader._only_reads = True
    rows = dataset.where(functools.reduce(lambda a, b: a | b, (A.column(name).isNotNull() for name in labels.values())))
    rows = rows.where(model._wanted(dataset)) if model._value("whenCol") else rows
    if not (count := rows.limit(learning.MOST_DOCUMENTS + 1).count()):
        raise ValueError(f"The columns {', '.join(labels.values())} hold no labels. Fill some, or drop the columns.")
    learning.check_count(count)
    call = reader._call(rows.repartition(model._value("numPartitions") or task_slots(rows.sparkSession) or 4))
    work = remote_udf(functools.partial(pickled_results, call.inference), BinaryType(), call.broadcasts)
    cells = F.struct(*(A.column(column).alias(name) for name, column in labels.items()))
    origin = F.coalesce(F.try_element_at(call.inputs, F.lit(1))["origin"], F.lit(""))
    with plain_errors():
        found = call.table.select(
            origin.alias("origin"), work(call.row).alias("results"), cells.alias("cells")
        ).collect()
    return [
        (
            row.origin,
            pickle.loads(row.results)[0],
            {k: v for k, v in row.cells.asDict(True).items() if v is not None and str(v).strip()},
        )
        for row in found
    ]
