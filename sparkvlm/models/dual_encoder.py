"""The base class for families such as CLIP, whose two towers embed images and texts in one vector space."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Weights
from sparkvlm.models.assets import Assets
from sparkvlm.models.family import TEXT
from sparkvlm.models.image_encoder import ImageEncoder
from sparkvlm.models.layers import vit_layer


@dataclass(frozen=True)
class Tokens:
    ids: tuple[int, ...]  # as the text tower takes them
    count: int  # less the padding
    cut: bool
    readable: bool = True  # false if the vocabulary lacks most of the text's letters


class DualEncoder(ImageEncoder):
    embedding = "text_model.embeddings.token_embedding.weight"
    patch_embedding = "vision_model.embeddings.patch_embedding"
    # Published configs leave out what equals transformers' defaults.
    text_defaults: ClassVar[Mapping[str, Any]]
    vision_defaults: ClassVar[Mapping[str, Any]]
    preprocessor_defaults: ClassVar[Mapping[str, Any]]
    # Added to a logit, it gives the odds that a label applies. None if only their differences mean anything.
    label_bias: ClassVar[float | None] = None

    def __init__(self, assets: Assets) -> None:
        super().__init__(assets)
        self.text, self.vision = (
            {**defaults, **(self.config.get(name) or {}), **(self.config.get(f"{name}_dict") or {})}
            for name, defaults in (("text_config", self.text_defaults), ("vision_config", self.vision_defaults))
        )
        self.side, self.patch = self.vision["image_size"], self.vision["patch_size"]
        self.text_length = self.text["max_position_embeddings"]
        self._preprocessor = {**self.preprocessor_defaults, **assets.preprocessor()}

    @abstractmethod
    def text_tower(self, g: Graph) -> str:
        """From one text's `embeds`, its vector."""

    @abstractmethod
    def tokens(self, text: str) -> Tokens:
        """Special tokens' strings in it stay text."""

    def graphs(self) -> dict[str, Callable[[Graph], str]]:
        return {**super().graphs(), TEXT: self.text_tower}

    def side_tensors(self, weights: Weights) -> dict[str, Array]:
        names = ["logit_scale", *["logit_bias"] * (self.label_bias is not None)]
        return {name: weights.read(name).reshape(1) for name in names}

    def text_inputs(self, embeds: Array) -> Tensors:
        return {"embeds": embeds, "positions": np.arange(len(embeds)), "keep": np.array([len(embeds) - 1], np.int64)}

    def _vision_layers(self, g: Graph, x: str, tokens: int) -> str:
        for index in range(self.vision["num_hidden_layers"]):
            x = vit_layer(g, x, f"vision_model.encoder.layers.{index}", self.vision, queries=tokens, keys=tokens)
        return x

    def _last_text_state(self, g: Graph, **layout: int) -> str:
        places = g.take(g.tensor("text_model.embeddings.position_embedding.weight"), g.index_input("positions"))
        x = g.add(g.input("embeds", self.text["hidden_size"]), places)
        for index in range(self.text["num_hidden_layers"]):
            x = vit_layer(g, x, f"text_model.encoder.layers.{index}", self.text, **layout)
        x = g.take(x, g.index_input("keep"))
        return g.layer_norm(x, "text_model.final_layer_norm", self.text["layer_norm_eps"])
