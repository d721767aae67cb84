"""OCR as a stage, and what the stages that read by OCR share."""

from __future__ import annotations

from pyspark.sql import SparkSession

from sparkvlm.backends.ocr.descriptor import OcrChoice, OcrModel, ocr_beside, ocr_model
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.options import ErrorHandling, Loading, PixelLimit
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.stages.annotator import MODEL_FOLDER, OCR_FOLDER, Annotator
from sparkvlm.spark.stages.local import LocalAnnotator
from sparkvlm.tasks.ocr import ReadText


class OcrAnnotator(Annotator, options=(OcrChoice,)):
    _reads = (A.IMAGE,)
    _saved_ocr: tuple[str, str] | None = None  # the value of `ocr` that it was saved with, and that model's folder here

    def _ocr_name(self) -> str:
        name = self._value("ocr")
        return self._saved_ocr[1] if self._saved_ocr and self._saved_ocr[0] == name else name

    def _use_bundle(self, name: str, bundle: Bundle) -> None:
        self._saved_ocr = self._value("ocr"), str(bundle.folder)


class ImageToText(
    OcrAnnotator, public="sparkvlm.annotator", task=ReadText, options=(Loading, Shipping, PixelLimit, ErrorHandling)
):
    """Reads each row's page by OCR, and gives its text, and its words with their boxes and confidences."""

    def _backend(self) -> OcrModel:
        return ocr_model(self._ocr_name(), Loading.taken_from(self._gather("option")))

    def _bundles(self, spark: SparkSession) -> dict[str, Bundle | None]:
        return {MODEL_FOLDER: self._backend().bundle}


class OcrAssisted(OcrAnnotator, LocalAnnotator):
    """A stage with a model of its own, which reads scans by OCR where it can."""

    def _ocr_model(self) -> OcrModel | None:
        return ocr_beside(self._ocr_name(), Loading.taken_from(self._gather("option")))

    def _bundles(self, spark: SparkSession) -> dict[str, Bundle | None]:
        return {**super()._bundles(spark), OCR_FOLDER: model.bundle if (model := self._ocr_model()) else None}

    def _use_bundle(self, name: str, bundle: Bundle) -> None:
        (OcrAnnotator if name == OCR_FOLDER else LocalAnnotator)._use_bundle(self, name, bundle)
