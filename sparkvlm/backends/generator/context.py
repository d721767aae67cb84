"""One row's prompt as the decoder sees it: token and image embeddings, and positions."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sparkvlm.backends.generator.loaded import LoadedModel
from sparkvlm.core.decoding import SHORT_FEED, Array, Tensors
from sparkvlm.engine.sequence import PREFILL_SLICE
from sparkvlm.models.family import Prompt

_TEXT_BOUNDARY = 64  # a prefill chunk of this many tokens already runs near full speed


class RowContext:
    def __init__(self, loaded: LoadedModel, prompt: Prompt) -> None:
        self.prompt = prompt
        self.token_ids = prompt.token_ids
        self._loaded = loaded
        ends = np.cumsum([plan.tokens for plan in prompt.images], dtype=np.int64)
        self._slots = np.split(np.array(prompt.image_slots, np.int64), ends)[:-1]
        self._views: dict[int, Sequence[Tensors]] = {}
        self._features: dict[int, Array] = {}

    @cached_property
    def fingerprint(self) -> Array:
        marks = np.array(self.token_ids, np.int64)
        for plan, slots in zip(self.prompt.images, self._slots, strict=True):
            marks[slots] = np.frombuffer(hashlib.sha256(plan.key.encode()).digest(), np.int64)[0]
        return marks

    @cached_property
    def prefix_boundaries(self) -> list[int]:
        """Where other rows' prompts are likely to diverge from this one: before the first image, and after each."""
        spans = self.prompt.image_spans or [(int(slots[0]), int(slots[-1]) + 1) for slots in self._slots]
        length = len(self.token_ids)
        text = spans[0][0] if spans else length
        regular = [*range(_TEXT_BOUNDARY, PREFILL_SLICE, _TEXT_BOUNDARY), *range(PREFILL_SLICE, text, PREFILL_SLICE)]
        boundaries = {*(boundary for boundary in regular if boundary < text), text, *(end for _, end in spans)}
        return sorted(boundary for boundary in boundaries if SHORT_FEED < boundary < length)

    def decode_ahead(self) -> None:
        """Preprocess the first image now. Later ones are done on demand, so that a long document fits in memory."""
        if self.prompt.images and self._loaded.features.get(self.prompt.images[0].key) is None:
            self._views[0] = self.prompt.images[0].views()

    def inputs(self, tokens: Sequence[int], start: int, stop: int) -> Tensors:
        # An image's ids may be negative; whatever they fetch here is overwritten below.
        embeds = self._loaded.embeddings[list(tokens[start:stop])].astype(np.float32)
        family = self._loaded.family
        inputs = {"embeds": embeds, **{name: np.zeros_like(embeds) for name in family.deep_inputs}}
        for index, slots in enumerate(self._slots):
            if start <= slots[-1] and slots[0] < stop:
                inside = (start <= slots) & (slots < stop)
                features = np.hsplit(self._encoded(index)[inside], len(inputs))
                for values, part in zip(inputs.values(), features, strict=True):
                    values[slots[inside] - start] = part
            elif start > slots[-1]:
                self._views.pop(index, None)
        return {**inputs, **family.position_inputs(self.prompt, start, stop, len(tokens))}

    def _encoded(self, index: int) -> Array:
        if index not in self._features:
            plan, views = self.prompt.images[index], self._views.pop(index, None)
            features = self._loaded.features.get(plan.key)
            if features is None:
                features = plan.assemble(self._loaded.encode(views or plan.views()))
                self._loaded.features.put(plan.key, features, features.nbytes)
            self._features[index] = features
        return self._features[index]
