"""Answers with a text encoder. Each text runs alone and unpadded, so its vector never depends on its neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from sparkvlm.backends.embedder.backend import text_of
from sparkvlm.backends.embedder.towers import unit
from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.decoding import finite
from sparkvlm.core.errors import RowError
from sparkvlm.core.request import Request, Result, failure, images_of
from sparkvlm.models import DEFAULT_EMBEDDER
from sparkvlm.models.bert import Bert
from sparkvlm.models.dual_encoder import Tokens
from sparkvlm.models.family import TEXT
from sparkvlm.runtimes import Runtime
from sparkvlm.tasks.embed import Embed


class TextEmbedderBackend:
    def __init__(self, family: Bert, bundle: Bundle, runtime: Runtime) -> None:
        self._family, self._table = family, bundle.embeddings()
        self._encoder = runtime.encoder(bundle.folder / TEXT, precise=True)
        self._prefixes = family.sentence.prefixes_of(bundle.manifest.name)

    def answer(self, requests: Iterable[Request], task: Embed) -> Iterator[list[Result]]:
        for request in requests:
            try:
                result = self._embedded(self._tokens(request, task))
            except RowError as error:
                result = failure(error)
            yield [result]

    def count_tokens(self, request: Request, task: Embed) -> int:
        return self._tokens(request, task).count

    def _embedded(self, tokens: Tokens) -> Result:
        states = self._encoder(self._family.inputs(self._table[list(tokens.ids)].astype(np.float32)))
        vector, reason = finite(unit(self._family.pooled(states))), "length" if tokens.cut else "stop"
        return Result(embedding=vector.tolist(), prompt_tokens=tokens.count, finish_reason=reason)

    def _tokens(self, request: Request, task: Embed) -> Tokens:
        if images_of(request) or isinstance(request.prompt, (bytes, bytearray)):
            problem = f"This model embeds only texts. For an image, use SigLIP or CLIP, such as {DEFAULT_EMBEDDER}."
            raise RowError("bad_prompt", problem)
        if request.choices is not None:
            raise RowError("bad_choices", "Choices have no effect on an embedding. Remove them.")
        prefix = self._prefixes[task.embed_as] if task.text_prefix is None else task.text_prefix
        if not (tokens := self._family.tokens(text_of(request, task), prefix)).readable:
            # Or every such text would get the same vector.
            raise RowError("bad_prompt", "The model's vocabulary has none of this text. Use a multilingual model.")
        return tokens
