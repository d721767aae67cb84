"""Inference as a plain column function. Nothing here imports pyspark.ml, which some clusters forbid."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType

from sparkvlm.backends import registry
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.backends.endpoint.descriptor import ServedModel
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.core.declaration import OptionGroup, option, takes_options
from sparkvlm.core.options import Loading, Options
from sparkvlm.core.request import Request
from sparkvlm.core.serving import Serving
from sparkvlm.images.reader import sources_in
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import struct_columns
from sparkvlm.jobs.config import JobConfig, configure
from sparkvlm.jobs.fingerprint import Expressions
from sparkvlm.models import DEFAULT_EMBEDDER, DEFAULT_MODEL
from sparkvlm.questions.question import plain_keywords
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping.cluster import SparkCluster
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.udf import advice, rows
from sparkvlm.spark.udf.expressions import expressions_of, words
from sparkvlm.spark.udf.frames import in_frames, records
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.sharing import Sharing
from sparkvlm.spark.udf.worker import Inference
from sparkvlm.tasks.embed import Embed
from sparkvlm.tasks.task import Task

_CALL = "sparkvlm_call"  # in the metadata of a result's `error`, by which `write` knows the column


@dataclass(frozen=True, kw_only=True)
class _Revision(OptionGroup):
    revision: str | None = option(None, "A branch, tag or commit on the Hugging Face hub")


@dataclass(frozen=True, kw_only=True)
class _Server(OptionGroup):
    url: str | None = option(None, "The address of a server that has the model")
    num_workers: int | None = option(None, "The tasks that share its limits; by default the session's slots", least=1)


@dataclass(frozen=True)
class FunctionCall:
    """What `write` needs to know about a call: all that decides its answers, and who shares its limits."""

    config: JobConfig = field(repr=False)
    workers: int | None  # that share an endpoint
    models: list[ModelIdentity]
    prompts: dict[str, Any]
    settings: dict[str, Any]
    expressions: Expressions


_calls: dict[str, FunctionCall] = {}


@takes_options(Options, Loading, _Revision, Shipping, _Server, Serving)
def generate(
    image: Column | str | None,
    prompt: Column | str | None = None,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    choices: Sequence[str] | Mapping[str, str] | Column | None = None,
    **options: Any,
) -> Column:
    """Answer for each row, as a struct with `answer`, `error` and any typed columns.

    `image` is a column or its name, or None for text alone. `prompt` is the question itself, whose
    {fields} are filled from columns, or a column of questions. `choices` is a list, a dict of descriptions,
    or an array column. With `url`, `model` is the name of a model on that server.
    """
    row_choices: Any = choices if A.is_column(choices) else None
    options["choices"] = choices if row_choices is None else None
    if isinstance(prompt, str):
        options["prompt"], prompt = prompt, None
    return _column(model, options, image, prompt, row_choices, None)


@takes_options(Embed, Loading, _Revision, Shipping)
def embed(
    image: Column | str | None = None,
    text: Column | str | None = None,
    model: str | os.PathLike[str] = DEFAULT_EMBEDDER,
    **options: Any,
) -> Column:
    """Give each row's image, or else its text, a unit vector, in a struct with `embedding` and `error`.

    Each of the two is a column or its name.
    """
    if (image is None) == (text is None):
        raise ValueError("Pass either a column of images, or text= a column of texts. The model is model=.")
    return _column(model, options, image, A.column(text) if isinstance(text, str) else text, None, Embed)


def _column(
    model: str | os.PathLike[str],
    options: dict[str, Any],
    image: Any,
    prompt: Any,
    choices: Any,
    task_type: type[Task] | None,
) -> Column:
    """`image`, `prompt` and `choices` are the columns that were passed, or None."""
    spark = SparkSession.active()
    backend, sharing, cluster = _backend_of(spark, model, options)
    config = _configured(spark, backend, options, task_type, image is not None, choices is not None)
    if config.task.text_role is None and (prompt is not None or image is None):
        raise ValueError(f"{os.fspath(model)} reads images alone. Pass a column of images, and no prompt.")
    if config.task.text_role == "input" and image is not None and not backend.reads_images:
        raise ValueError(f"{os.fspath(model)} reads no images. Pass a column of texts, as embed(text=...).")
    inference = Inference(config.deployed(cluster), sharing)
    call = FunctionCall(
        config,
        sharing.workers if backend.limits else None,
        backend.identities(cluster),
        {**config.task.for_fingerprint("prompt"), "column": words(prompt)},
        {**config.settings(config.task.for_fingerprint("settings")), "columns": [words(image), words(choices)]},
        expressions_of(spark, [image, prompt, choices]),
    )
    name, marked = digest(repr((call, backend.limits))), inference.returns
    _calls[name], marked["error"].metadata = call, {_CALL: name}
    work = functools.partial(_from_columns, inference, image is not None)
    result = remote_udf(work, inference.returns, cluster.broadcasts, several_arguments=True)(
        F.lit(None).cast("binary") if image is None else A.column(image) if isinstance(image, str) else image,
        (F.lit(None) if prompt is None else prompt).cast("string"),
        *([rows.cells([A.column(name) for name in config.fields])] if config.fields else []),
        *([] if choices is None else [choices.cast("array<string>")]),
    )
    return result.cast(marked)  # a UDF's own type may have no metadata


@takes_options(Options, Loading, _Revision, Shipping, _Server, Serving)
def register(
    spark: SparkSession, name: str = "generate", model: str | os.PathLike[str] = DEFAULT_MODEL, **options: Any
) -> None:
    """Make `name(image, prompt)` available in SQL. The fields of a `prompt` option follow as further arguments.

    With SigLIP or CLIP it is `name(image)`. Given no choices, that embeds, and `name(NULL, text)` embeds a text.
    With a text embedder it is `name(text)`, which takes the keywords `embed_as` and `text_prefix`.
    """
    backend, sharing, cluster = _backend_of(spark, model, options)
    task_type = next((kind for kind in backend.tasks if kind.is_meant_by(options)), None)
    config = _configured(spark, backend, options, task_type, backend.reads_images, False)
    inference = Inference(config.deployed(cluster), sharing)
    work = functools.partial(_from_sql, inference, backend.reads_images)
    spark.udf.register(name, remote_udf(work, inference.returns, cluster.broadcasts, several_arguments=True))


def call_of(kind: DataType) -> FunctionCall | None:
    """The call that made a column of this type, if one in this process did."""
    return (
        _calls.get(kind["error"].metadata.get(_CALL, ""))
        if isinstance(kind, StructType) and "error" in kind.names
        else None
    )


def _configured(
    spark: SparkSession,
    backend: Descriptor,
    options: dict[str, Any],
    task_type: type[Task] | None,
    has_images: bool,
    row_choices: bool,
) -> JobConfig:
    # These paths come from a table, so none is read unless a root allows it.
    keywords = plain_keywords({**options, "allowed_roots": options.get("allowed_roots") or ()})
    config = configure(backend, keywords, struct_columns, task_type=task_type, row_choices=row_choices)
    if has_images:
        advice.warn_of_large_batches(spark)
    return config


def _backend_of(spark: SparkSession, model: Any, options: dict[str, Any]) -> tuple[Descriptor, Sharing, SparkCluster]:
    """Removes the options that say where the model is from the dict."""
    local = _Revision.taken_from(options), Loading.taken_from(options), Shipping.taken_from(options)
    server, serving = _Server.taken_from(options), Serving.taken_from(options)
    unused = [
        item.name for group in ((server, serving) if server.url is None else local) for item in group.set_beyond(())
    ]
    if unused:
        kind = "an endpoint. Pass url=" if server.url is None else "a local model. Remove it"
        raise ValueError(f"{unused[0]} is for {kind}.")
    revision, loading, shipping = local
    if server.url is None:
        backend = registry.resolve(model, loading, revision.revision)
    else:
        backend = ServedModel.of(server.url, model, serving)
    sharing = Sharing.of_column(spark, backend.limits, server.num_workers)
    return backend, sharing, SparkCluster(spark, shipping.model_shipping)


def _from_columns(
    inference: Inference, has_images: bool, batches: Iterator[tuple[Any, ...]], broadcasts: Sequence[Any]
) -> Iterator[pd.DataFrame]:
    config = inference.config

    def requests() -> Iterator[list[Request]]:
        for batch in batches:
            for image, prompt, *more in zip(*map(_cells, batch), strict=True):
                cells = rows.values_in(more.pop(0)) if config.fields else ()
                yield [config.request(prompt, sources_in(image) if has_images else [], cells, *more)]

    return in_frames(inference.answer(requests(), broadcasts))


def _from_sql(
    inference: Inference, has_images: bool, batches: Iterator[Any], broadcasts: Sequence[Any]
) -> Iterator[pd.DataFrame]:
    config = inference.config
    names, text_role = ["image", "prompt", *config.fields], config.task.text_role

    def requests() -> Iterator[list[Request]]:
        for batch in batches:
            if text_role != "prompt" and not isinstance(batch, tuple):
                nulls = pd.Series([None] * len(batch))
                batch = (batch, nulls) if has_images else (nulls, batch)
            if not isinstance(batch, tuple) or len(batch) != len(names):
                raise ValueError(f"This function takes the arguments ({', '.join(names)}).")
            for image, text, *cells in zip(*map(_cells, batch), strict=True):
                is_text_alone = not has_images
                if text_role == "input":
                    is_text_alone = image is None and (text is not None or not has_images)
                yield [config.request(text, [] if is_text_alone else sources_in(image), cells)]

    return in_frames(inference.answer(requests(), broadcasts))


def _cells(column: Any) -> list[Any]:
    if isinstance(column, pd.DataFrame):
        return list(records([column]))
    if column.dtype == np.float32:  # as numpy's, which keep their width
        return list(column.to_numpy())
    if column.dtype == np.float64 and column.hasnans and (column.dropna() % 1 == 0).all():
        # pandas turns integers into floats where a batch has a null.
        if column.abs().max() >= 2**53:
            raise ValueError("A column of long numbers with nulls loses digits on its way here. Cast it to STRING.")
        return [None if np.isnan(value) else int(value) for value in column]
    return column.astype(object).where(column.notna(), None).tolist()
