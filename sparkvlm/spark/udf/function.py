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

from sparkvlm.backends.endpoint.spec import EndpointSpec, endpoints_in, identities
from sparkvlm.backends.handles import Spec
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.backends.spec import ModelSpec
from sparkvlm.bundles.source import Source
from sparkvlm.core.declaration import OptionGroup, option, takes_options
from sparkvlm.core.options import EMBEDDING, EmbeddingOptions, Loading, Options
from sparkvlm.core.request import Request
from sparkvlm.core.serving import Serving
from sparkvlm.jobs.claim import digest
from sparkvlm.jobs.columns import flat_outputs
from sparkvlm.jobs.fingerprint import Expressions
from sparkvlm.jobs.rows import InputRow, RowAdapter, sources_in
from sparkvlm.models import DEFAULT_EMBEDDER, DEFAULT_MODEL
from sparkvlm.questions.question import plain_keywords
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping import deploy
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.udf import rows
from sparkvlm.spark.udf.expressions import expressions_of, words
from sparkvlm.spark.udf.frames import in_frames, records
from sparkvlm.spark.udf.remote import remote_udf
from sparkvlm.spark.udf.sharing import Sharing
from sparkvlm.spark.udf.worker import Task

_CALL = "sparkvlm_call"  # in the metadata of a result's `error`, by which `write` knows the column


@dataclass(frozen=True, kw_only=True)
class _Revision(OptionGroup):
    revision: str | None = option(None, "A branch, tag or commit on the Hugging Face hub")


@dataclass(frozen=True, kw_only=True)
class _Server(OptionGroup):
    url: str | None = option(None, "The address of a server that has the model")
    num_workers: int | None = option(None, "The tasks that share its limits; by default the session's slots", least=1)


@dataclass(frozen=True)
class Call:
    """What decides a call's answers."""

    spec: Spec = field(repr=False)
    workers: int | None  # that share an endpoint
    checkpoints: list[ModelIdentity]
    prompts: dict[str, Any]
    settings: dict[str, Any]
    expressions: Expressions
    yielding: list[str]  # the fields that make way for a user's column of their name


_calls: dict[str, Call] = {}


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
    return _column(model, options, image, prompt, row_choices, embeds=False)


@takes_options(*EMBEDDING, Loading, _Revision, Shipping)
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
    return _column(model, options, image, A.column(text) if isinstance(text, str) else text, None, embeds=True)


def _column(
    model: str | os.PathLike[str], options: dict[str, Any], image: Any, prompt: Any, row_choices: Any, embeds: bool
) -> Column:
    task, broadcasts, marked = _prepare(SparkSession.active(), model, options, image, prompt, row_choices, embeds)
    work, fields = functools.partial(_from_columns, task, image is not None), task.adapter.fields
    call = remote_udf(work, task.returns, broadcasts, several_arguments=True)(
        F.lit(None).cast("binary") if image is None else A.column(image) if isinstance(image, str) else image,
        (F.lit(None) if prompt is None else prompt).cast("string"),
        *([rows.cells([A.column(name) for name in fields])] if fields else []),
        *([] if row_choices is None else [row_choices.cast("array<string>")]),
    )
    return call.cast(marked)  # a UDF's own type may have no metadata


@takes_options(Options, Loading, _Revision, Shipping, _Server, Serving)
def register(
    spark: SparkSession, name: str = "generate", model: str | os.PathLike[str] = DEFAULT_MODEL, **options: Any
) -> None:
    """Make `name(image, prompt)` available in SQL. The fields of a `prompt` option follow as further arguments.

    With SigLIP or CLIP it is `name(image)`. Given no choices, that embeds, and `name(NULL, text)` embeds a text.
    """
    spec, *_ = _spec_of(spark, model, dict(options))
    embeds = spec.is_embedder and options.get("choices") is None and not options.get("questions")
    task, broadcasts, _ = _prepare(spark, model, options, "image" if spec.reads_images else None, None, None, embeds)
    work = functools.partial(_from_sql, task, spec.reads_images, spec.is_embedder)
    spark.udf.register(name, remote_udf(work, task.returns, broadcasts, several_arguments=True))


def call_of(kind: DataType) -> Call | None:
    """The call that made a column of this type, if one in this process did."""
    return (
        _calls.get(kind["error"].metadata.get(_CALL, ""))
        if isinstance(kind, StructType) and "error" in kind.names
        else None
    )


def _prepare(
    spark: SparkSession,
    model: str | os.PathLike[str],
    options: dict[str, Any],
    image: Any,
    prompt: Any,
    choices: Any,
    embeds: bool,
) -> tuple[Task, list[Any], StructType]:
    """`image`, `prompt` and `choices` are the columns that were passed, or None."""
    images, row_choices = image is not None, choices is not None
    spec, sharing, shipping = _spec_of(spark, model, options)
    # These paths come from a table, so none is read unless a root allows it.
    keywords = plain_keywords({**options, "allowed_roots": options.get("allowed_roots") or ()})
    checked = (EmbeddingOptions if embeds else Options)(**keywords)
    spec.check(checked, row_choices)
    if spec.is_embedder and not embeds and (prompt is not None or not images):
        raise ValueError(f"{os.fspath(model)} compares choices with an image. Pass a column of images, and no prompt.")
    adapter = RowAdapter(
        keywords, row_choices, flat_outputs(checked, row_choices, optional=spec.columns), embeds=embeds
    )
    if images:
        deploy.warn_of_large_batches(spark)
    handle, broadcasts = deploy.deploy(spark, spec, shipping, sharing.workers)
    call = Call(
        spec,
        sharing.workers if endpoints_in(spec) else None,
        identities(spec, functools.partial(deploy.bundle_for, spark)),
        {**checked.for_fingerprint("prompt"), "column": words(prompt)},
        {
            **checked.for_fingerprint("settings"),
            **spec.for_fingerprint(),
            "columns": [words(image), words(choices)],
            **({"embeds": True} if embeds else {}),
        },
        expressions_of(spark, [image, prompt, choices]),
        [item.name for item in adapter.outputs if item.rename_on_collision],
    )
    task, name = Task(handle, adapter, sharing=sharing), digest(repr((call, endpoints_in(spec))))
    _calls[name], marked = call, task.returns
    marked["error"].metadata = {_CALL: name}
    return task, broadcasts, marked


def _spec_of(spark: SparkSession, model: Any, options: dict[str, Any]) -> tuple[Spec, Sharing, str]:
    """Takes the options that say where the model is out of the dict. The last is how it is shipped."""
    local = _Revision.taken_from(options), Loading.taken_from(options), Shipping.taken_from(options)
    server, serving = _Server.taken_from(options), Serving.taken_from(options)
    unused = [
        item.name for group in ((server, serving) if server.url is None else local) for item in group.set_beyond(())
    ]
    if unused:
        kind = "an endpoint. Pass url=" if server.url is None else "a local model. Remove it"
        raise ValueError(f"{unused[0]} is for {kind}.")
    if server.url is None:
        return ModelSpec(Source.resolve(model, local[0].revision), local[1]), Sharing(), local[2].model_shipping
    spec = EndpointSpec.of(server.url, model, serving)
    return spec, Sharing.of_column(spark, spec, server.num_workers), "auto"


def _from_columns(
    task: Task, images: bool, batches: Iterator[tuple[Any, ...]], broadcasts: Sequence[Any]
) -> Iterator[pd.DataFrame]:
    has_fields = bool(task.adapter.fields)

    def inputs() -> Iterator[InputRow]:
        for batch in batches:
            for image, prompt, *more in zip(*map(_cells, batch), strict=True):
                values = rows.values_in(more.pop(0)) if has_fields else ()
                yield InputRow([Request(prompt, sources_in(image) if images else [])], values, *more)

    return in_frames(task.answer(inputs(), broadcasts))


def _from_sql(
    task: Task, images: bool, embedder: bool, batches: Iterator[Any], broadcasts: Sequence[Any]
) -> Iterator[pd.DataFrame]:
    names = ["image", "prompt", *task.adapter.fields]

    def inputs() -> Iterator[InputRow]:
        for batch in batches:
            if embedder and not isinstance(batch, tuple):
                batch = (batch, pd.Series([None] * len(batch)))
            if not isinstance(batch, tuple) or len(batch) != len(names):
                raise ValueError(f"This function takes the arguments ({', '.join(names)}).")
            for image, prompt, *values in zip(*map(_cells, batch), strict=True):
                text_alone = not images or (task.adapter.embeds and image is None and prompt is not None)
                yield InputRow([Request(prompt, [] if text_alone else sources_in(image))], values)

    return in_frames(task.answer(inputs(), broadcasts))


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
