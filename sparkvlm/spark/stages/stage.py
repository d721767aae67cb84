"""What all stages share: Params, and how they are saved."""

from __future__ import annotations

import inspect
from typing import Any

from pyspark.ml import Pipeline, PipelineModel, Transformer
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import SparkSession

from sparkvlm.core.declaration import spell_out
from sparkvlm.spark.session import is_connect
from sparkvlm.spark.stages.params import HasSettings, Setting

FORMAT_VERSION = 1
LightRow = dict[str, Any]  # LightPipeline's row: column names to inputs and annotations


class Persistent(HasSettings, MLReadable, MLWritable):
    def __init_subclass__(cls, public: str = "", **more: Any) -> None:
        super().__init_subclass__(**more)
        if not public:
            return
        # Spark saves a stage under its class's module, so that must be a public one that never moves.
        cls.__module__ = public

        def __init__(self: Persistent, **params: Any) -> None:
            """Set any Param by its name."""
            super(cls, self).__init__(**params)

        defaults = dict(cls._other_defaults)
        settings = (item for _, item in inspect.getmembers(cls) if isinstance(item, Setting) and not item.refused)
        keywords = (
            (item.name, f"{item.annotation} | None", defaults.get(item.name, item.default), item.doc)
            for item in settings
        )
        # Editors would read a plain assignment in place of the stubs.
        setattr(cls, "__init__", spell_out(__init__, keywords))  # noqa: B010

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader(cls)

    def _inner_stages(self) -> dict[str, Any]:
        """Those that it holds, each saved in a folder of its name."""
        return {}

    def _set_inner_stages(self, stages: dict[str, Any]) -> None:
        pass

    def _prepare_save(self, spark: SparkSession) -> dict[str, Any]:
        """Return what to store beyond the Params. Runs before anything is overwritten."""
        return {}

    def _save_data(self, spark: SparkSession, path: str) -> None:
        pass

    def _load_data(self, spark: SparkSession, path: str, stored: dict[str, Any]) -> None:
        pass


class Stage(Persistent, Transformer):
    def _is_ours(self) -> bool:
        """A user's subclass may read and do anything."""
        return type(self).__module__.startswith("sparkvlm.")

    def _input_columns(self) -> list[str]:
        """All that `transform` may read. A job copies no others into its work list."""
        return self._required("inputCols") if self.hasParam("inputCols") else [self._required("inputCol")]

    def _output_columns(self) -> list[str]:
        """Those that `transform` would write over."""
        return [self._required("outputCol")]

    def _annotate(self, table: list[LightRow], kinds: dict[str, str]) -> None:
        """On the driver, add this stage's output to each row, and its kind of annotation to `kinds`."""
        raise NotImplementedError


def flatten(model: Any) -> list[Any]:
    """A fitted pipeline's stages, those of nested ones included."""
    if isinstance(model, Pipeline):
        raise TypeError("Pass a PipelineModel. Call fit() on the Pipeline first.")
    return [leaf for stage in model.stages for leaf in flatten(stage)] if isinstance(model, PipelineModel) else [model]


class _Writer(MLWriter):
    def __init__(self, stage: Persistent) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str) -> None:
        spark, path = self.sparkSession, str(path)
        handle = _metadata_handle(spark)
        stored: dict[str, Any] = {"sparkvlm": {"formatVersion": FORMAT_VERSION, **self._stage._prepare_save(spark)}}
        if inner := self._stage._inner_stages():
            stored["sparkvlm"]["stages"] = list(inner)
        if self.shouldOverwrite and is_connect(spark):
            # Spark's own way of clearing the folder calls the JVM.
            spark.createDataFrame([], "value string").write.mode("overwrite").text(path)
        elif self.shouldOverwrite:
            self._handleOverwrite(path)
        # The metadata goes last: a save that was cut short then fails to load.
        self._stage._save_data(spark, path)
        for name, stage in inner.items():
            stage.write().session(spark).save(f"{path}/{name}")
        params = {param.name: value for param, value in self._stage._paramMap.items() if param.name not in inner}
        DefaultParamsWriter.saveMetadata(self._stage, path, handle, stored, params)


class _Reader(MLReader):
    def __init__(self, kind: type[Persistent]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Persistent:
        spark, path, name = self.sparkSession, str(path), self._kind.__name__
        metadata = DefaultParamsReader.loadMetadata(path, _metadata_handle(spark))
        if "sparkvlm" not in metadata or metadata["class"].rpartition(".")[2] != name:
            raise ValueError(f"{path} holds a {metadata['class']}, not sparkvlm's {name}. Load it with that class.")
        if (version := metadata["sparkvlm"]["formatVersion"]) > FORMAT_VERSION:
            raise ValueError(f"{path} was saved in format version {version}, by a newer sparkvlm. Upgrade sparkvlm.")
        stage = self._kind()
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        load, names = DefaultParamsReader.loadParamsInstance, metadata["sparkvlm"].get("stages", ())
        stage._set_inner_stages({name: load(f"{path}/{name}", _metadata_handle(spark)) for name in names})
        stage._load_data(spark, path, metadata["sparkvlm"])
        return stage


def _metadata_handle(spark: SparkSession) -> Any:
    """Spark 3.5's helpers take a SparkContext; Spark 4's also take a session."""
    if is_connect(spark) and spark.version.startswith("3."):
        raise ValueError("On Spark Connect, saving and loading stages needs Spark 4. Use a classic session for it.")
    return spark if is_connect(spark) else spark.sparkContext
