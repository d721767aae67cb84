"""The base class for families that turn an image of a fixed size into one vector."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from sparkvlm.core.decoding import Array, Tensors
from sparkvlm.core.errors import RowError
from sparkvlm.graphs.builder import Graph
from sparkvlm.images.picture import Picture, Size
from sparkvlm.models import pixels
from sparkvlm.models.family import VISION, BaseFamily, ImageOptions


class ImageEncoder(BaseFamily):
    reads_images = True
    preprocessor_keys = pixels.NORMALISING_KEYS | {"resample", "do_resize", "size"}
    patch_embedding: str  # the layer that takes the patches

    side: int  # of the image that the tower sees, in pixels; a family whose image may be oblong has `input_size`
    patch: int
    _preprocessor: Mapping[str, Any]

    @property
    @abstractmethod
    def dimension(self) -> int: ...

    @abstractmethod
    def vision_tower(self, g: Graph) -> str:
        """From `vision_inputs`, a vector for each image."""

    @abstractmethod
    def vision_inputs(self, images: Sequence[Array]) -> Tensors:
        """From each image's patches."""

    @abstractmethod
    def fitted(self, image: Image.Image, config: Mapping[str, Any]) -> Image.Image:
        """Resize or crop, as the publisher's processor does."""

    @property
    def input_size(self) -> Size:
        return self.side, self.side

    @property
    def patch_count(self) -> int:
        width, height = self.input_size
        return (width // self.patch) * (height // self.patch)

    @property
    def resized_edges(self) -> set[int]:
        """The numbers in the preprocessor's `size`: what an image's sides are resized to, before any crop."""
        return {self.side}

    def graphs(self) -> dict[str, Callable[[Graph], str]]:
        return {VISION: self.vision_tower}

    def patches(self, picture: Picture, options: ImageOptions) -> Array:
        config, side = {**self._preprocessor, **options.preprocessor}, max(self.resized_edges)
        least = {"auto": side, "low": side // 2}.get(options.detail) if config["do_resize"] else None
        image = self.fitted(picture.rgb((least, least) if least else None), config)
        if image.size != (size := self.input_size):
            raise RowError(
                "image_shape",
                f"This model takes {size[0]} by {size[1]} pixels, and the image has {image.width} by "
                f"{image.height}. Leave doResize (do_resize) on.",
            )
        return pixels.patches(pixels.normalise(image, config), self.patch, 1)

    def _embedded_patches(self, g: Graph, places: Array) -> str:
        """`places` is added to each image's tokens."""
        x = g.linear(g.input("patches", 3 * self.patch**2), self.patch_embedding, "bridge")
        return g.regroup(g.add(g.regroup(x, places.size), g.constant(places.reshape(1, -1))), places.shape[1])

    def _with_class_tokens(self, images: Sequence[Array]) -> Tensors:
        """A patch of zeros goes before each image's own, in the class token's place. `keep` picks those places."""
        patches = np.concatenate([np.pad(image, ((1, 0), (0, 0))) for image in images])
        return {"patches": patches, "keep": np.arange(len(images), dtype=np.int64) * (self.patch_count + 1)}
