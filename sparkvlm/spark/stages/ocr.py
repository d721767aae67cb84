"""OCR as a stage."""

from __future__ import annotations

from pyspark.sql import SparkSession

from sparkvlm.backends.ocr.descriptor import OcrChoice, OcrNetworks, Tesseract, ocr_model
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.options import ErrorHandling, Loading, PixelLimit
from sparkvlm.spark import annotations as A
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.tasks.ocr import ReadText

_OPTIONS = (OcrChoice, Loading, Shipping, PixelLimit, ErrorHandling)


class ImageToText(Annotator, public="sparkvlm.annotator", task=ReadText, options=_OPTIONS):
    """Reads each row's page by OCR, and gives its text, and its words with their boxes and confidences."""

    _reads = (A.IMAGE,)
    _saved: tuple[str, str] | None = None  # the value of `ocr` that it was saved with, and that model's folder here

    def _backend(self) -> OcrNetworks | Tesseract:
        name = self._value("ocr")
        name = self._saved[1] if self._saved and self._saved[0] == name else name
        return ocr_model(name, Loading.taken_from(self._gather("option")))

    def _bundle(self, spark: SparkSession) -> Bundle | None:
        return self._backend().bundle

    def _use_bundle(self, bundle: Bundle) -> None:
        self._saved = self._value("ocr"), str(bundle.folder)
