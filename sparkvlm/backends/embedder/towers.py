"""An embedder's image tower, and a dual encoder's text tower. Each is loaded when it is first needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sparkvlm.bundles.bundle import Bundle
from sparkvlm.core.decoding import Array, Encoder, finite
from sparkvlm.models.dual_encoder import DualEncoder, Tokens
from sparkvlm.models.family import TEXT, VISION
from sparkvlm.models.image_encoder import ImageEncoder
from sparkvlm.runtimes import Runtime


class ImageTower:
    def __init__(self, family: ImageEncoder, bundle: Bundle, runtime: Runtime) -> None:
        self.family, self._bundle, self._runtime = family, bundle, runtime

    def images(self, patches: Sequence[Array]) -> Array:
        return unit(self.states(patches))

    def states(self, patches: Sequence[Array]) -> Array:
        """The vectors at their own lengths, as a checkpoint's head takes them."""
        runs = [patches] if self._vision.takes_batches else [[image] for image in patches]
        return np.concatenate([self._vision(self.family.vision_inputs(images)) for images in runs])

    @cached_property
    def _vision(self) -> Encoder:
        return self._runtime.encoder(self._bundle.folder / VISION)


class Towers(ImageTower):
    family: DualEncoder

    def __init__(self, family: DualEncoder, bundle: Bundle, runtime: Runtime) -> None:
        super().__init__(family, bundle, runtime)
        self._table = bundle.embeddings()
        side = family.assets.side_tensors()
        self._scale, self._bias = math.exp(side["logit_scale"][0]), float(side.get("logit_bias", [0])[0])

    def text(self, tokens: Tokens) -> Array:
        embeds = self._table[list(tokens.ids)].astype(np.float32)
        return finite(unit(self._text(self.family.text_inputs(embeds)))[0])

    def logits(self, image: Array, texts: Array) -> list[float]:
        # Not a matrix product, whose rounding depends on a text's place in the list.
        return (self._scale * (texts * image).sum(axis=1, dtype=np.float64) + self._bias).tolist()

    @cached_property
    def _text(self) -> Encoder:
        return self._runtime.encoder(self._bundle.folder / TEXT, precise=True)


def unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
