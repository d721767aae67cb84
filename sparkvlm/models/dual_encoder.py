"""The base class for families such as CLIP, whose two towers embed images and texts in one vector space."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.core.errors import RowError
from sparkvlm.graphs.builder import Graph
from sparkvlm.graphs.weights import Weights
from sparkvlm.images.picture import Picture
from sparkvlm.models import pixels
from sparkvlm.models.assets import Assets
from sparkvlm.models.family import TEXT, VISION, BaseFamily, ImageOptions
from sparkvlm.models.layers import vit_layer


@dataclass(frozen=True)
class Tokens:
    ids: tuple[int, ...]  # as the text tower takes them
    count: int  # less the padding
    cut: bool
    readable: bool = True  # false if the vocabulary lacks most of the text's letters


class DualEncoder(BaseFamily):
    embedding = "text_model.embeddings.token_embedding.weight"
    reads_images = True
    preprocessor_keys = pixels.NORMALISING_KEYS | {"resample", "do_resize", "size"}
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
        self.patch_count = (self.side // self.patch) ** 2
        self.text_length = self.text["max_position_embeddings"]
        self._preprocessor = {**self.preprocessor_defaults, **assets.preprocessor()}

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def vision_tower(self, g: Graph) -> str:
        """From `vision_inputs`, a vector for each image."""

    @abstractmethod
    def text_tower(self, g: Graph) -> str:
        """From one text's `embeds`, its vector."""

    @abstractmethod
    def vision_inputs(self, images: Sequence[Array]) -> Tensors:
        """From each image's patches."""

    @abstractmethod
    def tokens(self, text: str) -> Tokens:
        """Special tokens' strings in it stay text."""

    @abstractmethod
    def fitted(self, image: Image.Image, config: Mapping[str, Any]) -> Image.Image:
        """Resize or crop, as the publisher's processor does."""

    def graphs(self) -> dict[str, Callable[[Graph], str]]:
        return {VISION: self.vision_tower, TEXT: self.text_tower}

    def side_tensors(self, weights: Weights) -> dict[str, Array]:
        names = ["logit_scale", *["logit_bias"] * (self.label_bias is not None)]
        return {name: weights.read(name).reshape(1) for name in names}

    def patches(self, picture: Picture, options: ImageOptions) -> Array:
        config = {**self._preprocessor, **options.preprocessor}
        least = {"auto": self.side, "low": self.side // 2}.get(options.detail) if config["do_resize"] else None
        image = self.fitted(picture.rgb((least, least) if least else None), config)
        if image.size != (self.side, self.side):
            raise RowError(
                "image_shape",
                f"This model takes {self.side} by {self.side} pixels, and the image has {image.width} by "
                f"{image.height}. Leave doResize (do_resize) on.",
            )
        return pixels.patches(pixels.normalise(image, config), self.patch, 1)

    def text_inputs(self, embeds: Array) -> Tensors:
        return {"embeds": embeds, "positions": np.arange(len(embeds)), "keep": np.array([len(embeds) - 1], np.int64)}

    def _embedded_patches(self, g: Graph, places: Array) -> str:
        """`places` is added to each image's tokens."""
        x = g.linear(g.input("patches", 3 * self.patch**2), "vision_model.embeddings.patch_embedding", "bridge")
        return g.regroup(g.add(g.regroup(x, places.size), g.constant(places.reshape(1, -1))), places.shape[1])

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
