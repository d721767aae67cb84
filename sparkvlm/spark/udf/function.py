"""Inference as a plain column function. Nothing here imports pyspark.ml, which some clusters forbid."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from sparkvlm.backends.options import Options, check_choice
from sparkvlm.bundles.source import Source
from sparkvlm.images.picture import Pixels
from sparkvlm.jobs import columns
from sparkvlm.models import DEFAULT_MODEL
from sparkvlm.models.family import VisionFamily
from sparkvlm.spark.annotations import column
from sparkvlm.spark.shipping import deploy
from sparkvlm.spark.shipping.shipment import SHIPPING
from sparkvlm.spark.udf.frames import Record, in_frames, records
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.worker import Task

_RUNNING = ("engine", "precision", "device", "threads")


def generate(
    image: Column | str | None,
    prompt: Column | str | None = None,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    **options: Any,
) -> Column:
    """Answer for each row, as a struct with `answer`, `error` and any typed columns.

    `image` is a column or its name, or None for text alone. `prompt` is the question itself, whose
    {fields} are filled from columns, or a column of questions. `choices` is a list or an array
    column. The other options are those of `sparkvlm.load` and `Model.generate`.
    """
    choices = options.pop("choices") if isinstance(options.get("choices"), Column) else None
    if isinstance(prompt, str):
        options["prompt"], prompt = prompt, None
    udf, fields = _udf(SparkSession.active(), model, options, image is not None, choices is not None)
    return udf(
        F.lit(None).cast("binary") if image is None else column(image) if isinstance(image, str) else image,
        (F.lit(None) if prompt is None else prompt).cast("string"),
        *(column(name).cast("string") for name in fields),
        *([] if choices is None else [choices.cast("array<string>")]),
    )


def register(
    spark: SparkSession, name: str = "generate", model: str | os.PathLike[str] = DEFAULT_MODEL, **options: Any
) -> None:
    """Make `name(image, prompt)` available in SQL. The fields of a `prompt` option follow as further arguments."""
    reads_images = isinstance(Source.resolve(model, options.get("revision")).family(), VisionFamily)
    spark.udf.register(name, _udf(spark, model, options, reads_images, False)[0])


def _udf(
    spark: SparkSession, model: str | os.PathLike[str], options: dict[str, Any], images: bool, row_choices: bool
) -> tuple[Any, list[str]]:
    source = Source.resolve(model, options.pop("revision", None))
    check_choice("model_shipping", shipping := options.pop("model_shipping", "auto"), SHIPPING)
    wanted = deploy.ModelSpec(
        source, shipping=shipping, **{key: options.pop(key) for key in _RUNNING if key in options}
    )
    # These paths come from a table, so none is read unless a root allows it.
    checked = Options(**{**options, "allowed_roots": options.get("allowed_roots") or ()})
    checked.check_for(source.family(), row_choices)
    fields, outputs = columns.template_fields(checked, row_choices), columns.flat_outputs(checked, row_choices)
    if images:
        deploy.warn_of_large_batches(spark)
    handle, broadcasts = wanted.deploy(spark)
    task = Task(handle, checked.plain([*options, "allowed_roots"]), fields, outputs)
    work = functools.partial(_work, task, images, row_choices)
    return remote_udf(work, task.returns, broadcasts, several_arguments=True), fields


def _work(
    task: Task, images: bool, row_choices: bool, batches: Iterator[tuple[Any, ...]], broadcasts: Sequence[Any]
) -> Iterator[pd.DataFrame]:
    def rows() -> Iterator[Record]:
        for batch in batches:
            if not isinstance(batch, tuple) or len(batch) != 2 + len(task.fields) + row_choices:
                raise ValueError(f"This function takes the arguments ({', '.join(['image', 'prompt', *task.fields])}).")
            image, *others = batch
            cells = records([image]) if isinstance(image, pd.DataFrame) else _cells(image)
            for source, prompt, *values in zip(cells, *map(_cells, others), strict=True):
                extra = {"choices": values.pop()} if row_choices else {}
                yield {"sources": _sources(source) if images else [], "prompt": prompt, "values": values, **extra}

    return in_frames(task.answer(rows(), broadcasts))


def _cells(series: pd.Series) -> list[Any]:
    return series.astype(object).where(series.notna(), None).tolist()


def _sources(cell: Any) -> list[object]:
    if isinstance(cell, (list, np.ndarray)):
        return [source for item in cell for source in _sources(item)]
    if isinstance(cell, dict):  # Spark's image struct
        return [Pixels.or_file(*(cell.get(key) for key in ("width", "height", "nChannels", "data")))]
    return [cell]
