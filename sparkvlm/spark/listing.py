"""`sparkvlm.list_images`, and the command's input as DataFrames."""

from __future__ import annotations

import functools
import glob
import itertools
import os
import pickle
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, DataType, StructType

from sparkvlm.images import formats, sources
from sparkvlm.images.reader import TAR_OFFSET
from sparkvlm.images.sources import Access
from sparkvlm.jobs.columns import VERSION
from sparkvlm.jobs.inputs.kinds import table_of
from sparkvlm.jobs.inputs.table import IMAGE, PROMPT, VIDEO_NOTICE, Table
from sparkvlm.spark.session import reading_tasks
from sparkvlm.spark.udf.frames import in_frames, in_series
from sparkvlm.spark.udf.remote import remote_map, remote_udf

SPLIT = "_split"
_STORED = {"bytes": "binary", "path": "string", TAR_OFFSET: "long"}
_PIXELS = {"origin": "string", **dict.fromkeys(("height", "width", "nChannels", "mode"), "integer"), "data": "binary"}


def list_images(spark: SparkSession, source: str | os.PathLike[str], videos: bool = False) -> DataFrame:
    """List the images in a folder, a glob, archives or an object store, as the command does, without reading them.

    Each row has `path`, which suits `write` as its key, and `version`, which changes when the file does. Unlike
    Spark's binaryFile, it includes empty files and names that start with `_` or `.`. `ImageAssembler` reads the
    paths, given `allowedRoots`. With `videos`, those are listed too.
    """
    location = sources.local_path(os.fspath(source))
    # By its real path, so that the keys do not depend on how the folder is spelt.
    real = location if sources.is_uri(location) else os.path.realpath(os.path.expanduser(location))
    table = table_of(real, None, "", videos=videos)
    if table.key != "path":
        raise ValueError(f"{sources.origin_of(location)} is a list or a table. Read it with spark.read.")
    if table.unlisted:
        raise ValueError(f"The listing would be incomplete: {table.unlisted[0]}. Fix that, or list a narrower glob.")
    if table.skipped:
        first = table.skipped[0].replace(VIDEO_NOTICE, "a video; to list it, pass videos=True")
        warnings.warn(f"Skipped {len(table.skipped)} file(s), such as {first}.", stacklevel=2)
    return keys_of(spark, table, Access(table.roots)).drop(SPLIT).withColumnRenamed(VERSION, "version")


def missed_by_binary_file(spark: SparkSession, pattern: str) -> DataFrame | None:
    """The images in a local folder that Spark's binaryFile skips, with its columns, or None if there are none."""
    tops = map(Path, glob.glob(sources.local_path(os.fspath(pattern))))
    files = (path for top in tops for path in (top.iterdir() if top.is_dir() else [top]))
    images = (path.absolute() for path in files if formats.is_named_as_image(path.name) and path.is_file())
    missed = [
        (sources.file_uri(path), status.st_mtime_ns // 10**6, status.st_size)
        for path in images
        if (status := path.stat()).st_size == 0 or path.name.startswith(("_", "."))
    ]
    if not missed:
        return None
    content = remote_udf(_read_files, BinaryType())(F.struct("path")).alias("content")
    listed = spark.createDataFrame(missed, "path string, time long, length long")
    return listed.select("path", F.timestamp_millis("time").alias("modificationTime"), "length", content)


def _read_files(frames: Iterator[pd.DataFrame]) -> Iterator[pd.Series]:
    return in_series((Path(sources.local_path(path)).read_bytes() for frame in frames for path in frame["path"]), len)


def keys_of(spark: SparkSession, table: Table, access: Access) -> DataFrame:
    """Each row's key, VERSION and SPLIT. The executors read the splits, as the in-process runner does."""
    schema = _strings(table.key, VERSION).add(SPLIT, "integer")
    read = functools.partial(_read_keys, table.key, access)
    return remote_map(_splits(spark, table, range(len(table.splits))), read, schema)


def rows_of(spark: SparkSession, table: Table, access: Access, splits: Sequence[int]) -> DataFrame:
    """The table's columns, PROMPT, VERSION and IMAGE."""
    schema = _strings(*table.columns, PROMPT, VERSION).add(IMAGE, _image_type(table.image_type))
    tasks = min(len(splits) or 1, reading_tasks(spark))
    read = functools.partial(_read_rows, schema.names, access)
    return remote_map(_splits(spark, table, splits).repartition(tasks), read, schema)


def _splits(spark: SparkSession, table: Table, numbers: Sequence[int]) -> DataFrame:
    rows = [(number, pickle.dumps(table.splits[number])) for number in numbers]
    return spark.createDataFrame(rows, "number int, split binary")


def _read_keys(key: str, access: Access, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    return in_frames(
        {key: value, VERSION: version, SPLIT: number}
        for number, split in _splits_in(frames)
        for value, version in pickle.loads(split).keys(key, access)
    )


def _read_rows(names: Sequence[str], access: Access, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    rows = (row for _, split in _splits_in(frames) for row in pickle.loads(split).rows(access))
    return in_frames(({name: row[name] for name in names} for row in rows), lambda row: _size(row[IMAGE]))


def _splits_in(frames: Iterator[pd.DataFrame]) -> Iterator[tuple[int, bytes]]:
    return itertools.chain.from_iterable(frame.itertuples(index=False, name=None) for frame in frames)


def _size(image: Any) -> int:
    if isinstance(image, list):
        return sum(map(_size, image))
    return len((image.get("data", image.get("bytes")) if isinstance(image, dict) else image) or "")


def _image_type(name: str) -> DataType | str:
    fields = _PIXELS if name == "pixels" else _STORED
    struct = functools.reduce(lambda made, field: made.add(*field), fields.items(), StructType())
    return {"pixels": struct, "struct": struct, "structs": ArrayType(struct)}.get(name, name)


def _strings(*names: str) -> StructType:
    return functools.reduce(lambda struct, name: struct.add(name, "string"), names, StructType())
