"""What the annotators that run their own model share: how it is found, and saved."""

from __future__ import annotations

import os
from typing import Any, ClassVar, TypeVar

from pyspark.sql import SparkSession

from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.bundles.source import Source
from sparkvlm.core.options import Loading
from sparkvlm.models.family import BaseFamily
from sparkvlm.spark.shipping.cluster import SparkCluster
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.stages.annotator import MODEL_FOLDER, Annotator
from sparkvlm.spark.stages.params import refused

G = TypeVar("G", bound="LocalAnnotator")


class LocalAnnotator(Annotator, options=(Loading, Shipping)):
    configProtoBytes = refused("it configures TensorFlow")

    _family: ClassVar[type[BaseFamily]]
    _default_model: ClassVar[str]
    _source: Source | None = None

    @classmethod
    def pretrained(
        cls: type[G],
        name: str | os.PathLike[str] | None = None,
        lang: str = "en",
        remote_loc: str | None = None,
        *,
        revision: str | None = None,
    ) -> G:
        """Take a Hugging Face id, a folder, or Spark NLP's default name. It is converted on first use."""
        if lang != "en" or remote_loc is not None:
            raise ValueError("lang and remote_loc address Spark NLP's hub. Pass a Hugging Face id or a folder alone.")
        stage = cls()
        stage._source = Source.resolve(name or cls._default_model, revision)
        if not isinstance(family := stage._source.family(), cls._family):
            raise ValueError(f"{name} is a {family.name} model, not one for {cls.__name__}. Use its own annotator.")
        return stage

    @classmethod
    def pretrainedEngine(
        cls: type[G], name: str = "default", lang: str = "en", remote_loc: str | None = None, engine: str = "onnx"
    ) -> G:
        return cls.pretrained(None if name == "default" else name, lang, remote_loc).setParams(engine=engine)

    @classmethod
    def loadSavedModel(
        cls: type[G], folder: str | os.PathLike[str], spark_session: Any = None, use_openvino: bool = False
    ) -> G:
        """Take the publisher's checkpoint folder or a bundle. No session is needed to read it."""
        if not os.path.isdir(os.path.expanduser(folder)):
            raise ValueError(f"{folder} is not a folder on the driver. For a Hugging Face id, call pretrained().")
        return cls.pretrained(folder).setParams(engine="openvino" if use_openvino else None)

    def _backend(self) -> Descriptor:
        return self._model()

    def _model(self) -> LocalModel:
        if self._source is None:
            raise ValueError(f"This stage has no model. Create it with {type(self).__name__}.pretrained(...).")
        return LocalModel(self._source, Loading.taken_from(self._gather("option")))

    def _bundles(self, spark: SparkSession) -> dict[str, Bundle | None]:
        return {MODEL_FOLDER: self._model().bundle(SparkCluster(spark)) if self._source else None}

    def _use_bundle(self, name: str, bundle: Bundle) -> None:
        self._source = Source.of(bundle)
