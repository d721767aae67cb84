"""The chunker as a backend. It counts with a text embedder's tokenizer, and embeds with that model if asked to."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from sparkvlm.backends.chunker.chunks import TokenLimit, chunk_document
from sparkvlm.backends.cluster import Cluster, WorkerContext
from sparkvlm.backends.descriptor import Backend, Descriptor
from sparkvlm.backends.identity import ModelIdentity
from sparkvlm.backends.local_model import LocalModel
from sparkvlm.bundles.source import Source
from sparkvlm.core.request import Request, Result
from sparkvlm.models.bert import Bert
from sparkvlm.models.sentence_config import DEFAULT_TEXT_EMBEDDER
from sparkvlm.tasks.chunk import Chunk, ChunkAndEmbed
from sparkvlm.tasks.embed import Embed

_LEAST_ROOM = 16  # tokens for a chunk's headings and text


@dataclass(frozen=True)
class Chunker(Descriptor):
    model: LocalModel

    tasks = (Chunk, ChunkAndEmbed)
    reads_images = False

    @property
    def name(self) -> str:
        return self.model.name

    def check(self, task: Chunk, row_choices: bool) -> None:
        if not isinstance(family := self.model.family, Bert):
            raise ValueError(f"{self.name} is no text embedder. Pass one such as {DEFAULT_TEXT_EMBEDDER}.")
        limit = _token_limit(family, self.name, task)
        least, most = limit.count("") + _LEAST_ROOM, family.sentence.max_seq_length
        if not least <= limit.most <= most:
            raise ValueError(
                f"maxTokens (--max-tokens) must be from {least} to {most}; got {limit.most}. {self.name} reads no more "
                f"than {most} tokens, and its prefix and special tokens take {limit.count('')}."
            )

    def identities(self, cluster: Cluster) -> list[ModelIdentity]:
        return self.model.identities(cluster)

    def settings(self) -> dict[str, Any]:
        return self.model.settings()

    def deployed(self, cluster: Cluster) -> Chunker:
        return Chunker(self.model.deployed(cluster))

    def open(self, context: WorkerContext) -> Backend:
        return _ChunkerBackend(self.model, context)


class _ChunkerBackend:
    def __init__(self, model: LocalModel, context: WorkerContext) -> None:
        assert model.sent is not None, "the model has not been deployed"
        self._family = cast(Bert, Source.of(model.sent.open(context.broadcasts)).family())
        self._name = model.sent.manifest.name
        self._embedder = functools.cache(functools.partial(model.open, context))

    def answer(self, requests: Iterable[Request], task: Chunk) -> Iterator[list[Result]]:
        limit = _token_limit(self._family, self._name, task)
        for request in requests:
            # A job checks its workers with a request that has no document.
            document = json.loads(request.prompt or "{}")
            rows = chunk_document(document.get("key"), list(map(json.loads, document.get("pages", ()))), limit)
            if isinstance(task, ChunkAndEmbed):
                rows = [self._embedded(row, document.get("vectors", {}), task) for row in rows]
            yield [Result(finish_reason="stop", payload=rows)]

    def _embedded(self, row: Result, known: Mapping[str, Sequence[float]], task: Chunk) -> Result:
        if row.error:
            return row
        if vector := known.get(row.payload.chunk_id):
            return replace(row, embedding=list(vector))
        ((result,),) = self._embedder().answer([Request(row.text)], Embed(text_prefix=task.text_prefix))
        return replace(result, payload=row.payload)


def _token_limit(family: Bert, name: str, task: Chunk) -> TokenLimit:
    prefix = family.sentence.prefixes_of(name)["document"] if task.text_prefix is None else task.text_prefix
    most = task.max_tokens or family.sentence.max_seq_length
    return TokenLimit(lambda text: len(family.encode(prefix + text)), most, not task.omit_headings)
