"""Accuracy, as a metric for Spark's tuning classes."""

from __future__ import annotations

from pyspark.ml.evaluation import Evaluator
from pyspark.sql import DataFrame

from sparkvlm.core.options import Constraints
from sparkvlm.jobs.evaluation import evaluate
from sparkvlm.jobs.outputs import rows_in
from sparkvlm.spark import annotations as A
from sparkvlm.spark.stages.params import Setting, boolean, string
from sparkvlm.spark.stages.stage import Persistent

_ROW = "sparkvlm_row"


class AnswerEvaluator(Persistent, Evaluator, public="sparkvlm.annotator"):
    """The share of labelled rows that are answered right, compared as `sparkvlm.evaluate` compares them."""

    predictionCol = Setting("An annotator's outputCol, a question's name, or any column of answers", string, "answer")
    labelCol = Setting("The column of right answers; rows where it is null are left out", string, "label")
    field = Setting("The one field of a schema that the labels are for; otherwise they are structs", string)
    dateOrder = Setting.of(Constraints.declared()["date_order"])
    looseText = Setting("Whether to compare text by its letters and digits alone", boolean, False)

    def _evaluate(self, dataset: DataFrame) -> float:
        name, label = (
            A.find_field(dataset, self._required(key), self.uid).name for key in ("predictionCol", "labelCol")
        )
        # The typed columns of a stage begin with the name of its output.
        typed = [f"{name}_{end}" for end in ("parsed", "labels") if f"{name}_{end}" in dataset.columns]
        answers = [A.column(item).alias("answer" + item.removeprefix(name)) for item in (name, *typed)]
        table = dataset.where(A.column(label).isNotNull()).select(*answers, A.column(label).alias("label"))
        rows = [{**row, _ROW: at} for at, row in enumerate(rows_in(table))]
        if not rows:
            raise ValueError(f"The column {label!r} has no labels. Fill it, or set labelCol.")
        labels = [{_ROW: row[_ROW], self._value("field") or "label": row.pop("label")} for row in rows]
        order, loose = self._value("dateOrder"), self._value("looseText")
        return evaluate(rows, labels, key=_ROW, date_order=order, loose_text=loose).accuracy
