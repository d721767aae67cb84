"""A cheap annotator for the rows that it is sure of, and a strong one for the others."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from pyspark.ml import Estimator, Model
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType

from sparkvlm.backends.cascade.descriptor import Agreement, ModelCascade
from sparkvlm.review.fitting import CascadeSummary, Fit, Sample, fit
from sparkvlm.spark import annotations as A
from sparkvlm.spark.session import task_slots
from sparkvlm.spark.stages.annotator import Annotator, Wiring
from sparkvlm.spark.stages.params import Setting, integer
from sparkvlm.spark.stages.stage import Persistent
from sparkvlm.spark.udf import sharing
from sparkvlm.spark.udf.frames import in_series, records
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.rows import requests_in
from sparkvlm.spark.udf.worker import Inference
from sparkvlm.spark.writing.failures import plain_errors

_PUBLIC = "sparkvlm.annotator"
_TIERS = ("first", "second")
_DRAW = "_sparkvlm_draw"


def inner_annotator(value: Any) -> Annotator:
    if not isinstance(value, Annotator) or isinstance(value, CascadeModel):
        raise TypeError(f"Pass one of sparkvlm's annotators, other than a cascade; got {type(value).__name__}.")
    return value


class CascadeModel(Annotator, Model, public=_PUBLIC):
    """A fitted `Cascade`. Its `summary` says what the fit found."""

    first: Annotator
    second: Annotator
    _agreement: Agreement
    _fit: Fit | None = None

    @property
    def summary(self) -> CascadeSummary:
        return self._fitted().summary

    def _fitted(self) -> Fit:
        if self._fit is None:
            raise ValueError("This CascadeModel has not been fitted. Get one from Cascade(...).fit(table).")
        return self._fit

    @property
    def _reads(self) -> tuple[str, ...]:  # type: ignore[override]
        self._check_made()
        kinds = self.first._reads if self.first._backend().reads_prompts else (A.IMAGE,)
        return tuple(kind for kind in self.second._reads if kind in kinds)

    @property
    def _each_image(self) -> bool:  # type: ignore[override]
        return self.second._each_image

    def _backend(self) -> ModelCascade:
        self._check_made()
        first, second = self.first, self.second
        made = ModelCascade.of(
            first._backend(), first._keywords(), second._backend(), second._keywords(), self._agreement
        )
        return replace(made, routing=self._fit.routing if self._fit else None)

    def _keywords(self) -> dict[str, Any]:
        return self.second._keywords()

    def _choices_column(self) -> str | None:
        self._check_made()
        return self.second._choices_column()

    def _prefix(self) -> str:
        return self.second._prefix()

    def _shipping(self) -> str:
        return self._shared("modelShipping", "auto") or "auto"

    def _result_params(self, part: str) -> dict[str, Any]:
        own = self._backend().settings() if part == "settings" else {}
        return {**self.second._result_params(part), **super()._result_params(part), **own}

    def _shared(self, name: str, default: Any = None) -> Any:
        values = [value for stage in (self.first, self.second) if (value := stage._value(name)) not in (None, default)]
        if values[1:] not in ([], values[:1]):
            raise ValueError(f"The cascade's two annotators differ in {name}. Give both the same, or set it on one.")
        return next(iter(values), None)

    def _check_made(self) -> None:
        if not hasattr(self, "second"):
            raise ValueError("This CascadeModel has no annotators. Get one from Cascade(...).fit(table).")

    def _inner_stages(self) -> dict[str, Any]:
        self._check_made()
        return {name: getattr(self, name) for name in _TIERS}

    def _set_inner_stages(self, stages: dict[str, Any]) -> None:
        vars(self).update(stages)

    def _prepare_save(self, spark: SparkSession) -> dict[str, Any]:
        return {"fit": self._fitted().stored()}

    def _load_data(self, spark: SparkSession, path: str, stored: dict[str, Any]) -> None:
        self._fit = Fit.parse(stored["fit"], path)
        self._agreement = Agreement(
            target_agreement=self.summary.target_agreement, failure_probability=self.summary.failure_probability
        )

    def _answered(self, sample: DataFrame) -> Sample:
        """Before it is fitted, both of its models answer every row."""
        sharing.verify(sample.sparkSession, [self._backend()])
        call = self._call(sample.repartition(self._value("numPartitions") or task_slots(sample.sparkSession) or 4))
        work = remote_udf(functools.partial(pickled_results, call.inference), BinaryType(), call.broadcasts)
        with plain_errors():
            return [pickle.loads(row[0]) for row in call.table.select(work(call.row).alias("results")).collect()]


class Cascade(Wiring, Persistent, Estimator, public=_PUBLIC, options=(Agreement,)):
    """Finds how sure `first` must be for the whole output to agree with `second` on `targetAgreement` of the rows."""

    first = Setting("The cheap annotator; with no choices or schema of its own, it takes the second's", inner_annotator)
    second = Setting("The strong annotator", inner_annotator)
    seed = Setting("Picks the sample", integer, 0)

    def _fit(self, dataset: DataFrame) -> CascadeModel:
        model = self._unfitted(dataset)
        rows = dataset.where(model._wanted(dataset)) if model._value("whenCol") else dataset
        sample, count = random_rows(rows, model._agreement.sample_size, self._value("seed"))
        ask = functools.partial(model._answered, sample)
        model._fit = fit(model._backend(), bool(model._choices_column()), count, ask)
        return model

    def _unfitted(self, dataset: DataFrame) -> CascadeModel:
        model = CascadeModel()
        model._set_inner_stages({name: self._required(name).copy() for name in _TIERS})
        model._agreement = Agreement.taken_from(self._gather("option"))
        for name in ("inputCols", "whenCol", "numPartitions"):
            model.setParams(**{name: self._value(name) or model._shared(name)})
        model.setParams(outputCol=self._required("outputCol"), lazyAnnotator=self._value("lazyAnnotator"))
        model.second.setParams(**{"choicesCol": name} if (name := model._shared("choicesCol")) else {})
        if model.first._prefix() != model._prefix():
            raise ValueError("The cascade's two annotators differ in their task. Write it into the prompt instead.")
        if model.first._value("onError") == "fail":
            raise ValueError("A row that the first annotator fails on goes to the second. Set onError on that one.")
        model._checked(dataset)
        return model

    def _inner_stages(self) -> dict[str, Any]:
        return {name: self._value(name) for name in _TIERS if self._value(name)}

    def _set_inner_stages(self, stages: dict[str, Any]) -> None:
        self.setParams(**stages)


def random_rows(rows: DataFrame, size: int, seed: int) -> tuple[DataFrame, int]:
    """At most `size` of them, and how many those are."""
    rows = rows.withColumn(_DRAW, F.rand(seed))
    # The sample is the rows with the smallest draws. Finding the largest of those reads no image.
    least = rows.select(_DRAW).orderBy(_DRAW).limit(size + 1)
    count, beyond = least.agg(F.count(_DRAW), F.max(_DRAW)).collect()[0]
    return rows.where(F.col(_DRAW) < beyond) if count > size else rows, min(int(count), size)


def pickled_results(
    inference: Inference, frames: Iterator[pd.DataFrame], broadcasts: Sequence[Any]
) -> Iterator[pd.Series]:
    config = inference.config
    rows = config.answer(
        inference.sharing.context(broadcasts), ((None, requests_in(config, row)) for row in records(frames))
    )
    return in_series((pickle.dumps(results) for _, results in rows), len)
