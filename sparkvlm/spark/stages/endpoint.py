"""A served model as a stage."""

from __future__ import annotations

from typing import Any

from sparkvlm.backends.endpoint.descriptor import ServedModel
from sparkvlm.core.options import SERVED, Options, Reading
from sparkvlm.core.serving import Serving, checked_url
from sparkvlm.spark import annotations as A
from sparkvlm.spark.stages.annotator import Annotator
from sparkvlm.spark.stages.params import Setting, string

_ASKING = [item for name, item in Options.declared().items() if name in SERVED and name not in Reading.declared()]


class EndpointTransformer(Annotator, public="sparkvlm.annotator", options=(Serving, *_ASKING)):
    """Answers about images or documents with a model behind a server that speaks OpenAI's chat completions."""

    _reads = (A.IMAGE, A.DOCUMENT)

    url = Setting("The server's address, which usually ends in /v1", checked_url, fingerprint=None)
    model = Setting("The name that the server has for the model", string, fingerprint=None)
    choicesCol = Setting("An array column with each row's own choices", string)

    def _keywords(self) -> dict[str, Any]:
        """A model that reasons gets more tokens than the default, but never more than the user set."""
        keywords = super()._keywords()
        return keywords if self.isSet("maxOutputLength") else {**keywords, "max_new_tokens": None}

    def _backend(self) -> ServedModel:
        serving = Serving.taken_from(self._gather("option"))
        return ServedModel.of(self._required("url"), self._required("model"), serving)
