"""Pages to Markdown, as a stage."""

from __future__ import annotations

from sparkvlm.backends.parser.descriptor import PageParser
from sparkvlm.core.options import Parsing, Resources
from sparkvlm.models import DEFAULT_PARSER
from sparkvlm.models.smolvlm import SmolVlm
from sparkvlm.spark.stages.ocr import OcrAssisted
from sparkvlm.tasks.parse import Parse


class DocumentParser(OcrAssisted, public="sparkvlm.annotator", task=Parse, options=(Parsing, Resources)):
    """Turns each row's page into Markdown, tables and elements. Set the assembler's pages to 'each' for PDFs."""

    _family = SmolVlm
    _default_model = DEFAULT_PARSER

    def _backend(self) -> PageParser:
        return PageParser(self._model(), self._ocr_model(), self._value("ocr") == "auto")
