"""OCR as a stage."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pyspark.sql import SparkSession

from sparkvlm.backends.ocr.descriptor import OcrChoice, OcrNetworks, Tesseract, ocr_model
from sparkvlm.bundles.bundle import Manifest
from sparkvlm.core.options import ErrorHandling, Loading, PixelLimit
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.stages import saved_bundle
from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.tasks.ocr import ReadText

_OPTIONS = (OcrChoice, Loading, Shipping, PixelLimit, ErrorHandling)


class ImageToText(Annotator, public="sparkvlm.annotator", task=ReadText, options=_OPTIONS):
    """Reads each row's page by OCR, and gives its text, and its words with their boxes and confidences."""

    _reads = (A.IMAGE,)
    _one_image = True
    _saved: tuple[str, str] | None = None  # the value of `ocr` that it was saved with, and that model's folder here

    def _backend(self) -> OcrNetworks | Tesseract:
        name = self._value("ocr")
        name = self._saved[1] if self._saved and self._saved[0] == name else name
        return ocr_model(name, Loading.taken_from(self._gather("option")))

    def _prepare_save(self, spark: SparkSession) -> dict[str, Any]:
        return {"bundle": asdict(bundle.manifest)} if (bundle := self._backend().bundle) else {}

    def _save_data(self, spark: SparkSession, path: str) -> None:
        if bundle := self._backend().bundle:
            saved_bundle.save(spark, bundle, f"{path}/bundle", self._value("modelShipping"))

    def _load_data(self, spark: SparkSession, path: str, stored: dict[str, Any]) -> None:
        if "bundle" in stored:
            bundle = saved_bundle.load(spark, Manifest.parse(stored["bundle"], path), f"{path}/bundle")
            self._saved = self._value("ocr"), str(bundle.folder)
