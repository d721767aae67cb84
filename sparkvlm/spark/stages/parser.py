"""Pages to Markdown, as a stage."""

from __future__ import annotations

from sparkvlm.backends.parser.spec import ParserSpec
from sparkvlm.core.options import Parsing, Resources
from sparkvlm.models import DEFAULT_PARSER
from sparkvlm.models.smolvlm import SmolVlm
from sparkvlm.spark import annotations as A
from sparkvlm.spark.stages.local import LocalAnnotator


class DocumentParser(LocalAnnotator, public="sparkvlm.annotator", options=(Parsing, Resources)):
    """Turns each row's page into Markdown, tables and elements. For a row a page, set the assembler's pages to each."""

    _family = SmolVlm
    _default_model = DEFAULT_PARSER
    _reads = (A.IMAGE,)
    _one_image = True

    def _spec(self) -> ParserSpec:
        return ParserSpec(self._model(), Parsing.taken_from(self._gather("option")))
