"""One row's prompt as the decoder sees it: token and image embeddings, and positions."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from sparkvlm._contracts import Array, Tensors
from sparkvlm.models.family import Family, ImagePlan, Prompt


class RowContext:
    def __init__(self, family: Family, prompt: Prompt, table: Array, encode: Callable[[ImagePlan], Array]) -> None:
        self.token_ids = prompt.token_ids
        self._family = family
        self._prompt = prompt
        self._table = table
        self._encode = encode
        ends = np.cumsum([plan.tokens for plan in prompt.images], dtype=np.int64)
        self._slots = np.split(np.array(prompt.image_slots, np.int64), ends)[:-1]
        self._features: dict[int, Array] = {}

    @cached_property
    def fingerprint(self) -> Array:
        marks = np.array(self.token_ids, np.int64)
        for plan, slots in zip(self._prompt.images, self._slots, strict=True):
            marks[slots] = np.frombuffer(hashlib.sha256(plan.key.encode()).digest(), np.int64)[0]
        return marks

    def inputs(self, tokens: Sequence[int], start: int, stop: int) -> Tensors:
        # An image's ids may be negative; whatever they fetch here is overwritten below.
        embeds = self._table[list(tokens[start:stop])].astype(np.float32)
        for index, slots in enumerate(self._slots):
            if start <= slots[-1] and slots[0] < stop:
                if index not in self._features:
                    self._features[index] = self._encode(self._prompt.images[index])
                inside = (start <= slots) & (slots < stop)
                embeds[slots[inside] - start] = self._features[index][inside]
        return {"embeds": embeds, **self._family.position_inputs(self._prompt, start, stop, len(tokens))}
